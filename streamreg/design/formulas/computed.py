"""Variables that a formula computes from stored columns."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from streamreg.batch import Batch, Column
from streamreg.design.formulas.factors import parse_factor
from streamreg.design.formulas.nodes import (
    FUNCTIONS,
    Applied,
    Constant,
    Node,
    Stored,
    TextTest,
    Transformed,
    stored_names,
    transformed_in,
    walk,
)
from streamreg.design.formulas.transforms import Learned
from streamreg.design.variables import Variable
from streamreg.errors import DataError, ModelFileError
from streamreg.values import as_arrow, as_numbers


@dataclass(frozen=True)
class Computed(Variable):
    """Its name is the text of its factor, and it has no `column` of its own."""

    stored: tuple[Variable, ...] = ()  # one for each of `stored_names`
    learned: tuple[Learned, ...] = ()  # one for each of `transformed_in`

    @property
    def node(self) -> Node:
        return parse_factor(self.name).node

    @property
    def inputs(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(variable.column for variable in self.stored))

    @property
    def reads_labels(self) -> bool:
        return False

    def labels(self) -> list[str]:
        columns = columns_of(self.node)
        return [f"{self.name}[{i}]" for i in columns] if columns else [self.name]

    def knowledge(self) -> dict[Transformed, Learned]:
        return dict(zip(transformed_in(self.node), self.learned, strict=False))

    def knowing(self, known: Mapping[Transformed, Learned]) -> "Computed":
        return replace(self, learned=tuple(known[node] for node in transformed_in(self.node)))

    def evaluate(self, batch: Batch) -> Column:
        rows = Evaluation(self, batch, self.knowledge())
        values, absent = rows.values(self.node), rows.absent(self.node)
        if self.categorical:
            return pa.array(rows.as_labels(self.node, values), mask=absent | (values != values))
        values = np.asarray(values, float)
        if absent.any():
            values = np.where(absent if values.ndim == 1 else absent[:, None], np.nan, values)
        return values if self.width else pa.array(values)

    def means_the_same(self, other: Variable) -> bool:
        return isinstance(other, Computed) and (self.categorical, self.learned) == (other.categorical, other.learned)

    def state(self) -> dict[str, Any]:
        return super().state() | {"stored": [variable.state() for variable in self.stored]}


def columns_of(node: Node) -> range | None:
    """How the columns of a factor that has several are numbered."""
    return node.transform.columns if isinstance(node, Transformed) else None


def variable_from_state(state: dict[str, Any]) -> Variable:
    """Saved text goes through the same parser as a user's."""
    if "stored" not in state:
        return Variable.from_state(state)
    node = parse_factor(state["name"]).node
    stored = tuple(map(Variable.from_state, state["stored"]))
    learned = tuple(tuple(map(float, numbers)) for numbers in state["learned"])
    expected = len(stored_names(node)), [t.transform.learned_size for t in transformed_in(node)], columns_of(node) or ()
    if (len(stored), [*map(len, learned)], state["width"] or 0) != (*expected[:2], len(expected[2])):
        raise ModelFileError(f"the saved term {state['name']!r} does not match what is saved with it.")
    return Computed.from_state(state | {"stored": stored, "learned": learned})


class Evaluation:
    """The values that the nodes of a variable take in one batch. Numbers are float64, so they cannot wrap around."""

    def __init__(self, variable: Computed, batch: Batch, known: Mapping[Transformed, Learned]) -> None:
        self._name, self._batch, self._known = variable.name, batch, known
        names = stored_names(variable.node)
        self._columns = {name: _single(v.evaluate(batch)) for name, v in zip(names, variable.stored, strict=True)}

    def absent(self, node: Node) -> Any:
        """The rows in which something that a node reads is null or NaN."""
        absent = np.zeros(self._batch.rows, bool)
        for column in (self._columns[name] for name in stored_names(node)):
            if column.null_count or pa.types.is_floating(column.type):
                absent |= pc.is_null(column, nan_is_null=True).to_numpy(zero_copy_only=False)
        return absent

    def values(self, node: Node) -> Any:
        try:
            with np.errstate(all="ignore"):  # NaN and infinity are reported with the block
                return self._values(node)
        except (ValueError, pa.ArrowException) as error:
            raise DataError(f"{self._name} cannot be computed in {self._batch.origin}: {error}.") from None

    def _values(self, node: Node) -> Any:
        match node:
            case Stored(name):
                return _numbers(self._columns[name])
            case Constant(value):
                return np.float64(value)
            case Applied(function, arguments):
                return FUNCTIONS[function][0](*(np.asarray(self._values(a), float) for a in arguments))
            case TextTest(function, column, texts):
                return _test(function, self._columns[column.name], texts)
        x = np.asarray(self._values(node.argument), float)
        if node.transform.columns:  # the value of a missing row must not count as out of bounds
            x = np.where(self.absent(node), np.nan, x)
        return node.transform.apply(x, self._known[node])

    def as_labels(self, node: Node, values: Any) -> Any:
        """Values in the type that statsmodels would show: True, 3 or 3.0."""
        if not parse_factor(self._name).declared or values.dtype == bool:
            return values != 0
        integers = [column for column in self._columns.values() if pa.types.is_integer(column.type)]
        if any(np.fmax.reduce(np.abs(_numbers(column)), initial=0) >= 2.0**53 for column in integers):
            raise DataError(
                f"{self._name} reads integers in {self._batch.origin} that are too large to compute with exactly. "
                "Store the category as a column."
            )
        functions = {inner.function for inner in walk(node) if isinstance(inner, Applied)}
        if len(integers) == len(self._columns) and functions <= _KEEP_INTEGERS:
            filled = np.nan_to_num(values)
            if (np.abs(filled) < 2.0**53).all() and (filled == np.rint(filled)).all():
                return filled.astype(np.int64)
        return values + 0.0  # -0.0 is 0.0


_KEEP_INTEGERS = {"add", "subtract", "multiply", "floor_divide", "mod", "power", "negative", "positive", "square"}
_KEEP_INTEGERS |= {"abs", "absolute", "sign", "minimum", "maximum", "clip", "round", "floor", "ceil", "trunc"}


def _single(column: Column) -> pa.Array:
    if getattr(column, "ndim", 1) == 2:
        column = np.ascontiguousarray((column if isinstance(column, np.ndarray) else column.toarray())[:, 0])
    array = as_arrow(column)
    array = array.dictionary_decode() if pa.types.is_dictionary(array.type) else array
    return as_numbers(array) if pa.types.is_float16(array.type) else array


def _numbers(column: pa.Array) -> Any:
    return np.asarray(as_numbers(column).to_numpy(zero_copy_only=False), float)


def _test(function: str, column: pa.Array, texts: tuple[str, ...]) -> Any:
    if pa.types.is_timestamp(column.type) or pa.types.is_date(column.type):
        zone = getattr(column.type, "tz", None)
        moments = (pd.Timestamp(text) for text in texts)
        wanted = pa.array([(m if m.tz else m.tz_localize(zone)).timestamp() for m in moments])
        column = as_numbers(column)
    elif pa.types.is_duration(column.type):
        column, wanted = as_numbers(column), pa.array([pd.Timedelta(text).total_seconds() for text in texts])
    else:
        column, wanted = column.cast(pa.large_string()), pa.array(texts, pa.large_string())
    result = pc.is_in(column, wanted) if function == "is_in" else pc.call_function(function, [column, wanted[0]])
    return result.fill_null(False).to_numpy(zero_copy_only=False)
