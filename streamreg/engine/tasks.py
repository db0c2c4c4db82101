"""The unit of scheduling: several partitions, folded into one small result."""

import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import reduce
from typing import Any, TypeAlias, TypeVar

from streamreg.batch import Batch, Request
from streamreg.engine.ahead import read_ahead
from streamreg.engine.blas import one_blas_thread
from streamreg.engine.heap import reusing_memory
from streamreg.engine.joining import joined, worth_joining
from streamreg.engine.pulse import beat
from streamreg.errors import DataError
from streamreg.sources.base import PARTITION_BYTES, GraphPartition, Partition

R = TypeVar("R")
Fold: TypeAlias = Callable[[Iterator[Batch]], R]

FAN_IN = 8
_LEAST_BYTES, _AMPLE_BYTES, _MOST_BYTES = 4 << 20, 64 << 20, 512 << 20
_MOST_GRAPH_BYTES = 32 << 20  # the inputs of a task on a dask collection are all in memory at once
_WIDE_ROW_BYTES = 8 * 400
_FILE_BYTES = 256 << 10  # opening a partition takes about as long as decoding this much


def cost(partition: Partition) -> int:
    return partition.nbytes + _FILE_BYTES


def task_bytes(total: int, threads: int, least: int = 0) -> int:
    """Several tasks for each thread, so that they end together, but none so small that it is all overhead."""
    each = min(8, max(1, total // (threads * max(_AMPLE_BYTES, 8 * least))))
    return max(least, _LEAST_BYTES, min(_MOST_BYTES, total // (each * threads)))


def pack(partitions: Sequence[Partition], size: int, least: int = 0) -> list[list[Partition]]:
    """Consecutive partitions in packs of about `size` bytes."""
    if partitions and isinstance(partitions[0], GraphPartition):
        size = max(least, min(size, _MOST_GRAPH_BYTES))
    total = sum(map(cost, partitions))
    packs: list[list[Partition]] = [[] for _ in range(max(1, round(total / size)))]
    before = 0
    for partition in partitions:
        packs[(2 * before + cost(partition)) * len(packs) // (2 * total)].append(partition)
        before += cost(partition)
    return [parts for parts in packs if parts]


class Work:
    """A task: it folds its partitions. Its arguments are the values of `inputs` in a dask graph."""

    def __init__(self, partitions: Sequence[Partition], request: Request, fold: Fold[Any]) -> None:
        self.partitions = len(partitions)
        self.rows = sum(partition.rows or 0 for partition in partitions)
        self.inputs = [key for p in partitions if isinstance(p, GraphPartition) for key in p.keys]
        self._parts = [(p.loader(), len(p.keys)) if isinstance(p, GraphPartition) else p for p in partitions]
        self._request, self._fold = request, fold
        self.remote = self._ahead = any(partition.remote for partition in partitions)
        self._joins = not self.inputs and worth_joining(partitions)
        self.watch: Callable[[int], None] = beat  # told of each batch's rows; it may raise

    def __repr__(self) -> str:
        return f"<streamreg task of {self.partitions} partitions>"

    def __dask_tokenize__(self) -> str:
        return uuid.uuid4().hex  # stored data can change under the same names

    def __call__(self, *inputs: Any) -> Any:
        with one_blas_thread(), reusing_memory():
            return self._folded(inputs)

    def alone(self) -> Any:
        """Run as the only task. Other cores go to BLAS and the decoder, or for many narrow rows to decoding ahead."""
        stored = [part for part in self._parts if isinstance(part, Partition) and not part.local]
        if self._request.row_bytes > _WIDE_ROW_BYTES or sum(part.nbytes for part in stored) < PARTITION_BYTES:
            if stored:
                self._request = replace(self._request, spare_cores=True)
            return self._folded(())
        self._ahead = True
        return self()

    def _folded(self, inputs: Sequence[Any]) -> Any:
        if self._joins:
            with suppress(DataError):  # it comes again below, where it can name the file
                return self._fold(joined(self._batches(iter(inputs)), self._request))
        return self._fold(self._batches(iter(inputs)))

    def _batches(self, inputs: Iterator[Any]) -> Iterator[Batch]:
        partitions = (
            p if isinstance(p, Partition) else p[0](*(next(inputs) for _ in range(p[1]))) for p in self._parts
        )
        batches: Iterator[Batch] = (batch for partition in partitions for batch in partition.batches(self._request))
        if self._ahead:
            batches = read_ahead(list(partitions), self._request)
        for batch in batches:
            yield batch
            self.watch(batch.rows)
            batch.release()  # before the next is decoded


class Merge:
    def __init__(self, merge: Callable[[Any, Any], Any]) -> None:
        self._merge = merge

    def __call__(self, *results: Any) -> Any:
        return reduce(self._merge, results)


def tree(leaves: list[Any], join: Callable[[list[Any]], Any]) -> Any:
    """Join neighbours, and then their results, until one is left."""
    while len(leaves) > 1:
        groups = (leaves[i : i + FAN_IN] for i in range(0, len(leaves), FAN_IN))
        leaves = [join(group) if len(group) > 1 else group[0] for group in groups]
    return leaves[0]


def shared_graph(partitions: Sequence[Partition]) -> dict[Any, Any]:
    """The graph that computes the inputs of these partitions, which come from one source."""
    return dict(partitions[0].graph) if partitions and isinstance(partitions[0], GraphPartition) else {}


def add_task(graph: dict[Any, Any], name: str, function: Callable[..., Any], inputs: Sequence[Any]) -> Any:
    key = (name, len(graph))
    graph[key] = (function, *inputs)
    return key
