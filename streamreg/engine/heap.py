"""Keeping freed memory for reuse while tasks run. Temporary arrays of fresh pages can double the time of a pass.

glibc keeps up to twice the largest block that it has seen freed. Dask starts workers with that turned off.
"""

import ctypes
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from streamreg.engine.shared import while_any_runs

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # glibc's numbers for these settings
_USUAL_MMAP_BYTES, _LARGEST_MMAP_BYTES = 128 << 10, 32 << 20


@while_any_runs
@contextmanager
def reusing_memory() -> Iterator[None]:
    trim = os.environ.get("MALLOC_TRIM_THRESHOLD_", "")
    if not trim.isdecimal() or platform.libc_ver()[0] != "glibc":
        np.empty(_LARGEST_MMAP_BYTES - (1 << 20), np.uint8)  # freed at once, and never touched
        yield
        return
    libc = ctypes.CDLL(None)
    # These are the values that glibc works its way up to when it is left alone.
    libc.mallopt(_MMAP_THRESHOLD, _LARGEST_MMAP_BYTES)
    libc.mallopt(_TRIM_THRESHOLD, 2 * _LARGEST_MMAP_BYTES)
    try:
        yield
    finally:
        libc.mallopt(_MMAP_THRESHOLD, int(os.environ.get("MALLOC_MMAP_THRESHOLD_", _USUAL_MMAP_BYTES)))
        libc.mallopt(_TRIM_THRESHOLD, int(trim))
