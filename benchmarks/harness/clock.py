"""Time and peak memory, taken inside the contender's own process."""

import resource
import subprocess
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

import psutil

T = TypeVar("T")

STOP_REPEATING_AFTER_SECONDS = 5.0


@dataclass
class Clock:
    """Keeps the time of each run of a job, and the peak memory of the first."""

    repeats: int
    scratch: Path  # an empty folder beside the datasets, removed afterwards
    runs: list[float] = field(default_factory=list)
    peak_bytes: int = 0
    note: str = ""  # shown in the table

    def time(self, job: Callable[[], T], before: Callable[[], object] = lambda: None) -> T:
        """Repeat `job` and return its last answer. `before` precedes each run, untimed."""
        while True:
            before()
            start = time.perf_counter()
            answer = job()
            self.runs.append(time.perf_counter() - start)
            self.peak_bytes = self.peak_bytes or _peak_of_process_tree()
            # A first run also pays for touching fresh memory, which would flatter whoever needs least.
            patience = STOP_REPEATING_AFTER_SECONDS * (3 if len(self.runs) == 1 else 1)
            if len(self.runs) >= self.repeats or sum(self.runs) > patience:
                return answer
            del answer

    def command(self, *words: str | Path, before: Callable[[], object] = lambda: None) -> str:
        """Time a whole command, start-up included, and return what it printed."""
        printed = self.time(lambda: subprocess.check_output(words, text=True), before)
        self.peak_bytes = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024
        return printed

    def forget_peak(self) -> None:
        """Start the peak again from the memory now in use, after a set-up that needed more."""
        Path("/proc/self/clear_refs").write_text("5")


def _peak_of_process_tree() -> int:
    # The kernel's high-water marks miss no spike, and no sampler competes for the cores.
    me = psutil.Process()
    return 1024 * sum(
        int(line.split()[1])
        for process in [me, *me.children(recursive=True)]
        for line in Path(f"/proc/{process.pid}/status").read_text().splitlines()
        if line.startswith("VmHWM:")
    )
