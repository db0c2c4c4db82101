"""Running a scan on a dask cluster."""

import sys
import uuid
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from typing import Any

from streamreg.engine.checks import Sample, check_latecomers, check_workers
from streamreg.engine.progress import Progress
from streamreg.engine.pulse import Watched
from streamreg.engine.supervisor import Supervisor
from streamreg.engine.tasks import Merge, Work, add_task, tree
from streamreg.errors import ClusterError

_PARTITIONS_A_MESSAGE = 10_000


def active_client() -> Any:
    """The current `distributed.Client`, or None. One cannot exist unless its module was imported."""
    if "distributed" not in sys.modules:
        return None
    try:
        return sys.modules["distributed"].Client.current()
    except ValueError:
        return None


def cluster_threads(client: Any, sample: Sample | None = None) -> int:
    """How many tasks can run at once, as soon as there are workers and all are fit for the pass."""
    return sum(worker["nthreads"] for worker in check_workers(Supervisor(client), sample).values())


def map_on_cluster(client: Any, calls: Sequence[Callable[[], Any]]) -> list[Any]:
    """The result of each call. It is one task, and the first to fail, in order, raises."""
    futures: list[Any] = []

    async def in_order() -> Any:
        for future in futures:
            if await future.exception():
                await future
        return await client.gather(futures)

    with _supervised(client, futures) as supervisor:
        futures.extend(client.submit(Watched(call), key=_name("survey")) for call in calls)
        return list(supervisor.wait(in_order))


def run_on_cluster(
    client: Any,
    groups: list[list[Work]],
    graph: dict[Any, Any],
    merge: Merge,
    finished: Callable[[int, Any], None],
    progress: Progress,
) -> None:
    from distributed import as_completed

    # Only the futures in these two are held, so that each result is freed once it is merged.
    leaves: dict[Any, Work] = {}
    roots: dict[Any, int] = {}
    with _supervised(client, leaves, roots) as supervisor:
        _submit(client, groups, graph, merge, leaves, roots)
        completed = as_completed(leaves | roots, loop=client.loop)

        async def next_root() -> tuple[int, Any]:
            while True:
                future = await anext(completed)
                if future.status != "finished":
                    await future  # raises, unless the task was lost with its worker and ran again
                if future in leaves:
                    progress.advance(rows=leaves.pop(future).rows, tasks=1)
                if future in roots:
                    result = await future
                    return roots.pop(future), result

        while roots:
            finished(*supervisor.wait(next_root))


@contextmanager
def _supervised(client: Any, *futures: Collection[Any]) -> Iterator[Supervisor]:
    """However the block is left, by Ctrl-C too, the cluster stops working on the futures."""
    from distributed import KilledWorker

    supervisor = Supervisor(client)
    try:
        try:
            yield supervisor
        except BaseException:
            if client.status == "running":
                client.cancel(list(chain(*futures)))
            raise
    except ClusterError:
        raise
    except Exception as error:
        check_latecomers(supervisor)
        if isinstance(error, KilledWorker):
            raise ClusterError(
                f"one task was running on {error.allowed_failures + 1} workers when each died, the last being "
                f"{error.last_worker.name!r} ({error.last_worker.address}). Their logs say why. If they ran out of "
                "memory, give them more, or fewer threads: `streamreg plan` projects the need."
            ) from error
        raise


def _name(step: str) -> str:
    return f"streamreg-{step}-{uuid.uuid4().hex}"  # never reused, as stored data can change


def _submit(
    client: Any,
    groups: list[list[Work]],
    graph: dict[Any, Any],
    merge: Merge,
    leaves: dict[Any, Work],
    roots: dict[Any, int],
) -> None:
    """Fill `leaves` and `roots` with futures, in several messages, none large enough to stall the scheduler."""
    works = [work for group in groups for work in group]
    futures: list[Any] = []
    keys, partitions = [], 0
    name, whole = _name("fold"), bool(graph)
    for work in works:
        keys.append(add_task(graph, name, Watched(work), work.inputs))
        partitions += work.partitions
        if work is works[-1] or (partitions > _PARTITIONS_A_MESSAGE and not whole):
            futures += client.get(graph if whole else {key: graph[key] for key in keys}, keys, sync=False)
            leaves.update(zip(futures, works, strict=False))
            keys, partitions = [], 0
    for index, group in enumerate(groups):
        mine, futures = futures[: len(group)], futures[len(group) :]
        roots[tree(mine, lambda inputs: client.submit(merge, *inputs, key=_name("merge"), priority=1))] = index
