"""Parquet files."""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from streamreg.batch import LABEL_KINDS, Batch, Request, Schema
from streamreg.errors import DataError, missing_values, some
from streamreg.filesystem import File
from streamreg.sources.base import BATCH_BYTES, PARTITION_BYTES, Partition
from streamreg.sources.conventions import AUXILIARY
from streamreg.sources.filetable import FileTable, FileUnit
from streamreg.sources.filters import Bounds, comparable
from streamreg.sources.listing import Paths
from streamreg.sources.spare import reusable
from streamreg.sources.stored import Survey
from streamreg.values import arrow_field, unwrapped_int96

# Up to this size a row group is decoded whole, a few columns at a time, which stays in cache and is
# nearly twice as fast as decoding all columns in step.
_WHOLE_GROUP_BYTES = 144 << 20
_MANY_COLUMNS = 100
_SMALL_FILE_BYTES = 1 << 20
_COLUMNS_AT_ONCE_BYTES = 512 << 10


def read_parquet(path: Paths, filters: Any = None, storage_options: dict[str, Any] | None = None) -> "ParquetTable":
    """Name a parquet table: a file, folder, glob or URL, or a list of them. Nothing is read yet.

    `filters` is a list of `(column, operator, value)` that must all hold, or a list of such lists of which
    one must. `storage_options` go to fsspec, and are never saved.
    """
    return ParquetTable(path, storage_options, filters)


@lru_cache(maxsize=16)
def _fields(serialised: bytes) -> Schema:
    """Thousands of files usually share one schema."""
    arrow = pa.ipc.read_schema(pa.py_buffer(serialised))
    return {name: arrow_field(kind) for name, kind in zip(arrow.names, arrow.types, strict=True)}


def _byte_ranges(metadata: pq.FileMetaData, groups: range, names: set[str]) -> list[tuple[int, int]]:
    paths = (metadata.schema.column(i).path for i in range(metadata.num_columns))
    leaves = [i for i, path in enumerate(paths) if path in names or path.rsplit(".", 2)[0] in names]
    ranges = []
    for group in map(metadata.row_group, range(groups.start, min(groups.stop, metadata.num_row_groups))):
        for chunk in map(group.column, leaves):
            start = min(filter(None, (chunk.dictionary_page_offset, chunk.data_page_offset)), default=0)
            ranges.append((start, start + chunk.total_compressed_size))
    return ranges


