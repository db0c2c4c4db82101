"""The closed form, conjugate gradients, GD and SGD on the same amount of data, as it gets wider.

    python examples/compare_solvers.py [--megabytes 1000] [--widths 64 256 1024 4096] [--plot solvers.png]

It prints the time that each takes to come within 0.1% of the best loss, and plots loss against time.
"""

import argparse
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import streamreg as sr

PENALTY, CLOSE_ENOUGH = 1e-3, 1e-3

SOLVERS: dict[str, Callable[[int], Any]] = {
    "cg": lambda steps: sr.Ridge(lam=PENALTY, solver="cg", max_iter=steps, tol=None),
    "GD": lambda steps: sr.GDRegressor(PENALTY, max_iter=steps, tol=None),
    "SGD": lambda epochs: sr.SGDRegressor(PENALTY, max_iter=epochs, tol=None),
}


def make_data(megabytes: int, width: int) -> tuple[np.ndarray, np.ndarray]:
    """Raw columns, with a mean of 3 and spreads from 0.1 to 10, and a target that they half explain."""
    rng = np.random.default_rng(0)
    scales = np.geomspace(0.1, 10, width)
    X = rng.standard_normal((megabytes * 10**6 // (8 * width), width))
    y = X @ rng.standard_normal(width) / np.sqrt(width) + rng.standard_normal(len(X))
    X *= scales
    X += 3
    return X, y


def timed(model: Any, X: np.ndarray, y: np.ndarray) -> tuple[float, float]:
    """The seconds that a fit takes, and its loss."""
    started = time.perf_counter()
    model.fit(X, y)
    seconds = time.perf_counter() - started
    return seconds, np.mean((X @ model.coef_ + model.intercept_ - y) ** 2) + PENALTY * model.coef_ @ model.coef_


def race(X: np.ndarray, y: np.ndarray) -> pd.DataFrame:
    """A row for each fit. Each solver gets more iterations until it is close enough."""
    seconds, best = timed(sr.Ridge(lam=PENALTY, solver="direct"), X, y)
    fits = [("closed form", seconds, 0.0)]
    for name, make in SOLVERS.items():
        for iterations in (1, 2, 3, 4, 6, 8, 12, 16, 32, 64):
            seconds, loss = timed(make(iterations), X, y)
            fits.append((name, seconds, loss / best - 1))
            if loss <= best * (1 + CLOSE_ENOUGH):
                break
    return pd.DataFrame(fits, columns=["solver", "seconds", "excess"])


def plot(races: dict[int, pd.DataFrame]) -> Figure:
    figure = Figure(figsize=(3.6 * len(races), 3.4), layout="constrained")
    panels = figure.subplots(1, len(races), sharey=True, squeeze=False)[0]
    for panel, (width, fits) in zip(panels, races.items(), strict=True):
        for name, own in fits.groupby("solver", sort=False):
            panel.plot(own["seconds"], own["excess"].clip(lower=1e-8), "o-", label=name)
        panel.axhline(CLOSE_ENOUGH, color="grey", linestyle=":")
        panel.set(title=f"{width:,} columns", xlabel="seconds", yscale="log", xlim=(0, 1.1 * fits["seconds"].max()))
    panels[0].set_ylabel("loss / best loss − 1 (cut off at 1e-8)")
    panels[0].legend()
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--megabytes", type=int, default=100)
    parser.add_argument("--widths", type=int, nargs="+", default=[16, 128, 512])
    parser.add_argument("--plot", default="solvers.png")
    arguments = parser.parse_args()
    race(*make_data(1, 8))  # so that no imports are timed
    races = {width: race(*make_data(arguments.megabytes, width)) for width in arguments.widths}
    reached = {
        width: fits[fits["excess"] <= CLOSE_ENOUGH].set_index("solver")["seconds"] for width, fits in races.items()
    }
    print(f"Seconds to within {CLOSE_ENOUGH:.1%} of the best loss, on {arguments.megabytes:,} MB:")
    print(pd.DataFrame(reached).T.rename_axis("columns").round(2).to_string())
    plot(races).savefig(arguments.plot)
    print(f"Loss against time is plotted in {arguments.plot}.")


if __name__ == "__main__":
    main()
