"""Run a contender in a fresh process and check its answer."""

import contextlib
import os
import pickle
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from benchmarks.harness import child
from benchmarks.harness.case import Case, Contender
from benchmarks.harness.clock import Clock
from benchmarks.harness.data import Data

REPOSITORY = Path(__file__).parents[2]


@dataclass(frozen=True)
class Result:
    """One row of the table."""

    contender: Contender
    status: Literal["ok", "wrong", "skipped", "failed", "timed out"]
    note: str = ""
    seconds: float | None = None
    first_seconds: float | None = None
    runs: int | None = None
    peak_bytes: int | None = None
    error: float | None = None


def warm(inputs: Iterable[Path]) -> None:
    """Bring files and folders into the page cache, reading hard links once."""
    files = (file for path in inputs for file in [path, *path.rglob("*")] if file.is_file())
    for file in {file.stat().st_ino: file for file in files}.values():
        with file.open("rb") as stream:
            while stream.read(2**22):
                pass


def measure(case: Case, contender: Contender, data: Data, timeout: float) -> Result:
    """The contender's best time, or the reason that it has none."""
    data.folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="run-", dir=data.folder) as folder:
        job, outcome, log, scratch = (Path(folder, n) for n in ("job", "outcome", "log", "scratch"))
        scratch.mkdir()
        job.write_bytes(pickle.dumps((contender.run, Clock(case.repeats, scratch))))
        try:
            code = _run_child(job, outcome, log, timeout)
        except subprocess.TimeoutExpired:
            return Result(contender, "timed out", f"after {timeout:g} s")
        if code != 0:
            printed = log.read_text(errors="replace").strip() or f"exit code {code}"
            print(printed[-2000:], file=sys.stderr)
            absent = code == child.NOT_INSTALLED and contender.role != "streamreg"
            return Result(contender, "skipped" if absent else "failed", printed.splitlines()[-1])
        answer, clock = pickle.loads(outcome.read_bytes())
    error = None if contender.role == "floor" else case.error(answer)
    return Result(
        contender,
        "ok" if error is None or error <= case.tolerance else "wrong",
        clock.note,
        min(clock.runs),
        clock.runs[0],
        len(clock.runs),
        clock.peak_bytes,
        error,
    )


def _run_child(job: Path, outcome: Path, log: Path, timeout: float) -> int:
    with log.open("wb") as output:
        process = subprocess.Popen(
            [sys.executable, "-m", child.__name__, job, outcome],
            cwd=REPOSITORY,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    try:
        return process.wait(timeout)
    finally:
        # The whole group, so that no worker or JVM is left to slow the next contender.
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
