"""Running a scan on a dask cluster."""

import sys
import uuid
from collections.abc import Callable, Sequence
from typing import Any

from streamreg.engine.progress import Progress
from streamreg.engine.tasks import Merge, Work, add_task, tree

_PARTITIONS_A_MESSAGE = 10_000


def active_client() -> Any:
    """The current `distributed.Client`, or None. One cannot exist unless its module was imported."""
    if "distributed" not in sys.modules:
        return None
    try:
        return sys.modules["distributed"].Client.current()
    except ValueError:
        return None


def cluster_threads(client: Any) -> int:
    return max(1, sum(client.nthreads().values()))


def map_on_cluster(client: Any, calls: Sequence[Callable[[], Any]]) -> list[Any]:
    """The result of each call. It is one task, and the first to fail, in order, raises."""
    futures = [client.submit(call, key=f"streamreg-survey-{uuid.uuid4().hex}") for call in calls]
    try:
        return list(client.gather(futures))
    finally:
        client.cancel([future for future in futures if not future.done()])


def run_on_cluster(
    client: Any,
    groups: list[list[Work]],
    graph: dict[Any, Any],
    merge: Merge,
    finished: Callable[[int, Any], None],
    progress: Progress,
) -> None:
    from distributed import as_completed

    works = [work for group in groups for work in group]
    submitted = _submit(client, works, graph)
    # Only the futures in these two are held, so that each result is freed once it is merged.
    leaves = dict(zip(submitted, works, strict=True))
    roots = {}
    try:
        for index, group in enumerate(groups):
            mine, submitted = submitted[: len(group)], submitted[len(group) :]
            roots[tree(mine, lambda inputs: client.submit(merge, *inputs, key=_name("merge"), priority=1))] = index
        del mine
        for future in as_completed(leaves | roots):
            if future.status != "finished":
                future.result()  # raises, unless the task was lost with its worker and ran again
            if future in leaves:
                progress.advance(rows=leaves.pop(future).rows, tasks=1)
            if future in roots:
                finished(roots.pop(future), future.result())
    finally:
        if (leaves or roots) and client.status == "running":
            client.cancel([*leaves, *roots])


def _name(step: str) -> str:
    return f"streamreg-{step}-{uuid.uuid4().hex}"  # never reused, as stored data can change


def _submit(client: Any, works: list[Work], graph: dict[Any, Any]) -> list[Any]:
    """Submit in several messages, none large enough to stall the scheduler."""
    futures, keys, partitions = [], [], 0
    name, whole = _name("fold"), bool(graph)
    for work in works:
        keys.append(add_task(graph, name, work, work.inputs))
        partitions += work.partitions
        if work is works[-1] or (partitions > _PARTITIONS_A_MESSAGE and not whole):
            futures += client.get(graph if whole else {key: graph[key] for key in keys}, keys, sync=False)
            keys, partitions = [], 0
    return futures
