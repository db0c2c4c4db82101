"""Keeping BLAS to one thread while tasks already fill the cores."""

import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import cache

from threadpoolctl import ThreadpoolController

_lock = threading.Lock()
_holders: list[ExitStack] = []


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


def _process_wide_limit() -> ExitStack:
    """OpenBLAS has one limit for the process, which only the thread that set it may lift."""
    stack = ExitStack()
    keeper = stack.enter_context(ThreadPoolExecutor(1))
    limit = keeper.submit(_blas().limit, limits=1).result()
    stack.callback(lambda: keeper.submit(limit.restore_original_limits).result())
    return stack


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """The first task in sets the limit, and the last one out lifts it."""
    with _lock:
        _holders.append(_holders[0] if _holders else _process_wide_limit())
    try:
        with _blas().limit(limits=1):  # for builds whose limit is per thread
            yield
    finally:
        with _lock:
            held = _holders.pop()
            if not _holders:
                held.close()
