"""Parquet files."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import chain
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from streamreg.batch import LABEL_KINDS, Batch, Request, Schema, Stack
from streamreg.errors import DataError, missing_values
from streamreg.filesystem import File
from streamreg.sources.base import BATCH_BYTES, PARTITION_BYTES
from streamreg.sources.filetable import FilePartition, FileTable, FileUnit
from streamreg.sources.filters import Bounds, comparable
from streamreg.sources.footers import Columns, Footers, byte_ranges
from streamreg.sources.groups import GroupReader
from streamreg.sources.listing import Paths
from streamreg.sources.stored import Survey, Unit
from streamreg.values import unwrapped_int96

# Up to this size a row group is decoded whole, a few columns at a time, which stays in cache and is
# nearly twice as fast as decoding all columns in step.
_WHOLE_GROUP_BYTES = 144 << 20
_PAGE_ROWS = 1 << 15  # Arrow holds a page of each column, so it saves nothing to stream fewer
_MANY_COLUMNS = 100
_BUFFER_BYTES, _SMALL_FILE_BYTES = 4 << 10, 1 << 20  # a page that is larger than the buffer is not copied through it
_MANY_FILES = 256


def read_parquet(path: Paths, filters: Any = None, storage_options: dict[str, Any] | None = None) -> "ParquetTable":
    """Name a parquet table: a file, folder, glob or URL, or a list of them. Nothing is read yet.

    `filters` is a list of `(column, operator, value)` that must all hold, or a list of such lists of which
    one must. `storage_options` go to fsspec, and are never saved.
    """
    return ParquetTable(path, storage_options, filters)


class ParquetUnit(FileUnit):
    __slots__ = ()

    @contextmanager
    def opened(self, dictionaries: Sequence[str] = ()) -> Iterator[tuple[pq.ParquetReader, Columns, Any]]:
        """The reader, the columns, and the file beneath."""
        store, footers = self.access.store, self.access.cache
        buffer_size = 0 if self.file.size < _SMALL_FILE_BYTES else _BUFFER_BYTES
        try:
            with store.open(self.file) as handle:
                yield *footers.open(store, self.file, handle, dictionaries, buffer_size), handle
        except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
            if isinstance(error, MemoryError):
                raise
            raise DataError(
                f"cannot read {self.url} as parquet: it is truncated, corrupt, or being written or replaced "
                f"({str(error).strip()}). Repair or remove it, or try again when its writer is done."
            ) from error

    def batch(self, table: pa.Table, rows: int, start: int, request: Request) -> Batch:
        for name in request.times:
            if (place := table.schema.get_field_index(name)) >= 0:
                table = table.set_column(place, name, unwrapped_int96(table[place]))
        return super().batch(table, rows, start, request)

    def stored_schema(self, reader: pq.ParquetReader, columns: Columns) -> Schema:
        return columns.schema

    def survey(self, request: Request, earlier: str | None) -> Survey:
        with self.opened() as (reader, columns, _):
            parts, whole = self.cut(reader, columns, request, count_nulls=not request.nulls_allowed)
        return Survey([*parts], self.file.version, "" if whole else str(self.filter), earlier == self.file.version)

    def cut(
        self, reader: pq.ParquetReader, columns: Columns, request: Request, count_nulls: bool
    ) -> tuple[list["_Groups"], bool]:
        """Check the footer. Return the partitions, and whether the filter passes every row."""
        stored, metadata = self.stored_schema(reader, columns), reader.metadata
        parts: list[_Groups] = []
        whole, start = True, 0
        if not metadata.num_rows:
            return parts, whole
        self.check(stored, request)
        nulls = {name: 0 for name in request.fields if name in columns.flat} if count_nulls else {}
        for index in range(metadata.num_row_groups):
            group = metadata.row_group(index)
            statistics = partial(self._statistics, pq.ParquetSchema(metadata), group, columns.flat)
            remaining = self.filter.given(partial(self._bounds, statistics))
            if remaining.clauses and group.num_rows:
                self._extend(parts, index, start, group.num_rows, request, remaining.passes_all)
            for name in nulls if remaining.passes_all else ():
                nulls[name] += getattr(statistics(name), "null_count", 0) or 0
            whole &= remaining.passes_all
            start += group.num_rows
        for name, count in nulls.items():
            if count:
                raise missing_values(name, count, self.url)
        return parts, whole

    def _extend(self, parts: list["_Groups"], index: int, start: int, rows: int, request: Request, whole: bool) -> None:
        nbytes = rows * request.row_bytes
        if not parts or parts[-1].stop != index or parts[-1].nbytes + nbytes > PARTITION_BYTES // 4:
            parts.append(_Groups(self, index, index, start, 0, 0))
        last = parts[-1]
        last.stop, last.nbytes = index + 1, last.nbytes + nbytes
        last.rows = last.rows + rows if whole and last.rows is not None else None

    def _statistics(self, schema: pq.ParquetSchema, group: pq.RowGroupMetaData, flat: dict[str, int], name: str) -> Any:
        if name not in flat:
            return None
        chunk = group.column(flat[name])
        if chunk.physical_type != schema.column(flat[name]).physical_type:  # Arrow would abort the process
            raise DataError(f"{self.url} is corrupt: its footer gives column {name!r} two types. Repair it.")
        return chunk.statistics

    def _bounds(self, statistics_of: Callable[[str], Any], name: str) -> Bounds | None:
        statistics = statistics_of(name)
        if statistics is None or not statistics.has_min_max:
            return None
        try:
            low, high = (comparable(end, self.access.filtered[name].kind) for end in (statistics.min, statistics.max))
        except (TypeError, ValueError):  # a type whose bounds Arrow does not decode
            return None
        if statistics.physical_type == "FLOAT":  # rows are compared in float32, to which a filter's value rounds
            low, high = low - abs(low) * 2**-23, high + abs(high) * 2**-23
        may_hide_nan = statistics.physical_type in ("FLOAT", "DOUBLE")
        return Bounds(low, high, statistics.null_count == 0 and not may_hide_nan) if low <= high else None


@dataclass(repr=False, slots=True)
class _Groups(FilePartition):
    """Consecutive row groups of one file."""

    unit: ParquetUnit
    first: int
    stop: int
    start: int
    rows: int | None
    nbytes: int

    def batches(self, request: Request) -> Iterator[Batch]:
        # Short columns are coded later, many files at a time.
        labels = request.labels if self.nbytes > _SMALL_FILE_BYTES else ()
        with self.unit.opened([name for name in labels if request.fields[name].kind in LABEL_KINDS]) as opened:
            yield from self.read(*opened, request)

    def read(self, reader: pq.ParquetReader, columns: Columns, handle: Any, request: Request) -> Iterator[Batch]:
        groups, start = range(self.first, self.stop), self.start
        leaves = {name: columns.leaves[name] for name in self.unit.wanted(columns.leaves, request)}
        expected = sum(reader.metadata.row_group(i).num_rows for i in groups if i < reader.num_row_groups)
        streaming = self.nbytes > _WHOLE_GROUP_BYTES and expected > _PAGE_ROWS
        if self.remote:
            ranges = byte_ranges(reader.metadata, groups, [*chain(*leaves.values())])
            handle.will_stream(ranges, len(leaves)) if streaming else handle.will_read(ranges)
        if streaming:
            size = max(1024, 2 * BATCH_BYTES // request.row_bytes)
            for piece in reader.iter_batches(size, groups, [*chain(*leaves.values())], use_threads=False):
                yield self.unit.batch(pa.Table.from_batches([piece]), len(piece), start, request)
                start += len(piece)
        else:
            yield self._decode(GroupReader(reader, groups, expected), columns, leaves, request)
            start += expected
        if start - self.start != (expected if self.rows is None else self.rows):
            raise OSError(f"{start - self.start:,} rows were read, which is not what its footer said")

    def _decode(self, reader: GroupReader, columns: Columns, leaves: dict[str, list[int]], request: Request) -> Batch:
        stacked = [name for name in request.stackable if name in columns.eight_byte]
        threads = request.spare_cores and not self.remote
        # Arrow's pool wastes half as much again on hundreds of long columns, so those move to one allocation.
        if len(stacked) < _MANY_COLUMNS or self.nbytes <= _WHOLE_GROUP_BYTES // 2 or not self.unit.filter.passes_all:
            return self.unit.batch(reader.table([*leaves.values()], threads), reader.rows, self.start, request)
        values = reader.stack([leaves[name] for name in stacked])
        views = dict(zip(stacked, values.T[1:], strict=True))
        others = reader.table([some for name, some in leaves.items() if name not in views], threads)
        rest = replace(request, fields={name: field for name, field in request.fields.items() if name not in views})
        batch = self.unit.batch(others, reader.rows, self.start, rest)
        return replace(batch, columns=views | dict(batch.columns), stack=Stack(tuple(stacked), values))


@dataclass(repr=False, slots=True)
class _Unsurveyed(FilePartition):
    """A small file, which is checked as it is read. If it has no rows, it yields a batch of no columns."""

    unit: ParquetUnit
    nbytes: int
    rows: None = None

    def batches(self, request: Request) -> Iterator[Batch]:
        with self.unit.opened() as (reader, columns, handle):
            parts, _ = self.unit.cut(reader, columns, request, count_nulls=False)
            for part in parts:
                yield from part.read(reader, columns, handle, request)
        if not parts:
            yield Batch({}, 0, self.unit.name)


class ParquetTable(FileTable):
    format = "parquet"
    suffixes = (
        ".parquet",
        ".parq",
        ".pq",
        ".pqt",
        *(f".parquet.{c}" for c in ("gz", "gzip", "snappy", "zst", "zstd")),
    )
    unit_type = ParquetUnit

    @cached_property
    def cache(self) -> Footers:
        return Footers()

    @classmethod
    def matches(cls, file: File) -> bool:
        """Hive and Athena write parquet files with no suffix."""
        name = file.path.rpartition("/")[2]
        return super().matches(file) or ("." not in name and file.size > 0 and any(map(str.isdigit, name)))

    def presume(self, items: Sequence[tuple[Unit, str | None]], request: Request) -> dict[int, Survey]:
        """Among many small files, reading the footers beforehand would take nearly as long as the pass."""
        new = {i: unit for i, (unit, earlier) in enumerate(items) if earlier is None and isinstance(unit, ParquetUnit)}
        if len(new) < _MANY_FILES:
            return {}
        share = min(1, len(request.fields) / len(self.schema()))
        needed = {i: int(unit.file.size * share) for i, unit in new.items()}
        if sum(needed.values()) > _SMALL_FILE_BYTES * len(new):
            return {}
        return {
            i: Survey([_Unsurveyed(unit, needed[i])], unit.file.version)
            for i, unit in new.items()
            if needed[i] <= 4 * _SMALL_FILE_BYTES and unit.filter.passes_all
        }

    def file_schema(self, unit: ParquetUnit) -> Schema:
        with unit.opened() as (reader, columns, _):
            schema, metadata = dict(unit.stored_schema(reader, columns)), reader.metadata
        for name in [name for name, field in schema.items() if field.width == 0]:
            # A list is a run of columns if the footer's count of values is a multiple of the rows.
            group = metadata.row_group(0) if metadata.num_rows else None
            width, rest = divmod(group.column(columns.leaves[name][0]).num_values, group.num_rows) if group else (0, 0)
            schema[name] = schema[name]._replace(width=width, kind="other" if rest or not width else "number")
        return schema


SOURCE = ParquetTable
