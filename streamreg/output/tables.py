"""Writing one row for each row of a source, in order."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import pyarrow as pa

from streamreg.batch import Batch, Request
from streamreg.engine.scan import plan, scan, scan_groups
from streamreg.errors import DataError
from streamreg.filesystem import Path
from streamreg.output.destination import Destination
from streamreg.output.parquet import ParquetWriter, Written, WrittenRows, common_schema
from streamreg.sources.base import Source
from streamreg.sources.beside import Beside
from streamreg.sources.lazy import DaskTable
from streamreg.sources.listing import Location
from streamreg.sources.stored import StoredSource

_LEAST_FILE_BYTES = 64 << 20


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
        store, as_parquet = destination.store, destination.format == "parquet"
        writer = ParquetWriter(store, destination.staging, table, auxiliary, compress=as_parquet)
        files = scan(plan(source, request), request, writer, least_bytes=_LEAST_FILE_BYTES)
        if not files:
            raise DataError(f"{source} has no rows, so nothing was written.")
        if stored:
            _confirm_unchanged(stored)
        schema = common_schema(files)
        if as_parquet:
            files = _of_one_schema(files, schema, writer)
            digits = max(5, len(str(len(files))))
            destination.publish({file.path: f"part-{i:0{digits}}.parquet" for i, file in enumerate(files)})
        else:
            from streamreg.output.zarr import write_group  # here, as zarr is slow to import

            group = f"{destination.staging}/group"
            write_group(store, group, files, schema, auxiliary)
            destination.publish({file.path: file.path.removeprefix(f"{group}/") for file in store.walk(group)})
    return sum(file.rows for file in files)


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
    groups = [[] if f.schema == schema else [WrittenRows(writer.store, f, schema, 0, f.rows)] for f in files]
    odd = [index for index, group in enumerate(groups) if group]
    rewritten: dict[int, list[Written]] = {}
    scan_groups(
        [groups[index] for index in odd],
        Request({}),
        replace(writer, table=_as_table),
        lambda position, result: rewritten.update({odd[position]: result}),
    )
    return [file for index, first in enumerate(files) for file in rewritten.get(index, [first])]
