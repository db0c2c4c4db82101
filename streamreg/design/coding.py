"""A design together with the levels that were found: this fixes the coefficients and their names."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np
from scipy import sparse

from streamreg.block import Block, Effect, Floats, Label, Layout, Mask
from streamreg.design.design import Design
from streamreg.design.terms import CodedTerm, coded_terms
from streamreg.design.variables import Variable
from streamreg.errors import DataError, some

_MOST_CELLS = 2_000_000  # combinations of levels in one term


@dataclass(frozen=True)
class Coding:
    design: Design
    levels: dict[str, list[Label]]  # sorted, or as the formula lists them
    intercept: bool

    @classmethod
    def of(cls, design: Design, levels: dict[str, list[Label]], fit_intercept: bool) -> "Coding":
        if not (design.terms or design.sparse or fit_intercept):
            raise DataError("a formula with no terms leaves nothing to fit when fit_intercept=False.")
        found = {name: _in_order(variable, levels[name]) for name, variable in design.categories.items()}
        return cls(design, found, bool(fit_intercept and design.intercept))

    def _coded(self) -> Iterator[tuple[CodedTerm, tuple[tuple[Label, ...], ...]]]:
        """Each term with the levels of its categories that have coefficients."""
        for term in coded_terms(self.design.terms, self.design.categories, self.intercept):
            levels = tuple(self._levels(name, name in term.reduced) for name in term.factors)
            if (cells := math.prod(map(len, levels))) > _MOST_CELLS:
                raise DataError(
                    f"the term {':'.join(term.variables)} has {cells:,} combinations of levels, and the limit is "
                    f"{_MOST_CELLS:,}. Merge rare levels, or leave the interaction out."
                )
            yield term, levels

    def baseline(self, name: str) -> Label:
        levels, chosen = self.levels[name], self.design.categories[name].baseline
        if chosen is None:
            return levels[0]
        if chosen in levels:
            return chosen
        if type(chosen) is int and isinstance(levels[0], str) and -len(levels) <= chosen < len(levels):
            return levels[chosen]  # as in statsmodels
        raise DataError(f"the baseline {chosen!r} of {name} has no rows. Choose one of {some(levels)}.")

    def _levels(self, name: str, reduced: bool) -> tuple[Label, ...]:
        baseline = self.baseline(name)
        return tuple(level for level in self.levels[name] if not (reduced and level == baseline))

    @cached_property
    def layout(self) -> Layout:
        design, size = self.design, 0
        groups = [set(group.factors) for group in design.groups]
        columns: list[int] = []
        positions: list[int] = []
        effects = []
        for term, levels in self._coded():
            slot = design.slots[term.numeric]
            if not term.factors:
                columns += slot
                positions += range(size, size + len(slot))
                size += len(slot)
            elif all(levels):
                for multiplier in slot:
                    effects.append(Effect(term.factors, levels, multiplier, size, groups.index(set(term.factors))))
                    size += effects[-1].size
        size += design.sparse.size if design.sparse else 0
        indices = (np.array(values, np.intp) for values in (columns, positions, design.target_columns))
        return Layout(size, next(indices), next(indices), tuple(effects), next(indices))

    def layout_in(self, whole: Design) -> Layout:
        """The layout over the sums of another design, which must hold all that this one needs."""
        if whole is self.design:
            return self.layout
        places = {key: i for i, key in enumerate(whole.column_keys())}
        for i, label in enumerate(whole.column_labels()):  # a feature can serve as a target, and the reverse
            places.setdefault(label, i)
            places.setdefault(frozenset([label]), i)
        groups = {frozenset(group.factors): i for i, group in enumerate(whole.groups)}
        try:
            moved = np.array([places[key] for key in self.design.column_keys()], np.intp)
            effects = [
                e._replace(multiplier=moved[e.multiplier], group=groups[frozenset(e.factors)])
                for e in self.layout.effects
            ]
            lacking: Any = [e.factors for e in effects if e.multiplier not in whole.groups[e.group].multipliers]
        except KeyError as error:
            lacking = [[key] if isinstance(key, str) else sorted(key) for key in error.args]
        if lacking:
            raise DataError(f"these sums lack the term {':'.join(lacking[0])}. Accumulate them again with it.")
        return self.layout._replace(
            columns=moved[self.layout.columns], effects=tuple(effects), targets=moved[self.layout.targets]
        )

    def names(self) -> list[str]:
        """The name of each coefficient, as statsmodels spells it."""
        names = []
        titles = {name: variable.title or name for name, variable in self.design.variables.items()}
        for term, levels in self._coded():
            if len(term.variables) == 1 and self.design.variables[term.variables[0]].width:
                names += self.design.variables[term.variables[0]].labels()
                continue
            dummies = [
                [f"{titles[name]}[{'T.' * (name in term.reduced)}{level}]" for level in its_levels]
                for name, its_levels in zip(term.factors, levels, strict=True)
            ]
            for numeric, cell in product(self.design.slot_labels(term.numeric), product(*dummies[::-1])):
                parts = dict(zip((*term.numeric, *term.factors), (*numeric, *cell[::-1]), strict=True))
                names.append(":".join(titles[n] if parts[n] == n else parts[n] for n in term.variables))
        return names + (self.design.sparse.labels() if self.design.sparse else [])

    def unseen(self, block: Block, origin: str, allowed: bool = False) -> Mask | None:
        """The rows with a level that the fit did not see. Unless they are `allowed`, they are an error."""
        rows = None
        for name, (codes, labels) in block.categories.items():
            if self._known[name].issuperset(labels):
                continue
            new = np.array([label not in self._known[name] for label in labels], bool)
            if (mask := new[codes]).any():
                if not allowed:
                    raise DataError(
                        f"column {name!r} has the level {some(labels[code] for code in np.unique(codes[mask]))} in "
                        f'{origin}, which the fit did not see. Update the model with such rows, or pass unseen="nan" '
                        "to predict."
                    )
                rows = mask if rows is None else rows | mask
        return rows

    @cached_property
    def _known(self) -> dict[str, set[Label]]:
        return {name: set(levels) for name, levels in self.levels.items()}

    def sparse_features(self, block: Block) -> Any:
        """Dummies and sparse features as a CSR matrix, rows × all coefficients; None if there are none."""
        layout, matrix = self.layout, block.sparse
        if matrix is not None and matrix.shape[1] < layout.size:
            matrix = sparse.hstack([sparse.csr_array((len(block), layout.size - matrix.shape[1])), matrix], "csr")
        if not layout.effects:
            return matrix
        positions = np.column_stack([effect.positions(block.categories) for effect in layout.effects])
        present = positions >= 0
        values = block.values[:, [effect.multiplier for effect in layout.effects]]
        starts = np.concatenate([[0], np.cumsum(present.sum(axis=1))])
        dummies = sparse.csr_array((values[present], positions[present], starts), shape=(len(block), layout.size))
        return dummies if matrix is None else dummies + matrix

    def by_column(self, width: int, coef: Floats, intercept: Floats) -> Floats:
        """What each column of a block is multiplied by, for each target."""
        dense = np.zeros((width, len(coef)))
        dense[0], dense[self.layout.columns] = intercept, coef.T[self.layout.positions]
        return dense

    def predict(self, block: Block, coef: Floats, intercept: Floats) -> Floats:
        """Rows × targets, from `coef` as targets × features. Unseen levels count as baselines."""
        layout = self.layout
        predicted: Floats = np.dot(block.values, self.by_column(block.values.shape[1], coef, intercept))
        for effect in layout.effects:
            positions = effect.positions(block.categories)
            multiplier = (positions >= 0) * block.values[:, effect.multiplier]
            predicted += coef.T[positions] * multiplier[:, None]
        if block.sparse is not None:
            predicted += block.sparse @ coef.T[layout.size - block.sparse.shape[1] :]
        return predicted

    def state(self) -> dict[str, Any]:
        return {"design": self.design.state(), "levels": self.levels, "intercept": self.intercept}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "Coding":
        return cls(Design.from_state(state["design"]), state["levels"], state["intercept"])


def _in_order(variable: Variable, levels: list[Label]) -> list[Label]:
    if {*map(type, levels)} == {int, float}:  # files differ in type: spell 3 and 3.0 as the first did
        levels = [type(levels[0])(level) if abs(level) < 2**53 and level % 1 == 0 else level for level in levels]
    if variable.order is None:
        return sorted(levels)
    places = {label: place for place, label in enumerate(variable.order)}
    if unlisted := [level for level in levels if level not in places]:
        raise DataError(f"{variable.name} has rows with the level {some(unlisted)} too. Add it to the list of levels.")
    return sorted(levels, key=places.__getitem__)
