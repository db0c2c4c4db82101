"""Writing batches as parquet files, and reading those files again."""

import json
import uuid
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from streamreg.batch import Batch, Request
from streamreg.errors import DataError
from streamreg.filesystem import File, Store
from streamreg.output.columns import Outline
from streamreg.sources.base import Partition
from streamreg.sources.conventions import AUXILIARY

_GROUP_BYTES, _GROUP_ROWS = 32 << 20, 1 << 20
_GROUPS_A_FILE = 16


class Written(NamedTuple):
    path: str
    size: int
    rows: int
    schema: pa.Schema
    with_nulls: frozenset[str]


@dataclass(frozen=True, repr=False)
class ParquetWriter:
    """A fold. Its files have random names, so a task that runs twice leaves only files that nobody lists."""

    store: Store
    folder: str
    table: Callable[[Batch], pa.Table]
    auxiliary: Sequence[str]
    compress: bool

    def __call__(self, batches: Iterator[Batch]) -> list[Written]:
        written = []
        tables = (self.table(batch) for batch in batches if batch.rows)
        for schema, alike in groupby(tables, lambda table: table.schema):
            for _, groups in groupby(enumerate(_row_groups(alike)), lambda pair: pair[0] // _GROUPS_A_FILE):
                written.append(self._write(schema, (group for _, group in groups)))
        return written

    def _write(self, schema: pa.Schema, groups: Iterator[pa.Table]) -> Written:
        path, rows, with_nulls = f"{self.folder}/{uuid.uuid4().hex}.parquet", 0, frozenset[str]()
        # Measurements neither repeat nor compress much, and trying takes most of the time.
        floats = {f.name for f in schema if pa.types.is_floating(getattr(f.type, "value_type", f.type))}
        with self.store.create(path) as file:
            with pq.ParquetWriter(
                file,
                schema.with_metadata({AUXILIARY: json.dumps(self.auxiliary)}) if self.auxiliary else schema,
                compression="snappy" if self.compress else "none",
                use_dictionary=[name for name in schema.names if name not in floats],
                write_statistics=self.compress,
                write_page_checksum=True,
            ) as writer:
                for group in groups:
                    writer.write_table(group, _GROUP_ROWS)
                    rows += len(group)
                    with_nulls |= Outline.of(group).with_nulls
            return Written(path, file.tell(), rows, schema, with_nulls)


def _row_groups(tables: Iterator[pa.Table]) -> Iterator[pa.Table]:
    """Small tables are joined and large ones cut."""
    held: list[pa.Table] = []
    nbytes = rows = 0
    for table in tables:
        pieces = max(1, table.nbytes // _GROUP_BYTES, -(-len(table) // _GROUP_ROWS))
        step = -(-len(table) // pieces)
        for piece in (table.slice(start, step) for start in range(0, len(table), step)):
            if held and rows + len(piece) > _GROUP_ROWS:
                yield pa.concat_tables(held)
                held, nbytes, rows = [], 0, 0
            held, nbytes, rows = [*held, piece], nbytes + piece.nbytes, rows + len(piece)
            if nbytes >= 0.75 * _GROUP_BYTES:
                yield pa.concat_tables(held)
                held, nbytes, rows = [], 0, 0
    if held:
        yield pa.concat_tables(held)


def common_schema(files: Sequence[Written]) -> pa.Schema:
    """The types that hold the values of all files. Other readers take the first file's for all."""
    schemas = list(dict.fromkeys(file.schema for file in files))
    return pa.schema(_common_field([schema.field(name) for schema in schemas]) for name in schemas[0].names)


def _common_field(fields: list[pa.Field]) -> pa.Field:
    kinds = list(dict.fromkeys(field.type for field in fields if field.type != pa.null()))
    if len(kinds) > 1:
        if any(map(pa.types.is_floating, kinds)):
            return fields[0].with_type(pa.float64())
        if any(map(pa.types.is_boolean, kinds)):
            fields = [field for field in fields if field.type != pa.bool_()]
        elif all(pa.types.is_timestamp(kind) or pa.types.is_date(kind) for kind in kinds):
            unit = "ns" if any(getattr(kind, "unit", "") == "ns" for kind in kinds) else "us"
            zone = "UTC" if any(getattr(kind, "tz", None) for kind in kinds) else None
            return fields[0].with_type(pa.timestamp(unit, zone))
    try:
        return pa.unify_schemas([pa.schema([field]) for field in fields], promote_options="permissive").field(0)
    except pa.ArrowException:
        raise DataError(
            f"column {fields[0].name!r} is stored as {' and as '.join(map(str, kinds))}, and no type holds both. "
            "Store it as one kind, or leave it out."
        ) from None


@dataclass(repr=False)
class WrittenRows(Partition):
    """A file that was just written, cast to `schema`."""

    store: Store
    file: Written
    schema: pa.Schema

    def __post_init__(self) -> None:
        self.rows, self.nbytes = self.file.rows, self.file.size

    def batches(self, request: Request) -> Iterator[Batch]:
        with self.store.open(File(self.file.path, self.file.size, "", 0)) as handle:
            file = pq.ParquetFile(handle, pre_buffer=self.store.remote)
            for index in range(file.num_row_groups):
                table = file.read_row_group(index, use_threads=False)
                columns = {field.name: _cast(table[field.name], field) for field in self.schema}
                yield Batch(columns, len(table), self.file.path)


def _cast(column: pa.ChunkedArray, field: pa.Field) -> pa.ChunkedArray:
    try:
        return column.cast(field.type)
    except pa.ArrowException as error:
        raise DataError(
            f"column {field.name!r} is stored as both {column.type} and {field.type}, and joining them would change "
            f"a value ({error}). Store it as one type, or leave it out."
        ) from error
