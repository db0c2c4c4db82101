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
    held_bytes = 0
    for batch in batches:
        table = batch.columns.table if isinstance(batch.columns, TableColumns) else None
        nbytes = max(batch.rows * request.row_bytes, 0 if table is None else table.get_total_buffer_size())
        table = table if nbytes <= _TINY_BYTES else None
        full = held_bytes > _JOINED_BYTES or len(held) == _MOST_BATCHES
        if held and (full or table is None or table.schema != held[0][0].schema):
            yield from _as_one(held)
            held, held_bytes = [], 0
        if table is None:
            yield batch
        else:
            held.append((table, Span(batch.origin, batch.start, batch.rows)))
            held_bytes += nbytes
    if held:
        yield from _as_one(held)


def _as_one(held: list[tuple[pa.Table, Span]]) -> list[Batch]:
    tables, spans = zip(*held, strict=True)
    try:
        table = pa.concat_tables(tables).combine_chunks()
    except pa.ArrowInvalid:  # each file's codes are too narrow for the labels of all
        return [Batch(TableColumns(table), rows, origin, start) for table, (origin, start, rows) in held]
    origin = spans[0].origin + (f" and {len(spans) - 1} more files" if len(spans) > 1 else "")
    return [Batch(TableColumns(table), sum(span.rows for span in spans), origin, spans[0].start, spans)]
