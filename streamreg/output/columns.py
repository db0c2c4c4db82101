"""A source's columns as they are written: Arrow arrays that mean to a model what the originals did."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from streamreg.batch import Column, Field, Schema, Tiles
from streamreg.errors import DataError, some
from streamreg.sources.base import Source
from streamreg.values import as_arrow


class Outline(NamedTuple):
    """What decides how some rows are stored."""

    schema: pa.Schema
    with_nulls: frozenset[str]  # among the columns whose type has no value of its own for null

    @classmethod
    def of(cls, table: pa.Table) -> "Outline":
        pairs = zip(table.column_names, table.columns, strict=True)
        return cls(table.schema, frozenset(name for name, column in pairs if _has_awkward_nulls(column)))

    def covers(self, other: "Outline") -> bool:
        return other.schema == self.schema and other.with_nulls <= self.with_nulls


def _has_awkward_nulls(column: pa.ChunkedArray) -> bool:
    if pa.types.is_floating(column.type) or pa.types.is_temporal(column.type):
        return False
    lists = pa.types.is_fixed_size_list(column.type)
    return bool(column.null_count or (lists and any(chunk.flatten().null_count for chunk in column.chunks)))


def chosen_fields(source: Source, names: str | Iterable[str]) -> Schema:
    schema = source.schema()
    names = [names] if isinstance(names, str) else list(names)
    if absent := [name for name in names if name not in schema]:
        raise DataError(f"column {some(absent)} is absent from {source}, which has {some(schema, 20)}.")
    if sparse := [name for name in names if schema[name].kind == "sparse"]:
        raise DataError(f"column {some(sparse)} of {source} is sparse, and only dense columns can be written.")
    return {name: schema[name] for name in names}


def writable(column: Column, name: str, field: Field, origin: str) -> pa.Array:
    """A run of columns becomes one column of lists."""
    column = np.hstack(column) if isinstance(column, Tiles) else column
    if isinstance(column, np.ndarray) and column.ndim == 2:
        return pa.FixedSizeListArray.from_arrays(as_arrow(column.ravel()), column.shape[1])
    try:
        return _as_kind(as_arrow(column), field)
    except pa.ArrowException as error:
        raise DataError(
            f"column {name!r} of {origin} cannot be written ({error}). Convert it, or leave it out."
        ) from error


def _as_kind(array: pa.Array, field: Field) -> pa.Array:
    if field.width:
        return array.cast(pa.list_(array.type.value_type, field.width)) if array.type != pa.null() else array
    if field.kind == "time" and pa.types.is_floating(array.type):  # seconds, as zarr's times are read
        ticks = np.round(array.to_numpy(zero_copy_only=False) * 1e6)
        return pa.array(ticks, from_pandas=True).cast(pa.int64()).cast(pa.timestamp("us"))
    if field.kind == "category":
        # Parquet remembers that a column is a category only if its labels are text.
        return array.cast(pa.string()).dictionary_encode()
    if pa.types.is_dictionary(array.type):
        array = array.dictionary_decode()
    return array.cast(pa.string()) if array.type in (pa.large_string(), pa.string_view()) else array
