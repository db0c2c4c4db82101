"""A case is one job on one input, and the contenders that do it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from benchmarks.harness.clock import Clock

Floats: TypeAlias = NDArray[np.float64]


@dataclass(frozen=True)
class Contender:
    """One way to do a job: `run` sets up, calls `clock.time` once, and returns its answer.

    `run` is pickled, so it is a module-level function or a `functools.partial` of one.
    A floor does only the unavoidable part of the job, and is neither checked nor ranked.
    """

    name: str
    run: Callable[[Clock], Any]
    role: Literal["streamreg", "peer", "floor"] = "peer"
    slow: bool = False  # known not to be the fastest peer: --quick leaves it out
    versus: str | None = None  # another contender, to state this one's time as a multiple of


@dataclass(frozen=True)
class Case:
    """An answer is right when `error(answer)` is at most `tolerance`."""

    contenders: Sequence[Contender]
    error: Callable[[Any], float]
    inputs: Sequence[Path] = ()  # read once beforehand, to warm the page cache
    tolerance: float = 1e-6
    repeats: int = 7


def distance_from(reference: ArrayLike) -> Callable[[Any], float]:
    """The error of an answer as a share of the reference's norm."""
    expected = np.ravel(reference)

    def distance(answer: ArrayLike) -> float:
        found = np.ravel(answer)
        if found.shape != expected.shape:
            return np.inf
        return float(np.linalg.norm(found - expected) / np.linalg.norm(expected))

    return distance
