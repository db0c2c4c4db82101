"""Opening parquet files, and what their footers say of their columns. Parsing one can cost more than the rows."""

import json
import threading
from collections.abc import Sequence
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from streamreg.batch import Schema
from streamreg.errors import DataError, some
from streamreg.filesystem import File, Store
from streamreg.sources.conventions import AUXILIARY
from streamreg.values import arrow_field

_EIGHT_BYTE = (pa.float64().id, pa.int64().id)
_WORTH_KEEPING, _MOST_BYTES = 32 << 10, 4 << 20  # as stored; parsed, a footer takes about ten times as much


class Columns(NamedTuple):
    schema: Schema
    leaves: dict[str, list[int]]  # parquet's own numbers for the parts of each column
    flat: dict[str, int]  # the same for columns that are not nested
    eight_byte: frozenset[str]  # the columns of float64 or int64


class Footers:
    """The large footers of one table that were parsed last. They stay in their process."""

    def __init__(self) -> None:
        self._kept: dict[File, pq.FileMetaData] = {}
        self._lock = threading.Lock()
        self._last: tuple[pq.ParquetSchema, Any, Columns] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Footers, ()

    def open(
        self, store: Store, file: File, handle: Any, dictionaries: Sequence[str], buffer_size: int
    ) -> tuple[pq.ParquetReader, Columns]:
        """A reader that gives the columns `dictionaries` as codes and labels."""
        known = self._kept.get(file)
        if known and getattr(store.stat(file.path), "version", None) != file.version:
            known = None
        reader = _reader(handle, known, buffer_size=buffer_size)
        if not known and reader.metadata.serialized_size > _WORTH_KEEPING:
            self._keep(file, reader.metadata)
        columns = self._columns_of(reader, store.url(file.path))
        if leaves := [columns.flat[name] for name in dictionaries if name in columns.flat]:
            reader = _reader(handle, reader.metadata, buffer_size=buffer_size, read_dictionary=leaves)
        return reader, columns

    def _keep(self, file: File, metadata: pq.FileMetaData) -> None:
        with self._lock:
            self._kept[file] = metadata
            while len(self._kept) > 2 and sum(kept.serialized_size for kept in self._kept.values()) > _MOST_BYTES:
                del self._kept[next(iter(self._kept))]

    def _columns_of(self, reader: pq.ParquetReader, url: str) -> Columns:
        """Thousands of files usually have the same ones."""
        # `metadata.schema` would make a cycle, and every footer would wait for the garbage collector.
        leaves, last = pq.ParquetSchema(reader.metadata), self._last
        rest = reader.column_paths, reader.metadata.metadata
        if last is None or rest != last[1] or not leaves.equals(last[0]):
            last = self._last = leaves, rest, _columns(reader, url)
        return last[2]


def _reader(handle: Any, metadata: pq.FileMetaData | None, **options: Any) -> pq.ParquetReader:
    reader = pq.ParquetReader()  # `ParquetFile` adds a loop in Python over every column
    reader.open(
        handle,
        metadata=metadata,
        pre_buffer=False,
        coerce_int96_timestamp_unit="us",  # nanoseconds overflow silently
        page_checksum_verification=True,
        **options,
    )
    return reader


def _columns(reader: pq.ParquetReader, url: str) -> Columns:
    arrow = reader.schema_arrow
    names, kinds = arrow.names, arrow.types
    schema = dict(zip(names, map(arrow_field, kinds), strict=True))
    if len(schema) < len(names):
        repeated = {name for name in schema if names.count(name) > 1}
        raise DataError(f"{url} has several columns called {some(repeated)}. Rename them.")
    notes = arrow.metadata or {}
    index = json.loads(notes.get(b"pandas", "{}")).get("index_columns", [])
    index += json.loads(notes.get(AUXILIARY.encode(), "[]"))
    for name in names:
        if name in index or name.startswith(("__index_level_", "__null_dask_index")):
            schema[name] = schema[name]._replace(auxiliary=True)
    leaves: dict[str, list[int]] = {}
    paths = reader.column_paths
    for leaf, path in enumerate(paths):
        leaves.setdefault(path[0], []).append(leaf)
    flat = {path[0]: leaf for leaf, path in enumerate(paths) if len(path) == 1}
    return Columns(schema, leaves, flat, frozenset(n for n, k in zip(names, kinds, strict=True) if k.id in _EIGHT_BYTE))


def byte_ranges(metadata: pq.FileMetaData, groups: range, leaves: Sequence[int]) -> list[tuple[int, int]]:
    ranges = []
    for group in map(metadata.row_group, range(groups.start, min(groups.stop, metadata.num_row_groups))):
        for chunk in map(group.column, leaves):
            start = min(filter(None, (chunk.dictionary_page_offset, chunk.data_page_offset)), default=0)
            ranges.append((start, start + chunk.total_compressed_size))
    return ranges
