"""Fits of arrays and frames that are already in memory."""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np

from benchmarks.contenders.floors import THREADS, time_on_threads
from benchmarks.datasets import Gaussian
from benchmarks.harness import Clock, Floats
from benchmarks.reference import coefficients

Form = Callable[[Gaussian], tuple[Any, Any]]


def row_major(table: Gaussian) -> tuple[Any, Any]:
    """X and y as numpy arrays."""
    return table.arrays()


def pandas_frame(table: Gaussian) -> tuple[Any, Any]:
    """X and y as a pandas frame and series."""
    import pandas as pd

    frame = pd.DataFrame(table.generate())
    y = frame.pop("y")
    return frame.copy(), y


def polars_frame(table: Gaussian) -> tuple[Any, Any]:
    """X and y as a polars frame and series."""
    import polars as pl

    frame = pl.DataFrame(table.generate())
    return frame.drop("y"), frame["y"]


def streamreg(form: Form, table: Gaussian, clock: Clock) -> Floats:
    """With default settings."""
    from streamreg import LinearRegression

    x, y = _held(form, table, clock)
    return coefficients(clock.time(lambda: LinearRegression().fit(x, y)))


def scikit_learn(estimator: Callable[[], Any], form: Form, table: Gaussian, clock: Clock) -> Floats:
    """Each run gets its own copy, untimed, because `copy_X=False` overwrites it."""
    original, model = _held(form, table, clock), estimator()
    fresh: list[Any] = []

    def refresh() -> None:
        fresh.clear()
        fresh.extend(copy.deepcopy(original))

    return coefficients(clock.time(lambda: model.fit(*fresh), before=refresh))


def floor(table: Gaussian, clock: Clock) -> None:
    """BLAS alone."""
    x, y = _held(row_major, table, clock)
    halves = list(zip(np.array_split(x, THREADS), np.array_split(y, THREADS), strict=True))

    def work(thread: int) -> None:
        x, y = halves[thread]
        np.dot(x.T, x)
        np.dot(y, x)

    time_on_threads(work, clock)


def _held(form: Form, table: Gaussian, clock: Clock) -> tuple[Any, Any]:
    data = form(table)
    clock.forget_peak()
    return data
