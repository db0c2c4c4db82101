"""On a worker: a task shows that it is still moving, and stops once nobody wants it."""

import sys
import time
import uuid
from collections.abc import Callable
from concurrent.futures import CancelledError
from typing import Any

import streamreg
from streamreg.errors import ClusterError

METRIC = "streamreg-stall"

_last_beats: dict[Any, float] = {}  # by task key


class Watched:
    """A task whose beats reach the client with its worker's heartbeats."""

    def __init__(self, call: Callable[..., Any]) -> None:
        self._call, self._version = call, streamreg.__version__

    def __repr__(self) -> str:
        return "<streamreg task>"  # workers log failed tasks, and the call may hold credentials

    def __dask_tokenize__(self) -> str:
        return uuid.uuid4().hex

    def __call__(self, *inputs: Any) -> Any:
        from distributed import get_worker

        worker = get_worker()
        if problem := version_problem(streamreg.__version__, self._version):  # it joined after the check
            raise ClusterError(f"worker {worker.name!r} ({worker.address}) {problem}")
        worker.metrics.setdefault(METRIC, _longest_stall)
        key = worker.get_current_task()
        _last_beats[key] = time.monotonic()
        try:
            return self._call(*inputs)
        finally:
            del _last_beats[key]


def version_problem(found: str, wanted: str) -> str | None:
    """Tasks are pickles of internal classes, so only equal versions are compatible."""
    if found == wanted:
        return None
    return f"has streamreg {found}, and the client has {wanted}. Install the same version on both."


def beat(rows: int = 0) -> None:
    """Called after each batch. Off a worker it does nothing."""
    if "distributed" not in sys.modules:
        return
    try:
        worker = sys.modules["distributed"].get_worker()
        key = worker.get_current_task()
    except (ValueError, KeyError):
        return
    if key in _last_beats:
        _last_beats[key] = time.monotonic()
    task = worker.state.tasks.get(key)
    if task is None or task.state == "cancelled":
        raise CancelledError


def _longest_stall(worker: Any) -> tuple[float, str]:
    """The seconds since the stillest task last moved, and its key."""
    now = time.monotonic()
    return max(((now - then, str(key)) for key, then in _last_beats.copy().items()), default=(0.0, ""))
