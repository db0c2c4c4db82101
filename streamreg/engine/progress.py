"""A progress bar for people, and silence for logs."""

import sys
import threading
import time
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import dask

_DELAY = 1.0  # seconds before a bar appears
_SERIES_DELAY = 0.2  # the same for a later pass of a fit that has lasted that long already
_SERIES_GAP = 0.5  # passes that follow one another so closely are taken for one fit

# Told the share of the current pass that is done. A detached fit puts it in its status.
listener: ContextVar[Callable[[float], None]] = ContextVar("listener", default=lambda share: None)
_series: ContextVar[tuple[float, float]] = ContextVar("series", default=(0.0, float("-inf")))  # start and end


def _wanted() -> bool:
    in_notebook = type(sys.stderr).__module__.startswith("ipykernel")
    return bool(dask.config.get("streamreg.progress", in_notebook or (sys.stderr and sys.stderr.isatty())))


class Progress:
    """Counts rows where their total is known, and tasks otherwise."""

    def __init__(self, rows: int | None, tasks: int) -> None:
        self._total, self._by_rows = rows or tasks, bool(rows)
        self._done = self._rows = 0
        now, (started, ended) = time.monotonic(), _series.get()
        self._series_started = started if now - ended < _SERIES_GAP else now
        self._due = max(now + _SERIES_DELAY, self._series_started + _DELAY)
        self._lock = threading.Lock()
        self._bar: Any = None
        self._listener = listener.get()

    def advance(self, rows: int = 0, tasks: int = 0) -> None:
        with self._lock:
            step = rows if self._by_rows else tasks
            self._done, self._rows = self._done + step, self._rows + rows
            self._listener(self._done / self._total)
            if time.monotonic() > self._due:
                self._bar, self._due = self._open() if _wanted() else None, float("inf")
            elif self._bar is not None:
                if not self._by_rows and self._rows:
                    self._bar.set_postfix_str(f"{self._rows:,} rows", refresh=False)
                self._bar.update(step)

    def _open(self) -> Any:
        from tqdm import tqdm  # its text works in notebooks too, where its widget needs another package

        unit = " rows" if self._by_rows else " tasks"
        return tqdm(
            total=self._total,
            initial=self._done,
            unit=unit,
            unit_scale=self._by_rows,
            leave=False,
            smoothing=0.1,
            dynamic_ncols=True,
        )

    def close(self) -> None:
        with self._lock:
            if self._bar is not None:
                self._bar.close()
            self._bar, self._due = None, float("inf")
        _series.set((self._series_started, time.monotonic()))
