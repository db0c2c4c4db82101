"""A source as the design sees it, and the variables that its columns give."""

import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any, NamedTuple

from streamreg.batch import LABEL_KINDS, NUMERIC_KINDS, Field, Schema
from streamreg.design.variables import Variable, shown_name
from streamreg.errors import DataError, some


class Table(NamedTuple):
    schema: Schema
    named: bool
    targets: str | list[str] | None
    weight: str | None
    origin: object

    @property
    def target_names(self) -> list[str]:
        return [self.targets] if isinstance(self.targets, str) else self.targets or []

    def field(self, name: str, role: str) -> Field:
        if name not in self.schema:
            raise DataError(
                f"column {name!r} ({role}) is absent from {self.origin}, which has {some(self.schema, 20)}. "
                "Check its spelling."
            )
        return self.schema[name]

    def numeric(self, name: str, role: str, single: bool = False) -> Field:
        field = self.field(name, role)
        if field.kind not in NUMERIC_KINDS or (single and field.width is not None):
            held = "several values in a row" if field.kind in NUMERIC_KINDS else f"{field.kind} values"
            raise DataError(f"column {name!r} ({role}) holds {held} in {self.origin}. It must be a column of numbers.")
        return field

    def others(self, reserved: Collection[str | None]) -> list[str]:
        """The columns that are features by default."""
        return [name for name, field in self.schema.items() if name not in reserved and not field.auxiliary]

    def variable(self, name: str, role: str = "a feature") -> Variable:
        field = self.field(name, role)
        if field.kind == "other" or field.width == 0:
            raise DataError(
                f"column {name!r} in {self.origin} holds neither numbers, categories nor equally long lists of "
                "numbers. Leave it out with features=[...]."
            )
        if field.width is None:
            return Variable(name, name, categorical=field.kind in LABEL_KINDS, declared=field.kind == "category")
        if self.named or name.startswith("<"):
            return Variable(name, name, field.width, label=f"{shown_name(name)}[", label_end="]")
        return Variable(name, name, field.width, label="x")

    def feature(self, feature: Any, others: Sequence[str], role: str = "a feature") -> Variable:
        """The variable for a name, a position, or one column of a run."""
        name, pick = self._locate(feature, others)
        variable = self.variable(name, role)
        return variable if pick is None else replace(variable, name=f"{name}[{pick}:]", picks=(pick,))

    def _locate(self, feature: Any, others: Sequence[str]) -> tuple[str, int | None]:
        """The column that a feature names, and its place if that column is a run."""
        if str(feature) in self.schema:
            return str(feature), None
        if not self.named:
            match = re.fullmatch(r"x?(\d+)", str(feature))
            name, pick = (others or list(self.schema))[0], int(match[1]) if match else -1
        elif isinstance(feature, Integral) and 0 <= int(feature) < len(others):
            return others[int(feature)], None
        elif (match := re.fullmatch(r"(.*)\[(\d+)\]", str(feature))) and match[1] in self.schema:
            name, pick = match[1], int(match[2])
        else:
            return str(feature), None
        if pick not in range(width := self.schema[name].width or 0):
            raise DataError(
                f"feature {feature!r} is absent from {self.origin}: {name} has {width} columns, counted from 0."
            )
        return name, pick