class _Unit(FileUnit):
    __slots__ = ()

    @contextmanager
    def opened(
        self, dictionaries: Sequence[str] = (), streaming: bool = False, coming: tuple[range, Request] | None = None
    ) -> Iterator[pq.ParquetFile]:
        """`coming` says which row groups will be read, and for what."""
        options = {
            "pre_buffer": False,
            "buffer_size": 0 if self.file.size < _SMALL_FILE_BYTES else 64 << 10,  # pages pass through the cache
            "coerce_int96_timestamp_unit": "us",  # nanoseconds overflow silently
            "page_checksum_verification": True,
        }
        try:
            with self.reading.store.open(self.file) as handle:
                file = pq.ParquetFile(handle, **options)
                if dictionaries and (stored := [n for n in dictionaries if n in file.schema_arrow.names]):
                    file = pq.ParquetFile(handle, metadata=file.metadata, read_dictionary=stored, **options)
                if coming and self.reading.store.remote:
                    names = self.wanted(set(file.schema_arrow.names), coming[1])
                    ranges = _byte_ranges(file.metadata, coming[0], set(names))
                    handle.will_stream(ranges, len(names)) if streaming else handle.will_read(ranges)
                yield file
        except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
            if isinstance(error, MemoryError):
                raise
            raise DataError(
                f"cannot read {self.url} as parquet: it is truncated, corrupt, or being written or replaced "
                f"({str(error).strip()}). Repair or remove it, or try again when its writer is done."
            ) from error

    def batch(self, columns: dict[str, Any], rows: int, start: int, request: Request) -> Batch:
        times = (name for name, field in request.fields.items() if field.kind == "time" and name in columns)
        return super().batch(columns | {name: unwrapped_int96(columns[name]) for name in times}, rows, start, request)

    def stored_schema(self, file: pq.ParquetFile) -> Schema:
        arrow = file.schema_arrow
        schema = dict(_fields(arrow.remove_metadata().serialize().to_pybytes()))
        if len(schema) < len(arrow):
            repeated = {name for name in schema if arrow.names.count(name) > 1}
            raise DataError(f"{self.url} has several columns called {some(repeated)}. Rename them.")
        notes = arrow.metadata or {}
        index = json.loads(notes.get(b"pandas", "{}")).get("index_columns", [])
        index += json.loads(notes.get(AUXILIARY.encode(), "[]"))
        for name in schema:
            if name in index or name.startswith(("__index_level_", "__null_dask_index")):
                schema[name] = schema[name]._replace(auxiliary=True)
        return schema

    def survey(self, request: Request, earlier: str | None) -> Survey:
        with self.opened() as file:
            stored, metadata, paths = self.stored_schema(file), file.metadata, file.reader.column_paths
        parts: list[Any] = []
        whole = True
        if metadata.num_rows:
            self.check(stored, request)
            leaves = {".".join(path): i for i, path in enumerate(paths)}
            strict = {} if request.nulls_allowed else {n: leaves[n] for n in request.fields if n in leaves}
            nulls = dict.fromkeys(strict, 0)
            start = 0
            for index in range(metadata.num_row_groups):
                group = metadata.row_group(index)
                statistics = partial(self._statistics, metadata.schema, group)
                remaining = self.filter.given(lambda name: self._bounds(statistics, leaves, name))  # noqa: B023
                if remaining.clauses and group.num_rows:
                    self._extend(parts, index, start, group.num_rows, request, remaining.passes_all)
                if remaining.passes_all:
                    for name, leaf in strict.items():
                        nulls[name] += getattr(statistics(leaf), "null_count", 0) or 0
                whole &= remaining.passes_all
                start += group.num_rows
            for name, count in nulls.items():
                if count:
                    raise missing_values(name, count, self.url)
        return Survey(parts, self.file.version, "" if whole else str(self.filter), earlier == self.file.version)

    def _extend(self, parts: list["_Groups"], index: int, start: int, rows: int, request: Request, whole: bool) -> None:
        nbytes = rows * request.row_bytes
        if not parts or parts[-1].stop != index or parts[-1].nbytes + nbytes > PARTITION_BYTES // 4:
            parts.append(_Groups(self, index, index, start, 0, 0))
        last = parts[-1]
        last.stop, last.nbytes = index + 1, last.nbytes + nbytes
        last.rows = last.rows + rows if whole and last.rows is not None else None

    def _statistics(self, schema: pq.ParquetSchema, group: pq.RowGroupMetaData, leaf: int) -> Any:
        chunk = group.column(leaf)
        if chunk.physical_type != schema.column(leaf).physical_type:  # Arrow would abort the process
            raise DataError(
                f"{self.url} is corrupt: its footer gives column {chunk.path_in_schema!r} two types. Repair it."
            )
        return chunk.statistics

    def _bounds(self, of_leaf: Callable[[int], Any], leaves: dict[str, int], name: str) -> Bounds | None:
        statistics = of_leaf(leaves[name]) if name in leaves else None
        if statistics is None or not statistics.has_min_max:
            return None
        try:
            low, high = (comparable(end, self.reading.filtered[name].kind) for end in (statistics.min, statistics.max))
        except (TypeError, ValueError):  # a type whose bounds Arrow does not decode
            return None
        if statistics.physical_type == "FLOAT":  # rows are compared in float32, to which a filter's value rounds
            low, high = low - abs(low) * 2**-23, high + abs(high) * 2**-23
        may_hide_nan = statistics.physical_type in ("FLOAT", "DOUBLE")
        return Bounds(low, high, statistics.null_count == 0 and not may_hide_nan) if low <= high else None


