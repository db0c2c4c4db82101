"""How a model has moved from update to update."""

from typing import Any

import numpy as np
import pandas as pd

from streamreg.plots.figure import BLUE, named_lines, panels


def plot_history(history: pd.DataFrame, coef: pd.DataFrame, scaled: bool) -> Any:
    """The error on each update's rows before they were learned, above the drift of the coefficients.

    `coef` has a row for each update; if `scaled`, it is per standard deviation of each column.
    """
    figure, (upper, lower) = panels(2, 1, (8.5, 6), sharex=True, height_ratios=[2, 3])
    updates, errors = np.arange(len(history)), history["rmse_before"]
    style = {"marker": "o", "markersize": 3} if len(history) <= 60 else {}
    upper.plot(updates, errors, color=BLUE, **(style or {"marker": ".", "markersize": 1}))
    upper.set(title="Error on new rows, before they were learned", ylabel="RMSE")
    if errors.max() > 0:
        upper.set_ylim(0, 1.1 * errors.max())
    if len(history) == 1:
        upper.text(0.5, 0.5, "No updates yet", transform=upper.transAxes, ha="center")

    drift = coef - coef.bfill().iloc[0]
    named_lines(lower, updates, drift.to_numpy(), list(coef), drift.abs().max().to_numpy(), **style)
    first, last = (f"{time:%Y-%m-%d %H:%M}" for time in history["time"].iloc[[0, -1]])
    lower.set(
        title="Drift of the coefficients since the first fit",
        xlabel=f"Update ({first} to {last} UTC)",
        ylabel="Change × SD of its column" if scaled else "Change",
    )
    lower.locator_params(axis="x", integer=True, min_n_ticks=1)
    return figure
