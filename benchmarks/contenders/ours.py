"""streamreg, through its public names and with default settings."""

from collections.abc import Callable
from functools import partial
from typing import TypeVar

from benchmarks.contenders.cluster import two_workers
from benchmarks.contenders.job import Job
from benchmarks.harness import Clock, Contender, Floats
from benchmarks.reference import coefficients

T = TypeVar("T")


def fit(job: Job, clock: Clock) -> Floats:
    """From stored files to coefficients."""
    from streamreg import LinearRegression

    def run() -> Floats:
        model = LinearRegression(
            features=job.table.features if job.table.used else None,
            missing="drop" if job.table.kind == "nullable" else "raise",
        )
        weight = "weight" if job.table.weighted else None
        return coefficients(model.fit(str(job.path), job.target, sample_weight=weight))

    return clock.time(run)


def on_threads(run: Callable[[Clock], object], versus: str | None = "floor") -> Contender:
    """The row for streamreg with no set-up."""
    return Contender("streamreg", run, "streamreg", versus=versus)


def on_workers(run: Callable[[Clock], object]) -> Contender:
    """The row for the same call under a client of two worker processes."""
    return Contender("streamreg, 2 workers", partial(_with_client, run), "streamreg", versus="streamreg")


def _with_client(run: Callable[[Clock], T], clock: Clock) -> T:
    with two_workers():
        return run(clock)