@dataclass(repr=False, slots=True)
class _Groups(Partition):
    """Consecutive row groups of one file."""

    unit: _Unit
    first: int
    stop: int
    start: int
    rows: int | None
    nbytes: int

    @property
    def remote(self) -> bool:  # type: ignore[override]
        return self.unit.reading.store.remote

    def batches(self, request: Request) -> Iterator[Batch]:
        streaming = self.nbytes > _WHOLE_GROUP_BYTES
        text = [name for name in request.labels if request.fields[name].kind in LABEL_KINDS]
        start, groups = self.start, range(self.first, self.stop)
        with self.unit.opened(text, streaming, (groups, request)) as file:
            names = self.unit.wanted({path[0] for path in file.reader.column_paths}, request)
            expected = sum(file.metadata.row_group(i).num_rows for i in groups if i < file.num_row_groups)
            if streaming:
                batches = file.iter_batches(
                    max(1024, 2 * BATCH_BYTES // request.row_bytes), groups, names, use_threads=False
                )
                pieces = (({name: batch[name] for name in names}, len(batch)) for batch in batches)
            else:
                pieces = (piece for piece in [(self._decode(file, names, expected), expected)])
            for columns, rows in pieces:
                if any(len(column) != rows for column in columns.values()):
                    raise OSError("its columns differ in length")
                yield self.unit.batch(columns, rows, start, request)
                start += rows
            if start - self.start != (expected if self.rows is None else self.rows):
                raise OSError(f"{start - self.start:,} rows were read, which is not what its footer said")

    def _decode(self, file: pq.ParquetFile, names: list[str], rows: int) -> dict[str, Any]:
        step = max(1, _COLUMNS_AT_ONCE_BYTES // (8 * rows + 1))
        columns: dict[str, Any] = {}
        # Arrow's pool wastes half as much again on hundreds of long columns, so those move to one allocation.
        crowded = step == 1 and len(names) >= _MANY_COLUMNS and self.nbytes > _WHOLE_GROUP_BYTES // 2
        homes = iter(reusable(len(names), rows) if crowded else ())
        for i in range(0, len(names), step):
            table = file.read_row_groups(range(self.first, self.stop), names[i : i + step], use_threads=False)
            decoded = [_moved(column, next(homes)) for column in table.columns] if crowded else table.columns
            columns.update(zip(table.column_names, decoded, strict=True))
        return {name: columns[name] for name in names}


def _moved(column: pa.ChunkedArray, home: Any) -> Any:
    if column.type != pa.float64() or column.null_count or len(column) != len(home):
        return column
    home[:] = column.to_numpy()
    return pa.array(home)


class ParquetTable(FileTable):
    format = "parquet"
    suffixes = (
        ".parquet",
        ".parq",
        ".pq",
        ".pqt",
        *(f".parquet.{c}" for c in ("gz", "gzip", "snappy", "zst", "zstd")),
    )
    unit_type = _Unit

    @classmethod
    def matches(cls, file: File) -> bool:
        """Hive and Athena write parquet files with no suffix."""
        name = file.path.rpartition("/")[2]
        return super().matches(file) or ("." not in name and file.size > 0 and any(map(str.isdigit, name)))

    def file_schema(self, unit: _Unit) -> Schema:
        with unit.opened() as file:
            schema, metadata = unit.stored_schema(file), file.metadata
        if ragged := [name for name, field in schema.items() if field.width == 0]:
            # A list is a run of columns if the footer's count of values is a multiple of the rows.
            group = metadata.row_group(0) if metadata.num_rows else None
            chunks = [group.column(i) for i in range(group.num_columns)] if group else []
            counts = {chunk.path_in_schema.rsplit(".", 2)[0]: chunk.num_values for chunk in chunks}
            for name in ragged:
                width, rest = divmod(counts.get(name, 0), group.num_rows if group else 1)
                schema[name] = schema[name]._replace(width=width, kind="other" if rest or not width else "number")
        return schema


SOURCE = ParquetTable
