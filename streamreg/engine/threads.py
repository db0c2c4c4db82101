"""Running a scan on dask's threads."""

import threading
import uuid
from collections.abc import Callable
from concurrent.futures import CancelledError
from typing import Any

import dask
import dask.threaded
from dask.system import CPU_COUNT

from streamreg.engine.blas import one_blas_thread
from streamreg.engine.progress import Progress
from streamreg.engine.tasks import Merge, Work, add_task, tree

_WAITING_THREADS = 2  # a remote task starts by waiting for its first bytes, and others use the cores meanwhile


def thread_count() -> int:
    return int(dask.config.get("num_workers", None) or CPU_COUNT)


def run_on_threads(
    groups: list[list[Work]],
    graph: dict[Any, Any],
    merge: Merge,
    finished: Callable[[int, Any], None],
    progress: Progress,
) -> None:
    stopped = threading.Event()

    def watch(rows: int) -> None:
        if stopped.is_set():
            raise CancelledError
        progress.advance(rows=rows)

    for group in groups:
        for work in group:
            work.watch = watch
    if not graph and len(groups) == len(groups[0]) == 1:
        work = groups[0][0]
        return finished(0, work.alone() if thread_count() > 1 else work())

    name = f"streamreg-{uuid.uuid4().hex}"
    leaves = [[add_task(graph, name, work, work.inputs) for work in group] for group in groups]
    roots = {tree(keys, lambda inputs: add_task(graph, name, merge, inputs)): i for i, keys in enumerate(leaves)}
    remote = any(work.remote for group in groups for work in group)
    every_leaf = {key for keys in leaves for key in keys}

    def after(key: Any, result: Any, *_: Any) -> None:
        progress.advance(tasks=key in every_leaf)
        if key in roots:
            finished(roots[key], result)

    threads = dask.config.get("num_workers", None) or (CPU_COUNT + _WAITING_THREADS if remote else None)
    try:
        with one_blas_thread():  # or it would be lifted and set again between tasks
            dask.threaded.get(graph, list(roots), num_workers=threads, callbacks=[(None, None, None, after, None)])
    finally:
        stopped.set()
