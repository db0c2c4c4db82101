"""A progress bar for people, and silence for logs."""

import sys
import threading
import time
from typing import Any

import dask

_DELAY = 1.0  # seconds before a bar appears


def _wanted() -> bool:
    watched = "ipykernel" in sys.modules or bool(sys.stderr and sys.stderr.isatty())
    return bool(dask.config.get("streamreg.progress", watched))


class Progress:
    """Counts rows where their total is known, and tasks otherwise."""

    def __init__(self, rows: int | None, tasks: int) -> None:
        self._total, self._by_rows = rows or tasks, bool(rows)
        self._started, self._done, self._rows = time.time(), 0, 0
        self._lock = threading.Lock()
        self._bar: Any = None
        self._waiting = True

    def advance(self, rows: int = 0, tasks: int = 0) -> None:
        with self._lock:
            step = rows if self._by_rows else tasks
            self._done, self._rows = self._done + step, self._rows + rows
            if self._waiting and time.time() > self._started + _DELAY:
                self._bar, self._waiting = self._open() if _wanted() else None, False
            elif self._bar is not None:
                if not self._by_rows and self._rows:
                    self._bar.set_postfix_str(f"{self._rows:,} rows", refresh=False)
                self._bar.update(step)

    def _open(self) -> Any:
        from tqdm.auto import tqdm

        unit = " rows" if self._by_rows else " tasks"
        return tqdm(
            total=self._total,
            initial=self._done,
            unit=unit,
            unit_scale=self._by_rows,
            leave=False,
            smoothing=0.1,
        )

    def close(self) -> None:
        with self._lock:
            if self._bar is not None:
                self._bar.close()
            self._bar, self._waiting = None, False
