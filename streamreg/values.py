"""What Arrow and numpy types mean as numbers. Times count in seconds, from 1970 in UTC."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.types as types

from streamreg.batch import Column, Field

_NANOSECONDS = {"day": 86400 * 10**9, "s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}
_FLOAT_IDS = (pa.float64().id, pa.float32().id)
_PRECISIONS = {pa.float64().id: 0.0, pa.float32().id: 2.0**-23, pa.float16().id: 2.0**-10}
# Arrow takes int96's negative day and nanoseconds as unsigned, which adds this many microseconds.
_WRAP, _WRAPPED_BELOW = (2**32 * 86400 * 10**6 + 2**64 // 1000) % 2**64, -7 * 10**18
NUMBER = Field("number")


def is_list(kind: pa.DataType) -> bool:
    return bool(types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind))


def arrow_field(kind: pa.DataType) -> Field:
    """A list of numbers is a run of columns; its width is 0 where the type does not tell."""
    if kind.id in _PRECISIONS or types.is_integer(kind) or types.is_decimal(kind):
        return NUMBER
    if types.is_null(kind):
        return Field("empty")
    if types.is_boolean(kind):
        return Field("boolean")
    if types.is_temporal(kind) and not types.is_interval(kind):
        return Field("time")
    if types.is_dictionary(kind):
        return Field("category")
    if kind in (pa.string(), pa.large_string(), pa.string_view(), pa.binary(), pa.large_binary()):
        return Field("text")
    if is_list(kind) and arrow_field(kind.value_type) in (NUMBER, Field("boolean")):
        return Field("number", getattr(kind, "list_size", 0))
    return Field("other")


def numpy_field(dtype: np.dtype[Any], shape: tuple[int, ...]) -> Field:
    if len(shape) == 2 and dtype.kind in "fiub":
        return Field("number", shape[1])
    if len(shape) == 1:
        for letters, kind in (("fiu", "number"), ("b", "boolean"), ("mM", "time"), ("USTO", "text")):
            if dtype.kind in letters:
                return Field(kind)  # type: ignore[arg-type]
    return Field("other")


def as_arrow(column: Column) -> pa.Array:
    """One column as a single Arrow array, without a copy where that is possible."""
    if isinstance(column, pa.ChunkedArray):
        return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    if isinstance(column, np.ndarray):
        if not column.dtype.isnative:
            column = column.astype(column.dtype.newbyteorder("="))
        return pa.array(column.astype(object) if column.dtype.kind in "TU" else column)
    return column


def as_ticks(times: pa.Array) -> tuple[pa.Array, int]:
    """Dates, times or durations as the integers that are stored, and the nanoseconds in each."""
    unit = "day" if types.is_date32(times.type) else getattr(times.type, "unit", "ms")
    return times.view(pa.int32() if times.type.bit_width == 32 else pa.int64()), _NANOSECONDS[unit]


def unwrapped_int96(column: Column) -> Column:
    """Spark's int96 overflows after the year 287,000, and Arrow reads those times as about 225,000 BC."""
    if column.type != pa.timestamp("us"):
        return column
    micros = column.cast(pa.int64())
    if (pc.min(micros).as_py() or 0) > _WRAPPED_BELOW:
        return column
    return pc.if_else(pc.less(micros, _WRAPPED_BELOW), pc.subtract(micros, _WRAP), micros).cast(column.type)


def as_numbers(column: Column) -> pa.Array:
    """One column as an Arrow array of integers, float32 or float64."""
    array = as_arrow(column)
    kind = array.type
    if kind.id in _FLOAT_IDS or types.is_integer(kind):
        return array
    if types.is_dictionary(kind):
        return as_numbers(array.dictionary_decode())
    if types.is_temporal(kind):
        ticks, nanoseconds = as_ticks(array)
        ticks = ticks.cast(pa.float64(), safe=False)
        return pc.multiply(ticks, nanoseconds / 1e9) if nanoseconds > 1e9 else pc.divide(ticks, 1e9 / nanoseconds)
    if types.is_decimal(kind):
        return _decimal_numbers(array)
    return array.cast(pa.uint8() if types.is_boolean(kind) else pa.float64())


def _decimal_numbers(array: pa.Array) -> pa.Array:
    # Arrow's own cast multiplies by a rounded 10⁻ˢ, which turns some 0.3 into 0.30000000000000004.
    kind = array.type
    if kind.precision > 38 or not 0 <= kind.scale <= 22:
        return array.cast(pa.string()).cast(pa.float64())
    digits = array.cast(pa.decimal128(kind.precision, kind.scale)).view(pa.decimal128(kind.precision, 0))
    return pc.divide(digits.cast(pa.float64()), 10.0**kind.scale)


def stored_precision(column: Column) -> float:
    """The relative spacing of a column's floating-point type, or 0 where it is float64 or exact."""
    if not isinstance(column, pa.ChunkedArray | pa.Array):
        return float(np.finfo(column.dtype).eps) if column.dtype.kind == "f" and column.dtype.itemsize < 8 else 0.0
    kind = column.type
    return _PRECISIONS.get(kind.value_type.id if kind.id not in _PRECISIONS and is_list(kind) else kind.id, 0.0)
