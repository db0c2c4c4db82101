"""The one scan that serves every pass: pack partitions into tasks, fold each, merge in a tree."""

import operator
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from typing import Any

from streamreg.batch import Request
from streamreg.engine.checks import Sample
from streamreg.engine.cluster import active_client, cluster_threads, map_on_cluster, run_on_cluster
from streamreg.engine.progress import Progress
from streamreg.engine.pulse import beat
from streamreg.engine.tasks import Fold, Merge, R, Work, cost, pack, shared_graph, task_bytes
from streamreg.engine.threads import run_on_threads, thread_count
from streamreg.filesystem import REQUESTS_AT_ONCE
from streamreg.sources.base import Partition, Source
from streamreg.sources.stored import StoredSource

_MOST_ITEMS_A_TASK = 1000
_FEW_ITEMS = 8  # take less time here than a message to the workers and back
_SURVEY_THREADS = 2  # half of the work on a local footer holds the GIL


def plan(source: Source, request: Request) -> list[Partition]:
    """A source's partitions. Footers and other metadata are read where the data is."""
    require_reach(source)
    return source.partitions(request, map_items)


def require_reach(source: Source) -> None:
    """On a cluster, refuse workers that cannot see the source's files."""
    if isinstance(source, StoredSource) and (client := active_client()):
        files = (file for file in source.listing.named or source.listing.visible() if file.size)
        if file := next(files, None):
            cluster_threads(client, Sample(source.location.store, file.path))


def scan(
    partitions: Sequence[Partition],
    request: Request,
    fold: Fold[R],
    merge: Callable[[R, R], R] = operator.add,
    least_bytes: int = 0,
) -> R:
    """Fold all the rows into one result. `merge` gets earlier rows on its left.

    `fold` must be picklable and pure, since a task can run twice. `least_bytes` is the smallest task worth
    a result of its own.
    """
    if not partitions:
        return fold(iter(()))
    results: dict[int, R] = {}
    scan_groups([partitions], request, fold, results.__setitem__, merge, least_bytes)
    return results[0]


def scan_groups(
    groups: Sequence[Sequence[Partition]],
    request: Request,
    fold: Fold[R],
    finished: Callable[[int, R], None],
    merge: Callable[[R, R], R] = operator.add,
    least_bytes: int = 0,
) -> None:
    """Fold each non-empty group of partitions apart, calling `finished(index, result)` here as each ends."""
    partitions = [partition for group in groups for partition in group]
    if not partitions:
        return
    client = None if partitions[0].local else active_client()
    size = task_bytes(sum(map(cost, partitions)), cluster_threads(client) if client else thread_count(), least_bytes)
    works = [[Work(parts, request, fold) for parts in pack(group, size, least_bytes)] for group in groups]
    counted = all(partition.rows is not None for partition in partitions)
    tasks = [work for group in works for work in group]
    run = partial(run_on_cluster, client) if client else run_on_threads
    with closing(Progress(sum(work.rows for work in tasks) if counted else None, len(tasks))) as progress:
        run(works, shared_graph(partitions), Merge(merge), finished, progress)


def map_items(function: Callable[[Any], R], items: Sequence[Any], remote: bool) -> list[R]:
    """Call a function that reads a little metadata on each item, on the workers if there are many."""
    if len(items) <= _FEW_ITEMS or not (client := active_client()):
        return _map_here(function, items, remote)
    size = min(_MOST_ITEMS_A_TASK, -(-len(items) // cluster_threads(client)))
    calls = [partial(_map_here, function, some, remote) for some in _slices(items, size)]
    return [result for results in map_on_cluster(client, calls) for result in results]


def _slices(items: Sequence[Any], size: int) -> list[Sequence[Any]]:
    return [items[start : start + size] for start in range(0, len(items), size)]


def _map_here(function: Callable[[Any], R], items: Sequence[Any], remote: bool) -> list[R]:
    results, pool = [], ThreadPoolExecutor(REQUESTS_AT_ONCE if remote else min(_SURVEY_THREADS, thread_count()))
    try:
        for some in _slices(items, _MOST_ITEMS_A_TASK):  # or a future for every file would be held
            for result in (pool.map if len(some) > 1 else map)(function, some):
                results.append(result)
                beat()
        return results
    finally:
        pool.shutdown(cancel_futures=True)
