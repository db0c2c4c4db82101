"""Everything that an exact fit needs to know about some rows."""

import operator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from streamreg.block import Floats, Ints, Label
from streamreg.moments.doubled import Doubled
from streamreg.moments.levels import LevelSums


@dataclass(frozen=True)
class Sums:
    """Weighted sums of products of [1, numeric columns, targets], overall and by level. They add with `+`."""

    gram: Doubled
    precision: Floats  # of the coarsest type that each column was stored in
    rows: int = 0
    dropped: int = 0  # rows left out for missing values
    weightless: int = 0  # rows of weight 0, which `rows` includes
    log_weights: float = 0.0  # Σ log sᵢ over the others, for the likelihood
    levels: dict[str, list[Label]] = field(default_factory=dict)
    tables: tuple[LevelSums, ...] = ()
    # Under forgetting, a row's weight is halved for each half-life between its time and the present.
    present: float | None = None
    half_life: float | None = None

    @property
    def weight(self) -> float:
        return float(self.gram.hi[0, 0])

    @property
    def rows_with_weight(self) -> int:
        return self.rows - self.weightless

    @property
    def nbytes(self) -> int:
        return 2 * self.gram.hi.nbytes + sum(2 * t.sums.hi.nbytes + t.cells.nbytes for t in self.tables)

    def as_of(self, present: float | None) -> "Sums":
        """The sums with their weights decayed to a later time."""
        if self.present is None or present is None or present == self.present or not self.half_life:
            return self
        halvings = (present - self.present) / self.half_life
        factor = 0.5**halvings
        return replace(
            self,
            gram=self.gram * factor,
            tables=tuple(table._replace(sums=table.sums * factor) for table in self.tables),
            log_weights=self.log_weights - self.rows_with_weight * halvings * float(np.log(2)),
            present=present,
        )

    def __add__(self, other: "Sums") -> "Sums":
        present = max((s.present for s in (self, other) if s.present is not None), default=None)
        a, b = self.as_of(present), other.as_of(present)
        levels, codes = {}, {}
        for factor, labels in a.levels.items():
            index = {label: code for code, label in enumerate(labels)}
            codes[factor] = np.array([index.setdefault(label, len(index)) for label in b.levels[factor]], np.intp)
            levels[factor] = list(index)
        return Sums(
            a.gram + b.gram,
            np.maximum(a.precision, b.precision),
            a.rows + b.rows,
            a.dropped + b.dropped,
            a.weightless + b.weightless,
            a.log_weights + b.log_weights,
            levels,
            tuple(mine.merged(theirs.recoded(codes)) for mine, theirs in zip(a.tables, b.tables, strict=True)),
            present,
            a.half_life or b.half_life,
        )

    def reordered(self, columns: Ints) -> "Sums":
        """The sums with column `columns[i]` moved to place i."""
        place = np.argsort(columns)
        tables = []
        for table in self.tables:
            left, right = (np.argsort(place[[*side]]) for side in (table.left, table.right))
            moved = (tuple(sorted(place[[*side]].tolist())) for side in (table.left, table.right))
            tables.append(
                LevelSums(
                    table.groups,
                    table.factors,
                    next(moved),
                    next(moved),
                    table.cells,
                    table.sums[:, left][..., right],
                )
            )
        return replace(
            self,
            gram=self.gram.block(columns, columns),
            precision=self.precision[columns],
            tables=tuple(tables),
        )

    def state(self) -> dict[str, Any]:
        tables = [{**table._asdict(), "sums": [table.sums.hi, table.sums.lo]} for table in self.tables]
        return {**vars(self), "gram": [self.gram.hi, self.gram.lo], "tables": tables}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "Sums":
        tables = tuple(
            LevelSums(
                tuple(t["groups"]),
                tuple(t["factors"]),
                tuple(t["left"]),
                tuple(t["right"]),
                t["cells"],
                Doubled(*t["sums"]),
            )
            for t in state["tables"]
        )
        return cls(**{**state, "gram": Doubled(*state["gram"]), "tables": tables})


def add_pairwise(a: tuple[Any, ...], b: tuple[Any, ...]) -> tuple[Any, ...]:
    """The merge of results that are several sums side by side."""
    return tuple(map(operator.add, a, b))
