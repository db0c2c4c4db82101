"""What a model reads, and where each number goes in a block. It is fixed before the pass."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import Any, NamedTuple

from streamreg.batch import Field, Request, Schema
from streamreg.block import Group
from streamreg.design.folds import Folds
from streamreg.design.formulas.computed import Computed, variable_from_state
from streamreg.design.terms import MOST_FACTORS, Term, coded_terms
from streamreg.design.variables import Variable
from streamreg.errors import DataError

_MOST_PRODUCTS = 100_000
_MOST_MIXES = 128  # a table of sums is kept for every pair of them


class Forgetting(NamedTuple):
    half_life: float
    column: str | None  # None to count time in updates


@dataclass(frozen=True)
class Design:
    schema: Schema  # the stored columns that it reads
    variables: dict[str, Variable]
    terms: tuple[Term, ...]
    targets: tuple[Variable, ...] = ()
    flat_target: bool = True  # y was one column, not a list or a matrix
    weight: str | None = None
    missing: str = "raise"
    intercept: bool = True  # False where a formula removed it
    named: bool = True  # False if X was a bare array
    sparse: Variable | None = None  # features that stay sparse; their coefficients come last
    forgetting: Forgetting | None = None
    folds: Folds | None = None

    @cached_property
    def categories(self) -> dict[str, Variable]:
        return {name: variable for name, variable in self.variables.items() if variable.categorical}

    @property
    def time_column(self) -> str | None:
        return self.forgetting.column if self.forgetting else None

    @property
    def ages_by_update(self) -> bool:
        """Whether rows are forgotten by the number of updates since theirs, and not by a time of their own."""
        return self.forgetting is not None and self.forgetting.column is None

    @cached_property
    def slots(self) -> dict[Term, range]:
        """The block columns of each product of numeric variables: terms first, then mere multipliers."""
        numeric = {term: tuple(name for name in term if name not in self.categories) for term in self.terms}
        slots: dict[Term, range] = {(): range(1)}
        start = 1
        for names in [t for t in self.terms if numeric[t] == t] + list(numeric.values()):
            if names not in slots:
                size = math.prod(self.variables[name].size for name in names)
                slots[names], start = range(start, start + size), start + size
        return slots

    @cached_property
    def computes(self) -> bool:
        """Whether a block has numeric columns that are not stored as they are."""
        numeric = (v for v in (*self.variables.values(), *self.targets) if not v.categorical)
        return any(isinstance(v, Computed) for v in numeric) or any(len(names) > 1 for names in self.slots)

    @cached_property
    def plain_columns(self) -> tuple[str, ...]:
        """The stored column behind each block column after the first, if all are single and used as they are."""
        if not self.named or self.computes:
            return ()
        numeric = [*(self.variables[names[0]] for names in self.slots if names), *self.targets]
        return () if any(v.width for v in numeric) else tuple(v.column for v in numeric)

    @cached_property
    def target_columns(self) -> range:
        start = max(slot.stop for slot in self.slots.values())
        return range(start, start + sum(target.size for target in self.targets))

    @cached_property
    def width(self) -> int:
        """The number of columns in a block."""
        return self.target_columns.stop

    @cached_property
    def groups(self) -> tuple[Group, ...]:
        """The sums by level that a fit needs, with an intercept or without, in a fixed order."""
        multipliers: dict[Term, set[int]] = {}
        for intercept in (True, False) if self.categories else ():
            for term in coded_terms(self.terms, self.categories, intercept):
                if term.factors:
                    multipliers.setdefault(tuple(sorted(term.factors)), {0}).update(self.slots[term.numeric])
        return tuple(Group(factors, tuple(sorted(multipliers[factors]))) for factors in sorted(multipliers))

    def slot_labels(self, names: Term) -> list[tuple[str, ...]]:
        """For each column of a product, the label of each variable in it. The first varies fastest."""
        return [labels[::-1] for labels in product(*(self.variables[name].labels() for name in names[::-1]))]

    def target_labels(self) -> list[str]:
        return [label for target in self.targets for label in target.labels()]

    def column_labels(self) -> list[str]:
        """The name of each block column."""
        return [":".join(labels) for names in self.slots for labels in self.slot_labels(names)] + self.target_labels()

    def column_keys(self) -> list[Any]:
        """What each block column holds, comparable between designs."""
        features = [frozenset(labels) for names in self.slots for labels in self.slot_labels(names)]
        return [*features, *self.target_labels()]

    def feature_variables(self) -> list[Variable]:
        return [*self.variables.values(), *([self.sparse] if self.sparse else [])]

    def request(self) -> Request:
        extras = (self.weight, self.time_column, self.folds and self.folds.group)
        variables = (*self.feature_variables(), *self.targets)
        numeric = {name for v in variables if not v.reads_labels for name in v.inputs} | set(extras[:2])
        needed = {name for v in variables for name in v.inputs} | set(extras)
        fields = {name: field for name, field in self.schema.items() if name in needed or not variables}
        # A stack is written to, so its columns can serve nothing else.
        apart = {name for v in self.categories.values() for name in v.inputs} | set(extras)
        stackable = self.plain_columns if apart.isdisjoint(self.plain_columns) else ()
        return Request(fields, frozenset(fields.keys() - numeric), self.missing == "drop", stackable=stackable)

    def check_size(self) -> None:
        """Refuse interactions so large that merely listing their columns would take long."""
        crossed = [term for term in self.terms if len(term) > 1]
        if any(len(term) > MOST_FACTORS for term in crossed):
            raise DataError(f"a term multiplies more than {MOST_FACTORS} variables. Leave it out.")
        if sum(math.prod(self.variables[name].size for name in term) for term in crossed) > _MOST_PRODUCTS:
            raise DataError(f"the interactions have more than {_MOST_PRODUCTS:,} numeric columns. Cross fewer terms.")
        mixed = {frozenset(term).intersection(self.categories) for term in crossed}
        if (
            len(mixed) > _MOST_MIXES
            or sum(2 ** len(self.categories.keys() & term) for term in crossed) > _MOST_PRODUCTS
        ):
            raise DataError(f"the interactions cross categories in more than {_MOST_MIXES} ways. Cross fewer terms.")

    def for_features(self) -> "Design":
        """The design that reads only what a prediction needs."""
        return replace(self, targets=(), weight=None, forgetting=None, folds=None)

    def state(self) -> dict[str, Any]:
        state = {name: getattr(self, name) for name in self.__dataclass_fields__}
        return state | {
            "variables": [variable.state() for variable in self.variables.values()],
            "targets": [target.state() for target in self.targets],
            "sparse": self.sparse and self.sparse.state(),
        }

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "Design":
        restored: dict[str, Any] = {
            "schema": {name: Field(*field) for name, field in state["schema"].items()},
            "variables": {v["name"]: variable_from_state(v) for v in state["variables"]},
            "terms": tuple(map(tuple, state["terms"])),
            "targets": tuple(map(variable_from_state, state["targets"])),
            "sparse": state["sparse"] and Variable.from_state(state["sparse"]),
            "forgetting": state["forgetting"] and Forgetting(*state["forgetting"]),
            "folds": state["folds"] and Folds(*state["folds"]),
        }
        design = cls(**(state | restored))
        design.check_size()
        return design
