"""Keeping freed memory for reuse while tasks run on a worker.

Dask starts workers with glibc told to give back at once whatever is freed. Every temporary array is then made
of fresh pages, which can double the time of a pass.
"""

import ctypes
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager

from streamreg.engine.shared import while_any_runs

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # glibc's numbers for these settings
_USUAL_MMAP_BYTES, _LARGEST_MMAP_BYTES = 128 << 10, 32 << 20


@while_any_runs
@contextmanager
def reusing_memory() -> Iterator[None]:
    trim = os.environ.get("MALLOC_TRIM_THRESHOLD_", "")
    if not trim.isdecimal() or platform.libc_ver()[0] != "glibc":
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
