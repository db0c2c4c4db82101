"""Scans as dask collections, which run only when the user computes them."""

import operator
import uuid
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from streamreg.batch import Request
from streamreg.engine.tasks import Fold, Merge, R, Work, add_task, cost, pack, shared_graph, task_bytes, tree
from streamreg.engine.threads import thread_count
from streamreg.sources.base import PARTITION_BYTES, Partition


def _packs(partitions: Sequence[Partition]) -> list[list[Partition]]:
    size = task_bytes(sum(map(cost, partitions)), thread_count())
    return pack(partitions, min(size, PARTITION_BYTES)) or [[]]


def lazy_rows(partitions: Sequence[Partition], request: Request, fold: Fold[Any], tail: tuple[int, ...]) -> Any:
    """A dask array of what `fold` gives for each row, each of shape `tail`."""
    import dask.array as da

    graph, name, sizes = shared_graph(partitions), f"streamreg-rows-{uuid.uuid4().hex}", []
    for index, parts in enumerate(_packs(partitions)):
        work = Work(parts, request, fold)
        graph[name, index, *(0 for _ in tail)] = (work, *work.inputs)
        sizes.append(np.nan if any(part.rows is None for part in parts) else work.rows)
    return da.Array(graph, name, (tuple(sizes), *((size,) for size in tail)), dtype=float)


def lazy_number(partitions: Sequence[Partition], request: Request, fold: Fold[R], finish: Callable[[R], float]) -> Any:
    """A dask array of no dimensions: `finish` of the sum of the folds."""
    import dask.array as da

    graph, name = shared_graph(partitions), f"streamreg-fold-{uuid.uuid4().hex}"
    works = [Work(parts, request, fold) for parts in _packs(partitions)]
    leaves = [add_task(graph, name, work, work.inputs) for work in works]
    root = tree(leaves, lambda inputs: add_task(graph, name, Merge(operator.add), inputs))
    graph[(f"{name}-result",)] = (np.float64, (finish, root))
    return da.Array(graph, f"{name}-result", (), dtype=float)
