"""The path of the coefficients as the penalty grows, and the errors that chose among them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from streamreg.block import Floats
from streamreg.plots.figure import BLUE, RED, named_lines, panels


def plot_path(alphas: Floats, errors: Floats, effects: Floats, names: Sequence[str], chosen: float) -> Any:
    """`errors` is penalties × folds, and `effects` penalties × terms."""
    figure, (upper, lower) = panels(2, 1, (8.5, 6.5), sharex=True, height_ratios=[3, 2])
    named_lines(upper, alphas, effects, names, np.abs(effects).max(axis=0))
    upper.set(xscale="log", ylabel="Coefficient × SD of its column", title="Penalty path")

    mean, folds = errors.mean(axis=1), errors.shape[1]
    lower.plot(
        alphas, mean, color=BLUE, marker=".", markersize=3, label=f"Mean of {folds} folds" if folds > 1 else "GCV"
    )
    if folds > 1:
        margin = errors.std(axis=1, ddof=1) / np.sqrt(folds)
        lower.fill_between(
            alphas, mean - margin, mean + margin, color=BLUE, alpha=0.2, lw=0, label="± 1 standard error"
        )
    if mean.max() > 20 * mean.min() > 0:
        lower.set_yscale("log")
    for axis in (upper, lower):
        axis.axvline(chosen, color=RED, linestyle="--", linewidth=1, label=f"alpha = {chosen:.3g}")
    lower.set(xlabel="alpha", ylabel="Mean squared error")
    lower.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False, fontsize="small")
    return figure
