"""Row filters in the form that pandas and pyarrow use, decided early wherever bounds allow."""

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from datetime import date, timedelta
from decimal import Decimal
from fractions import Fraction
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from streamreg.batch import LABEL_KINDS, Column, Kind, Schema
from streamreg.errors import DataError, some
from streamreg.values import as_arrow, as_numbers, as_ticks

_ORDERINGS = {"<": "less", "<=": "less_equal", ">": "greater", ">=": "greater_equal"}
_COMPARE = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_MEMBERSHIPS = {"=": "in", "==": "in", "!=": "not in", "in": "in", "not in": "not in"}


class Bounds(NamedTuple):
    """The range of a column in some rows. Both ends are None where all values are null."""

    low: Any
    high: Any
    complete: bool  # no null and no NaN


class Condition(NamedTuple):
    column: str
    operator: str
    values: tuple[Any, ...]

    def decide(self, bounds: Bounds | None) -> bool | None:
        """Whether all rows pass or none does; None if only the rows can tell. Nulls never pass."""
        if bounds is None:
            return None
        low, high, complete = bounds
        if low is None:
            return False
        if self.operator in _COMPARE:
            ends = [_COMPARE[self.operator](end, self.values[0]) for end in (low, high)]
            every, none = all(ends), not any(ends)
        else:
            every, none = low == high and low in self.values, not any(low <= v <= high for v in self.values)
            if self.operator == "not in":
                every, none = none, every
        return False if none else True if every and complete else None

    def mask(self, column: Column) -> pa.Array:
        array = as_arrow(column)
        if pa.types.is_dictionary(array.type):
            return self.mask(array.dictionary).take(array.indices).fill_null(False)
        if not self.values or pa.types.is_null(array.type):
            passes = pa.repeat(self.operator == "not in", len(array))
        elif isinstance(self.values[0], str):
            passes = self._compare(array.cast(pa.large_string()), self.values)
        elif pa.types.is_temporal(array.type):
            ticks, nanoseconds = as_ticks(array)
            passes = self._compare_integers(ticks, [Fraction(value, nanoseconds) for value in self.values])
        elif pa.types.is_integer((array := as_numbers(array)).type):
            passes = self._compare_integers(array, self.values)
        else:  # in the column's precision, so that 0.1 finds a float32's 0.1; adding 0 turns -0.0 into 0.0
            passes = self._compare(pc.add(array, pa.scalar(0, array.type)), [value + 0.0 for value in self.values])
        return pc.and_not_kleene(passes, pc.is_null(array, nan_is_null=True))

    def _compare(self, array: pa.Array, values: Sequence[Any]) -> pa.Array:
        held = pa.array(values, array.type)
        if self.operator in _ORDERINGS:
            return pc.call_function(_ORDERINGS[self.operator], [array, held[0]])
        among = pc.is_in(array, value_set=held)
        return among if self.operator == "in" else pc.invert(among)

    def _compare_integers(self, array: pa.Array, values: Sequence[Any]) -> pa.Array:
        """Exactly, which Arrow's casts to a common type are not."""
        limits = np.iinfo(array.type.to_pandas_dtype())
        inside = [value for value in values if limits.min <= value <= limits.max]
        if self.operator not in _ORDERINGS:
            return self._compare(array, [int(value) for value in inside if value == int(value)])
        if not inside:
            return pa.repeat(_COMPARE[self.operator](0, values[0]), len(array))
        return self._compare(array, [(math.ceil if self.operator in ("<", ">=") else math.floor)(inside[0])])


class Filter(NamedTuple):
    """Rows pass if they meet every condition of any clause."""

    clauses: tuple[tuple[Condition, ...], ...] = ((),)

    @property
    def passes_all(self) -> bool:
        return () in self.clauses

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(condition.column for clause in self.clauses for condition in clause))

    def given(self, bounds: Callable[[str], Bounds | None]) -> "Filter":
        """What remains to be checked in rows with these bounds. No clauses remain if no row can pass."""
        clauses = []
        for clause in self.clauses:
            verdicts = [condition.decide(bounds(condition.column)) for condition in clause]
            if False not in verdicts:
                clauses.append(tuple(c for c, verdict in zip(clause, verdicts, strict=True) if not verdict))
        return Filter() if () in clauses else Filter(tuple(clauses))

    def mask(self, columns: Mapping[str, Column]) -> pa.Array:
        return reduce(pc.or_, (reduce(pc.and_, (c.mask(columns[c.column]) for c in cl)) for cl in self.clauses))

    def __str__(self) -> str:
        return " or ".join(" and ".join(f"{c!r} {o} {v}" for c, o, v in clause) for clause in self.clauses)


def plain_filters(filters: Any) -> list[list[list[Any]]] | None:
    """The user's filters as data that can be saved: a list of clauses of [column, operator, values]."""
    if filters is None or (isinstance(filters, list | tuple) and not filters):
        return None
    try:
        clauses = [filters] if isinstance(filters[0][0], str) else filters
        return [[_plain_condition(*condition) for condition in clause] for clause in clauses]
    except (TypeError, KeyError, IndexError) as error:
        raise ValueError(
            'filters must be a list of (column, operator, value), such as [("year", ">=", 2026)], or a list '
            f"of such lists, any of which may hold. The operators are {some([*_ORDERINGS, *_MEMBERSHIPS], 9)}."
        ) from error


def _plain_condition(column: str, operator: str, value: Any) -> list[Any]:
    def plain(value: Any) -> Any:
        if isinstance(value, date | np.datetime64):
            return pd.Timestamp(value).isoformat().removesuffix("T00:00:00")
        if isinstance(value, timedelta | np.timedelta64):
            return pd.Timedelta(value).isoformat()
        value = value.item() if isinstance(value, np.generic) else value
        return value if isinstance(value, str | int) else float(value)

    if operator in _ORDERINGS:
        return [column, operator, plain(value)]
    if operator.endswith("in") and isinstance(value, str):
        raise TypeError(value)
    values = value if operator.endswith("in") else [value]
    return [column, _MEMBERSHIPS[operator], sorted(map(plain, values), key=str)]


def comparable(value: Any, kind: Kind) -> Any:
    """A filter's value or a bound, as the number or text that a column's values compare as. Times are nanoseconds."""
    if value is None:
        return None
    if kind == "time":
        if not isinstance(value, str | date):
            raise ValueError(value)
        time = pd.Timedelta(value) if str(value).startswith("P") else pd.Timestamp(value)
        if time is pd.NaT:
            raise ValueError(value)
        ticks, nanoseconds = as_ticks(pa.array([time.asm8]))
        return ticks[0].as_py() * nanoseconds
    if kind == "category" and not isinstance(value, str | bytes):
        return value
    if kind in LABEL_KINDS:
        return value.decode(errors="replace") if isinstance(value, bytes) else str(value)
    if isinstance(value, str) and value.lstrip("-").isdigit():
        return int(value)
    return float(value) if isinstance(value, str | Decimal) else value + 0


def bound_filter(plain: list[list[list[Any]]] | None, schema: Schema, origin: object) -> Filter:
    def condition(column: str, operator: str, value: Any) -> Condition:
        if column not in schema:
            raise DataError(f"the filter names column {column!r}, and {origin} has {some(schema, 20)}.")
        kind = schema[column].kind
        try:
            values = value if isinstance(value, list) else [value]
            return Condition(column, operator, tuple(comparable(v, kind) for v in values))
        except ValueError:
            raise DataError(f"the filter compares column {column!r}, of {kind} values, with {value!r}.") from None

    return Filter(tuple(tuple(condition(*c) for c in clause) for clause in plain)) if plain else Filter()
