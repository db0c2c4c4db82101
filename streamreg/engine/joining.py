"""Joining the batches of tiny files. Each batch costs a fold as much as several thousand rows do."""

from collections.abc import Iterator, Sequence

import pyarrow as pa

from streamreg.batch import Batch, Request, Span, TableColumns
from streamreg.sources.base import Partition

_TINY_BYTES, _LEAST_PARTITIONS = 1 << 20, 8
_JOINED_BYTES, _MOST_BATCHES = 4 << 20, 256


def worth_joining(partitions: Sequence[Partition]) -> bool:
    return sum(not part.local and part.nbytes <= _TINY_BYTES for part in partitions) >= _LEAST_PARTITIONS


def joined(batches: Iterator[Batch], request: Request) -> Iterator[Batch]:
    """The same rows in the same order. Tiny Arrow tables are joined while their types agree."""
    held: list[tuple[pa.Table, Span]] = []
    rows = 0
    for batch in batches:
        tiny = batch.rows * request.row_bytes <= _TINY_BYTES
        table = batch.columns.table if tiny and isinstance(batch.columns, TableColumns) else None
        full = rows * request.row_bytes > _JOINED_BYTES or len(held) == _MOST_BATCHES
        if held and (full or table is None or table.schema != held[0][0].schema):
            yield _one_batch(held)
            held, rows = [], 0
        if table is None:
            yield batch
        else:
            held.append((table, Span(batch.origin, batch.start, batch.rows)))
            rows += batch.rows
    if held:
        yield _one_batch(held)


def _one_batch(held: list[tuple[pa.Table, Span]]) -> Batch:
    tables, spans = zip(*held, strict=True)
    table = pa.concat_tables(tables)
    for place, field in enumerate(table.schema):
        if pa.types.is_dictionary(field.type):  # each file's codes may be too narrow for the labels of all
            wider = table.column(place).cast(pa.dictionary(pa.int32(), field.type.value_type))
            table = table.set_column(place, field.name, wider)
    origin = spans[0].origin + (f" and {len(spans) - 1} more files" if len(spans) > 1 else "")
    return Batch(TableColumns(table.combine_chunks()), sum(span.rows for span in spans), origin, spans[0].start, spans)
