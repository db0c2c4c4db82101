"""Whether a pass sums with the compiled kernel, which is faster than BLAS but takes 0.5 s and 100 MB to load."""

import math
from collections.abc import Iterable

import dask

from streamreg.design.design import Design
from streamreg.sources.base import Partition

KERNEL_BYTES = 100 << 20
_MOST_COLUMNS = 100  # beyond them, BLAS is nearly as fast
_LEAST_PASS_BYTES = 64 << 20
_LEAST_TOTAL_BYTES = 3 << 30  # the kernel would by then have saved about half of the time that loading it takes
_MOST_BATCH_BYTES = 96 << 20  # larger row groups leave it no room in 600 MB

_summed_bytes = 0


def in_place_bytes(design: Design, nbytes: int) -> float:
    """The size of the largest batch that a pass over `nbytes` would now leave in place for the kernel."""
    if (chosen := dask.config.get("streamreg.compile", None)) not in (None, True, False):
        raise ValueError(f"the dask setting streamreg.compile must be True, False or unset, not {chosen!r}.")
    if design.width > _MOST_COLUMNS or design.categories or design.time_column:
        return 0
    if chosen is not None:
        return math.inf if chosen else 0
    return _MOST_BATCH_BYTES if nbytes >= max(_LEAST_PASS_BYTES, _LEAST_TOTAL_BYTES - _summed_bytes) else 0


def choose_kernel(design: Design, partitions: Iterable[Partition]) -> float:
    """`in_place_bytes` for a pass about to run. If each task chose, the last digits would follow the timing."""
    global _summed_bytes
    nbytes = sum(partition.nbytes for partition in partitions)
    chosen = in_place_bytes(design, nbytes)
    _summed_bytes += nbytes
    return chosen
