"""Exact quantiles in bounded memory: each pass counts more finely in the bins that hold the wanted ranks."""

from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from streamreg.block import Floats, Ints

MOST_BINS = 1 << 16
_SIGN = np.uint64(1 << 63)
_Keys: TypeAlias = NDArray[np.uint64]


@dataclass(frozen=True)
class Histogram:
    """Counts of numbers by their leading bits, keeping as many bits as the bins allow. They add with `+`."""

    bins: _Keys  # sorted
    counts: Ints
    dropped_bits: int

    @classmethod
    def of(cls, x: Floats, within: "Histogram | None" = None) -> "Histogram":
        bits = (x + 0.0).view(np.uint64)
        keys = np.sort(np.where(bits & _SIGN, ~bits, bits | _SIGN))  # in the order of the numbers
        if within is not None:
            coarse = keys >> within.dropped_bits
            starts, stops = np.searchsorted(coarse, within.bins), np.searchsorted(coarse, within.bins, "right")
            keys = np.concatenate([keys[start:stop] for start, stop in zip(starts, stops, strict=True)])
        return _binned(keys, np.ones(len(keys), np.intp), 0)

    def __add__(self, other: "Histogram") -> "Histogram":
        dropped = max(self.dropped_bits, other.dropped_bits)
        keys: Any = np.concatenate([h.bins >> (dropped - h.dropped_bits) for h in (self, other)])
        order = np.argsort(keys, kind="stable")
        return _binned(keys[order], np.concatenate([self.counts, other.counts])[order], dropped)

    @property
    def total(self) -> int:
        return int(self.counts.sum())

    def around(self, ranks: Ints) -> tuple["Histogram", Ints]:
        """Only the bins that hold these ranks, and the ranks among the numbers in those bins."""
        ends = np.cumsum(self.counts)
        holding = np.searchsorted(ends, ranks, "right")
        kept, place = np.unique(holding, return_inverse=True)
        narrower = Histogram(self.bins[kept], self.counts[kept], self.dropped_bits)
        return narrower, ranks - ends[holding] + np.cumsum(narrower.counts)[place]

    def values(self, ranks: Ints) -> Floats:
        """The numbers of these ranks, once no bits are dropped."""
        keys = self.bins[np.searchsorted(np.cumsum(self.counts), ranks, "right")]
        return np.where(keys & _SIGN, keys ^ _SIGN, ~keys).view(np.float64)


def _binned(keys: _Keys, counts: Ints, dropped_bits: int) -> Histogram:
    """From sorted keys, of which some may repeat."""
    if not len(keys):
        return Histogram(keys, counts, dropped_bits)
    changes = keys[1:] ^ keys[:-1]
    # Neighbours stay apart while any bit in which they differ is kept.
    more = int(np.partition(changes, -MOST_BINS)[-MOST_BINS]).bit_length() if len(keys) > MOST_BINS else 0
    starts = np.concatenate([[0], 1 + np.flatnonzero(changes >> more)])
    return Histogram(keys[starts] >> more, np.add.reduceat(counts, starts), dropped_bits + more)
