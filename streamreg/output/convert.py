"""Rewriting a source as parquet or zarr."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import pyarrow as pa

from streamreg.batch import Batch, Request, Schema
from streamreg.errors import DataError
from streamreg.filesystem import Path
from streamreg.output.columns import chosen_fields, writable
from streamreg.output.tables import write_table
from streamreg.sources.resolve import TARGET, open_data


def convert(
    source: Any,
    destination: Path,
    *,
    columns: str | Sequence[str] | None = None,
    y: Any = None,
    overwrite: bool = False,
    storage_options: dict[str, Any] | None = None,
) -> int:
    """Rewrite anything that `fit` reads, out of core, and return the number of rows.

    `destination` becomes a zarr group if it ends in `.zarr`, and otherwise a folder of parquet files. It
    appears only when it is whole, and replaces an earlier table only with `overwrite=True`.

    `columns` chooses and orders the columns. An array becomes the run of columns `X`, and an array given
    as `y` the column `y`. `storage_options` are the destination's; by default they are the source's.
    """
    data = open_data(source, y)
    schema = data.source.schema()
    if y is not None and (data.targets != TARGET or "y" in schema):
        raise DataError("y must be an array, beside a source that has no column 'y'. Choose columns with columns=.")
    # Zarr variables that do not run along the rows are not part of the table.
    everything = [name for name, field in schema.items() if not (field.auxiliary and field.kind == "other")]
    fields = chosen_fields(data.source, everything if columns is None else columns)
    fields |= {TARGET: schema[TARGET]} if y is not None else {}
    if not fields:
        raise DataError(f"there are no columns to write from {data.source}.")
    known = frozenset(schema) if columns is None and not data.source.in_memory else None
    auxiliary = [name for name, field in fields.items() if field.auxiliary]
    request, table = Request(fields, known=known), partial(_table, fields)
    return write_table(data.source, request, table, auxiliary, destination, overwrite, storage_options)


def _table(fields: Schema, batch: Batch) -> pa.Table:
    columns = [writable(batch.columns[name], name, field, batch.origin) for name, field in fields.items()]
    return pa.table(columns, ["y" if name == TARGET else name for name in fields])
