"""Large arrays whose memory is used again, as touching fresh pages can cost more than decoding into them."""

import threading
import weakref
from collections import deque

import numpy as np

from streamreg.block import Floats

_KEPT_FOR = 1.0  # seconds

_spare: deque[Floats] = deque()


def reusable(rows: int, columns: int) -> Floats:
    """An uninitialised matrix. Once no view of it is left, its memory serves the next call, or is freed."""
    size = rows * columns
    try:
        memory = _spare.pop()
    except IndexError:
        memory = np.empty(0)
    if len(memory) < size:
        memory = np.empty(size + size // 16)  # row groups differ a little, and untouched pages are free
    lease: Floats = np.frombuffer(memory.data, count=size)  # every view keeps this one alive
    weakref.finalize(lease, _keep, memory).atexit = False
    return lease.reshape(rows, columns)


def _keep(memory: Floats) -> None:
    _spare.append(memory)
    timer = threading.Timer(_KEPT_FOR, _spare.clear)
    timer.daemon = True
    timer.start()
