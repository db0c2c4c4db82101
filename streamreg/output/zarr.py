"""Turning staged parquet files into a zarr group.

Zarr needs each array's type and length beforehand, and chunks of one height, which no source promises.
"""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import numpy as np
import pyarrow as pa
import zarr
from zarr.codecs import BloscCodec

from streamreg.batch import Batch, Request, TableColumns
from streamreg.engine.scan import scan
from streamreg.errors import DataError
from streamreg.filesystem import Store
from streamreg.output.parquet import Written, WrittenRows
from streamreg.sources.base import Partition
from streamreg.sources.conventions import AUXILIARY, CATEGORY, ORDER
from streamreg.values import arrow_field, as_arrow, as_numbers, as_ticks

_BAND_BYTES, _MOST_ROWS = 32 << 20, 1 << 19  # a band is one chunk of every array
_NO_TEXT = "<NA>"
_UNITS = {"s": "seconds", "ms": "milliseconds", "us": "microseconds", "ns": "nanoseconds"}


def write_group(store: Store, path: str, files: Sequence[Written], schema: pa.Schema, auxiliary: list[str]) -> None:
    starts = [0, *accumulate(file.rows for file in files)]
    rows, with_nulls = starts[-1], frozenset().union(*(file.with_nulls for file in files))
    row_bytes = sum(8 * (arrow_field(field.type).width or 1) for field in schema)
    height = max(1, min(rows, _MOST_ROWS, _BAND_BYTES // row_bytes))
    group = zarr.create_group(
        store.url(path), attributes={ORDER: schema.names, AUXILIARY: auxiliary}, **store.zarr_options()
    )
    arrays = {field.name: _create(group, field, field.name in with_nulls, rows, height) for field in schema}
    bands = []
    for start in range(0, rows, height):
        stop, pieces = min(start + height, rows), []
        for i in range(bisect_right(starts, start) - 1, bisect_right(starts, stop - 1)):
            low, high = max(start, starts[i]), min(stop, starts[i + 1])
            pieces.append(WrittenRows(store, files[i], schema, low - starts[i], high - low))
        bands.append(_Band(pieces, start, stop - start, (stop - start) * row_bytes))
    if scan(bands, Request({}), _ChunkWriter(arrays)) != rows:
        raise OSError(f"the files staged beside {store.url(path)} changed before they were read. Try again.")


def _create(group: zarr.Group, field: pa.Field, nulls: bool, rows: int, height: int) -> "zarr.Array[Any]":
    name, (kind, width, _) = field.name, arrow_field(field.type)
    if kind == "other" or width == 0:
        raise DataError(f"zarr cannot hold column {name!r}, of type {field.type}. Leave it out, or write parquet.")
    if "/" in name or "\\" in name or not name.strip(".") or name == "zarr.json":
        raise DataError(f"a zarr array cannot be called {name!r}. Rename that column, or write parquet.")
    stored = field.type.value_type if width else field.type
    attributes: dict[str, Any] = {}
    dtype: Any = float
    if kind in ("text", "category"):
        dtype = str
        attributes |= {"missing_value": _NO_TEXT} if nulls else {}
        attributes |= {CATEGORY: True} if kind == "category" else {}
    elif kind == "time":
        dtype, unit = np.int64, "days" if stored == pa.date32() else _UNITS[getattr(stored, "unit", "ms")]
        attributes = {"units": f"{unit} since 1970-01-01", "calendar": "proleptic_gregorian"}
    elif pa.types.is_floating(stored) or (not nulls and (pa.types.is_integer(stored) or stored == pa.bool_())):
        dtype = stored.to_pandas_dtype()
    across = (width,) if width else ()
    return group.create_array(
        name,
        shape=(rows, *across),
        chunks=(height, *across),
        dtype=dtype,
        compressors=BloscCodec(cname="lz4", shuffle="shuffle"),
        dimension_names=("row", f"{name}_column")[: 1 + len(across)],
        attributes=attributes,
    )


@dataclass(repr=False)
class _Band(Partition):
    pieces: list[WrittenRows]
    start: int
    rows: int
    nbytes: int

    def batches(self, request: Request) -> Iterator[Batch]:
        table = pa.concat_tables(
            pa.table(dict(batch.columns)) for piece in self.pieces for batch in piece.batches(request)
        )
        yield Batch(TableColumns(table), len(table), "", self.start)


@dataclass(repr=False)
class _ChunkWriter:
    arrays: dict[str, "zarr.Array[Any]"]

    def __call__(self, bands: Iterator[Batch]) -> int:
        rows = 0
        for band in bands:
            for name, array in self.arrays.items():
                # A chunk that is not written looks like a lost one.
                whole = array.with_config({"write_empty_chunks": True})
                whole[band.start : band.start + band.rows] = _values(as_arrow(band.columns[name]), name, array.dtype)
            rows += band.rows
        return rows


def _values(column: pa.Array, name: str, dtype: np.dtype[Any]) -> Any:
    kind, width, _ = arrow_field(column.type)
    try:
        if width:
            present = column.is_valid().to_numpy(zero_copy_only=False)
            values = np.full((len(column), width), np.nan if column.null_count else 0, dtype)
            values[present] = _values(column.flatten(), name, dtype).reshape(-1, width)
            return values
        if kind in ("text", "category"):
            column = column.cast(pa.string()).fill_null(_NO_TEXT)
        elif kind == "time":
            column = as_ticks(column)[0].cast(pa.int64()).fill_null(np.iinfo(np.int64).min)
        elif dtype == np.float64:
            column = as_numbers(column).cast(pa.float64())
    except pa.ArrowInvalid as error:  # bytes that are no text, or integers beside nulls that no float holds
        raise DataError(f"zarr cannot hold column {name!r} ({error}). Leave it out, or write parquet.") from error
    return column.to_numpy(zero_copy_only=False)
