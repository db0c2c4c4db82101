"""Reading partitions while earlier rows are being folded."""

from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor

from streamreg.batch import Batch, Request
from streamreg.sources.base import Partition

_MOST_PARTITIONS = 16
_MOST_BYTES = 32 << 20


def read_ahead(partitions: Sequence[Partition], request: Request) -> Iterator[Batch]:
    """The batches in order. The next one, and the first of each of the next few partitions, are under way."""
    waiting = deque(partitions)
    started: deque[tuple[Iterator[Batch], Future[Batch | None], int]] = deque()
    pool = ThreadPoolExecutor(_MOST_PARTITIONS + 1)
    try:
        while waiting or started:
            while waiting and _has_room([nbytes for _, _, nbytes in started], waiting[0].nbytes):
                partition = waiting.popleft()
                batches = partition.batches(request)
                started.append((batches, pool.submit(next, batches, None), partition.nbytes))
            batches, coming, _ = started.popleft()
            while (batch := coming.result()) is not None:
                coming = pool.submit(next, batches, None)
                yield batch
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def _has_room(started: list[int], nbytes: int) -> bool:
    return len(started) < 2 or (len(started) <= _MOST_PARTITIONS and sum(started[1:]) + nbytes <= _MOST_BYTES)
