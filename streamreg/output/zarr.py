"""Writing a zarr group, which needs each array's type and length beforehand, and chunks of one height."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import zarr
from numcodecs import Blosc
from zarr.codecs import BloscCodec

from streamreg.batch import Batch, Request
from streamreg.engine.scan import scan
from streamreg.errors import DataError
from streamreg.filesystem import Store
from streamreg.output.columns import Outline
from streamreg.output.stretches import stretches
from streamreg.sources.base import Partition
from streamreg.sources.conventions import AUXILIARY, CATEGORY, ORDER
from streamreg.values import arrow_field, as_arrow, as_numbers, as_ticks

_BAND_BYTES, _MOST_ROWS = 32 << 20, 1 << 19  # a band is one chunk of every array
_NO_TEXT = "<NA>"
_UNITS = {"s": "seconds", "ms": "milliseconds", "us": "microseconds", "ns": "nanoseconds"}


def write_group(
    store: Store,
    path: str,
    partitions: Sequence[Partition],
    request: Request,
    table: Callable[[Batch], pa.Table],
    outline: Outline,
    auxiliary: list[str],
) -> bool:
    """Write `table` of each batch, unless some do not keep to the outline. The partitions must know their rows."""
    rows, (schema, with_nulls) = sum(part.rows or 0 for part in partitions), outline
    row_bytes = sum(8 * (arrow_field(field.type).width or 1) for field in schema)
    height = max(1, min(rows, _MOST_ROWS, _BAND_BYTES // row_bytes))
    group = zarr.create_group(
        store.url(path), attributes={ORDER: schema.names, AUXILIARY: auxiliary}, **store.zarr_options()
    )
    arrays = {field.name: _create(group, field, field.name in with_nulls, rows, height) for field in schema}
    writer = _ChunkWriter(store, path, arrays, height, table, outline)
    return scan(stretches(partitions, height, 2 * height * row_bytes), request, writer) == rows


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
        chunk_key_encoding={"name": "default", "separator": "."},
        dimension_names=("row", f"{name}_column")[: 1 + len(across)],
        attributes=attributes,
    )


@dataclass(repr=False)
class _ChunkWriter:
    store: Store
    path: str
    arrays: dict[str, "zarr.Array[Any]"]
    height: int
    table: Callable[[Batch], pa.Table]
    outline: Outline

    def __call__(self, batches: Iterator[Batch]) -> int:
        held, written, stop = self.outline.schema.empty_table(), 0, 0
        for batch in batches:
            table, stop = self.table(batch), batch.start + batch.rows
            if not self.outline.covers(Outline.of(table)):
                return written
            held = pa.concat_tables([held, table])
            while len(held) >= self.height:
                written += self._write(held[: self.height], stop - len(held))
                held = held[self.height :]
        return written + (self._write(held, stop - len(held)) if len(held) else 0)

    def _write(self, band: pa.Table, start: int) -> int:
        """Every chunk is written, as one that is not looks like a lost one."""
        for name, array in self.arrays.items():
            values = _values(as_arrow(band[name]), name, array.dtype)
            if array.dtype.kind not in "fiub":
                array.with_config({"write_empty_chunks": True})[start : start + len(band)] = values
                continue
            # Through zarr's event loop, the same bytes take twice as long.
            chunk = np.ascontiguousarray(values, array.dtype.newbyteorder("<"))
            if len(chunk) < self.height:
                chunk = np.concatenate([chunk, np.zeros((self.height - len(chunk), *chunk.shape[1:]), chunk.dtype)])
            key = array.metadata.encode_chunk_key((start // self.height, 0)[: array.ndim])
            with self.store.create(f"{self.path}/{name}/{key}") as file:
                file.write(Blosc("lz4", shuffle=Blosc.SHUFFLE).encode(chunk))
        return len(band)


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
