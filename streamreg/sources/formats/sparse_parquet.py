"""Parquet files that hold sparse features as a list of indices and a list of values in each row."""

from collections.abc import Collection
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from streamreg.batch import Batch, Column, Field, Request, Schema
from streamreg.errors import DataError, some
from streamreg.sources.footers import Columns
from streamreg.sources.formats.parquet import ParquetTable, ParquetUnit
from streamreg.sources.listing import Listing, Paths
from streamreg.sparse import compressed_rows
from streamreg.values import as_arrow, as_numbers, is_list

_MOST_FEATURES = 2**31 - 1


def read_sparse(
    path: Paths,
    indices: str,
    values: str | None,
    width: int,
    filters: Any = None,
    storage_options: dict[str, Any] | None = None,
) -> "SparseParquetTable":
    """Name a parquet table in which two list columns make `width` sparse features. Nothing is read yet.

    `indices` count from 0, in any order; repeats add up. With `values=None` every value is 1. The features
    take the name of the `indices` column, as in `words[17]`. The rest is as for `read_parquet`.
    """
    if not isinstance(width, Integral) or not 0 < width <= _MOST_FEATURES:
        raise ValueError(f"width must be the number of features, from 1 to {_MOST_FEATURES:,}, not {width!r}.")
    return SparseParquetTable(path, storage_options, filters, indices=indices, values=values, width=int(width))


class _SparseUnit(ParquetUnit):
    __slots__ = ()

    @property
    def _lists(self) -> list[str]:
        return [name for name in map(self.access.options.get, ("indices", "values")) if name]

    def stored_schema(self, reader: pq.ParquetReader, columns: Columns) -> Schema:
        schema = dict(columns.schema)
        for name, holds in zip(self._lists, ("integers", "numbers"), strict=False):
            if name not in schema:
                raise DataError(f"column {name!r} is absent from {self.url}, which has {some(schema, 20)}.")
            kind = reader.schema_arrow.field(name).type
            empty = is_list(kind) and pa.types.is_null(kind.value_type)
            numbers = is_list(kind) and schema[name].kind == "number"
            if not (empty or (numbers and (holds == "numbers" or pa.types.is_integer(kind.value_type)))):
                raise DataError(f"column {name!r} holds {kind} in {self.url}. It must hold lists of {holds}.")
        indices, *values = self._lists
        schema[indices] = Field("sparse", self.access.options["width"])
        return {name: field for name, field in schema.items() if name not in values}

    def wanted(self, stored: Collection[str], request: Request) -> list[str]:
        return super().wanted(stored, self._as_stored(request))

    def batch(self, table: pa.Table, rows: int, start: int, request: Request) -> Batch:
        batch = super().batch(table, rows, start, self._as_stored(request))
        if self._lists[0] in request.fields:
            columns = dict(batch.columns)
            matrix = self._matrix(*[as_arrow(columns.pop(name)) for name in self._lists])
            batch.columns = columns | {self._lists[0]: matrix}
        return batch

    def _as_stored(self, request: Request) -> Request:
        lists = self._lists if self._lists[0] in request.fields else []
        return replace(request, fields=request.fields | dict.fromkeys(lists, Field("other")))

    def _matrix(self, indices: pa.Array, values: pa.Array | None = None) -> Column:
        width, name = self.access.options["width"], self._lists[0]
        lengths, positions = pc.list_value_length(indices).fill_null(0).to_numpy(), indices.flatten()
        if values is not None and (lengths != pc.list_value_length(values).fill_null(0).to_numpy()).any():
            raise DataError(
                f"the lists in {some(self._lists)} differ in length in {self.url}. Give each index a value."
            )
        columns = as_numbers(positions).to_numpy(zero_copy_only=False)
        if len(columns) and (positions.null_count or not 0 <= columns.min() <= columns.max() < width):
            raise DataError(
                f"column {name!r} has indices from {columns.min()} to {columns.max()} in {self.url}. They must "
                f"lie from 0 to {width - 1:,}, with no nulls: correct them, or pass a larger width."
            )
        data = np.ones(len(columns)) if values is None else as_numbers(values.flatten()).to_numpy(zero_copy_only=False)
        if indices.null_count:  # a null list is a missing value, where an empty one is a row of zeros
            absent = indices.is_null().to_numpy(zero_copy_only=False)
            places = np.cumsum(lengths)[absent]
            columns, data = np.insert(columns, places, 0), np.insert(data.astype(float), places, np.nan)
            lengths = lengths + absent
        starts = np.concatenate([[0], np.cumsum(lengths)])
        return compressed_rows(data, columns, starts, width)


class SparseParquetTable(ParquetTable):
    format = "sparse parquet"
    unit_type = _SparseUnit

    @classmethod
    def recognises(cls, listing: Listing) -> bool:
        return False  # only the user knows which lists are indices


SOURCE = SparseParquetTable
