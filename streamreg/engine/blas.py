"""Keeping BLAS to one thread while tasks already fill the cores."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache

from threadpoolctl import ThreadpoolController

from streamreg.engine.shared import while_any_runs


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


@while_any_runs
@contextmanager
def _process_wide_limit() -> Iterator[None]:
    """OpenBLAS has one limit for the process, which only the thread that set it may lift."""
    if all(library.num_threads == 1 for library in _blas().lib_controllers):  # as on most workers
        yield
        return
    with ThreadPoolExecutor(1) as keeper:
        limit = keeper.submit(_blas().limit, limits=1).result()
        try:
            yield
        finally:
            keeper.submit(limit.restore_original_limits).result()


@contextmanager
def one_blas_thread() -> Iterator[None]:
    with _process_wide_limit(), _blas().limit(limits=1):  # the second is for builds whose limit is per thread
        yield
