"""Writing predictions beside key columns."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import pyarrow as pa

from streamreg.batch import Batch, Request, Schema
from streamreg.errors import DataError, some
from streamreg.filesystem import Path
from streamreg.output.columns import chosen_fields, writable
from streamreg.output.tables import write_table
from streamreg.passes.predicting import RowFunction
from streamreg.sources.base import Source


def write_predictions(
    source: Source,
    function: RowFunction,
    keys: str | Sequence[str],
    destination: Path,
    overwrite: bool,
    storage_options: dict[str, Any] | None,
) -> int:
    targets = function.coding.design.target_labels()
    names = [f"prediction_{target}" for target in targets] if function.shape else ["prediction"]
    fields, features = chosen_fields(source, keys), function.design.request()
    if taken := fields.keys() & names:
        raise DataError(f"the key {some(taken)} has the name of a column of predictions. Rename it, or leave it out.")
    # Keys may be null. Missing features are still found, in the rows.
    request = Request(fields | features.fields, features.labels - fields.keys())
    table = partial(_table, function, names, fields)
    auxiliary = [name for name, field in fields.items() if field.auxiliary]
    return write_table(source, request, table, auxiliary, destination, overwrite, storage_options)


def _table(function: RowFunction, names: list[str], keys: Schema, batch: Batch) -> pa.Table:
    features = replace(batch, columns={n: c for n, c in batch.columns.items() if n in function.design.schema})
    predictions = function.of_batch(features).reshape(batch.rows, -1)
    columns = [writable(batch.columns[name], name, field, batch.origin) for name, field in keys.items()]
    return pa.table([*columns, *predictions.T], [*keys, *names])
