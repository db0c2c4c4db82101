"""Writing one row for each row of a source, in order."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypeAlias

import pyarrow as pa

from streamreg.batch import Batch, Request
from streamreg.engine.scan import plan, scan, scan_groups
from streamreg.errors import DataError
from streamreg.filesystem import Path
from streamreg.output.columns import Outline
from streamreg.output.destination import Destination
from streamreg.output.parquet import ParquetWriter, Written, WrittenRows, common_schema
from streamreg.sources.base import GraphPartition, Partition, Source
from streamreg.sources.beside import Beside
from streamreg.sources.dask_table import DaskTable
from streamreg.sources.listing import Location
from streamreg.sources.stored import StoredSource

_LEAST_FILE_BYTES = 64 << 20

_Staged: TypeAlias = tuple[dict[str, str], int]  # the name that each staged file will have, and the rows


def write_table(
    source: Source,
    request: Request,
    table: Callable[[Batch], pa.Table],
    auxiliary: list[str],
    path: Path,
    overwrite: bool,
    storage_options: dict[str, Any] | None,
) -> int:
    """Write `table` of each batch, and return the number of rows."""
    source_itself = source.inner if isinstance(source, Beside) else source
    stored = source_itself if isinstance(source_itself, StoredSource) else None
    inputs = stored.location if stored else _dask_files(source_itself)
    with Destination(path, storage_options, overwrite, inputs, stored.listing if stored else None) as destination:
        as_parquet, partitions = destination.format == "parquet", plan(source, request)
        writer = ParquetWriter(destination.store, destination.staging, table, auxiliary, compress=as_parquet)
        files, rows = (_as_parquet if as_parquet else _as_zarr)(partitions, request, writer)
        if not rows:
            raise DataError(f"{source} has no rows, so nothing was written.")
        if stored:
            _confirm_unchanged(stored)
        destination.publish(files)
    return rows


def _as_parquet(partitions: list[Partition], request: Request, writer: ParquetWriter) -> _Staged:
    files = scan(partitions, request, writer, least_bytes=_LEAST_FILE_BYTES)
    files = _of_one_schema(files, common_schema(files), writer) if files else []
    digits = max(5, len(str(len(files))))
    return {f.path: f"part-{i:0{digits}}.parquet" for i, f in enumerate(files)}, sum(f.rows for f in files)


def _as_zarr(partitions: list[Partition], request: Request, writer: ParquetWriter) -> _Staged:
    """Directly if the rows are counted and the first of them show every type, and else by way of parquet."""
    from streamreg.output.zarr import write_group  # here, as zarr is slow to import

    def group(
        name: str, parts: Sequence[Partition], table: Callable[[Batch], pa.Table], outline: Outline
    ) -> _Staged | None:
        path = f"{writer.folder}/{name}"
        if not write_group(writer.store, path, parts, request, table, outline, list(writer.auxiliary)):
            return None
        files = {file.path: file.path.removeprefix(f"{path}/") for file in writer.store.walk(path)}
        return files, sum(part.rows or 0 for part in parts)

    if partitions and all(part.rows and not isinstance(part, GraphPartition) for part in partitions):
        outline = scan(partitions[:1], request, partial(_first_outline, writer.table))
        if written := group("direct", partitions, writer.table, outline):
            return written
    if not (staged := scan(partitions, request, writer, least_bytes=_LEAST_FILE_BYTES)):
        return {}, 0
    outline = Outline(common_schema(staged), frozenset().union(*(file.with_nulls for file in staged)))
    if written := group("staged", [WrittenRows(writer.store, f, outline.schema) for f in staged], _as_table, outline):
        return written
    raise OSError(f"the files staged in {writer.store.url(writer.folder)} changed before they were read. Try again.")


def _first_outline(table: Callable[[Batch], pa.Table], batches: Iterator[Batch]) -> Outline:
    return Outline.of(table(next(batches)))


def _dask_files(source: Source) -> Location | None:
    """The local parquet that a dask frame reads, as far as its expression tells."""
    if not (isinstance(source, DaskTable) and source.named):
        return None
    steps = [step for step in source.data.expr.walk() if "ReadParquet" in type(step).__name__]
    given = [step.operand("path") for step in steps]
    paths = [str(path) for some in given for path in (some if isinstance(some, list | tuple) else [some])]
    local = [path for path in paths if "://" not in path]
    return Location(local) if local else None


def _confirm_unchanged(source: StoredSource) -> None:
    now = source.location.read()
    before = source.listing.named + source.listing.visible()
    for file in sorted(set(before) - {*now.named, *now.found}):
        raise DataError(
            f"{source.location.store.name(file)} changed during the pass. Nothing was written: try again when its "
            "writer is done."
        )


def _as_table(batch: Batch) -> pa.Table:
    return pa.table(dict(batch.columns))


def _of_one_schema(files: list[Written], schema: pa.Schema, writer: ParquetWriter) -> list[Written]:
    """The files, with those rewritten whose types are not the common ones."""
    groups = [[] if f.schema == schema else [WrittenRows(writer.store, f, schema)] for f in files]
    odd = [index for index, group in enumerate(groups) if group]
    rewritten: dict[int, list[Written]] = {}
    scan_groups(
        [groups[index] for index in odd],
        Request({}),
        replace(writer, table=_as_table),
        lambda position, result: rewritten.update({odd[position]: result}),
    )
    return [file for index, first in enumerate(files) for file in rewritten.get(index, [first])]
