"""Whether a pass sums with the compiled kernel, which is faster than BLAS but takes 0.5 s and 100 MB to load."""

import math
from collections.abc import Sequence

import dask

from streamreg.design.design import Design
from streamreg.sources.base import Partition

_MOST_COLUMNS = 150  # beyond them, BLAS is as fast
_LEAST_PASS_BYTES = 64 << 20
_LEAST_TOTAL_BYTES = 3 << 30  # the kernel would by then have saved about half of the time that loading it takes
_MOST_BATCH_BYTES = 96 << 20  # larger row groups leave it no room in 600 MB

_summed_bytes = 0


def in_place_bytes(design: Design, partitions: Sequence[Partition]) -> float:
    """The size of the largest batch that this pass leaves in place for the kernel. Call it once for each pass.

    It is chosen here and not in each task, so that the last digits do not depend on how tasks are scheduled.
    """
    global _summed_bytes
    if design.width > _MOST_COLUMNS or design.categories or design.time_column:
        return 0
    if (chosen := dask.config.get("streamreg.compile", None)) is not None:
        return math.inf if chosen else 0
    if (nbytes := sum(partition.nbytes for partition in partitions)) < _LEAST_PASS_BYTES:
        return 0
    _summed_bytes += nbytes
    return _MOST_BATCH_BYTES if _summed_bytes >= _LEAST_TOTAL_BYTES else 0
