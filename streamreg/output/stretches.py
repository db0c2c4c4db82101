"""Partitions cut again, so that each task has whole chunks to write."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise

from streamreg.batch import Batch, Request
from streamreg.engine.tasks import cost, pack, task_bytes
from streamreg.engine.threads import thread_count
from streamreg.sources.base import Partition


@dataclass(repr=False)
class Stretch(Partition):
    """Some consecutive rows of a table. Its batches count their `start` from the table's first row."""

    parts: Sequence[Partition]
    first: int  # the row at which `parts` begin
    start: int
    rows: int

    def __post_init__(self) -> None:
        self.nbytes = sum(part.nbytes for part in self.parts)
        self.local, self.remote = self.parts[0].local, self.parts[0].remote

    def batches(self, request: Request) -> Iterator[Batch]:
        at, stop = self.first, self.start + self.rows
        for batch in (batch for part in self.parts for batch in part.batches(request)):
            low, high = max(self.start, at), min(stop, at + batch.rows)
            if low < high:
                piece = batch.sliced(slice(low - at, high - at))
                piece.start = low
                yield piece
            at += batch.rows
            batch.release()
            if at >= stop:
                return


def stretches(partitions: Sequence[Partition], height: int, least_bytes: int) -> list[Stretch]:
    """Each begins at a multiple of `height`, and so reads a little into the partitions of the next."""
    starts = [0, *accumulate(part.rows or 0 for part in partitions)]
    size = task_bytes(sum(map(cost, partitions)), thread_count(), least_bytes)
    cuts = [0, *accumulate(map(len, pack(partitions, size)))]
    edges = sorted({min(starts[-1], -(-starts[cut] // height) * height) for cut in cuts})
    found = []
    for start, stop in pairwise(edges):
        first, last = bisect_right(starts, start) - 1, bisect_right(starts, stop - 1)
        found.append(Stretch(partitions[first:last], starts[first], start, stop - start))
    return found
