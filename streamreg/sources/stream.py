"""Batches that arrive one after another, and can be read only once."""

from collections.abc import Iterator
from itertools import chain
from typing import Any

import pyarrow as pa

from streamreg.batch import Batch, Request, Schema
from streamreg.errors import DataError
from streamreg.sources.base import PARTITION_BYTES, Mapper, Partition, Source
from streamreg.sources.memory import is_frame


def items_of(X: Any) -> Any:
    """An iterator over the batches of X if it is a stream of them, else None."""
    if isinstance(X, Iterator | pa.RecordBatchReader):
        return iter(X)
    if isinstance(X, list) and X and is_frame(X[0]):
        return iter(X)
    if hasattr(X, "collect_batches"):  # a polars LazyFrame
        return iter(X.collect_batches())
    if hasattr(X, "scanner"):  # an Arrow dataset
        return iter(X.to_batches())
    return None


class Stream(Source, Partition):
    """It is its own only partition."""

    local = in_memory = True
    rows = None
    nbytes = PARTITION_BYTES

    def __init__(self, first: Source, rest: Iterator[Source]) -> None:
        self.named, self._schema = first.named, first.schema()
        self._sources: Iterator[Source] | None = chain([first], rest)

    def schema(self) -> Schema:
        return self._schema

    def partitions(self, request: Request, mapper: Mapper) -> list[Partition]:
        return [self]

    def batches(self, request: Request) -> Iterator[Batch]:
        if self._sources is None:
            raise DataError("an iterator can be read only once, and this needs several passes. Pass files or a frame.")
        sources, self._sources, start = self._sources, None, 0
        for number, source in enumerate(sources):
            if not source.in_memory:
                raise DataError(f"batch {number} of X is not in memory. To fit several files, pass a list of paths.")
            for part in source.partitions(request, lambda function, items, remote: [*map(function, items)]):
                for batch in part.batches(request):
                    yield Batch(batch.columns, batch.rows, f"batch {number} of X", start)
                    start += batch.rows
