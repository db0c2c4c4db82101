"""Residual diagnostics from binned counts, so that the number of rows does not matter."""

from typing import Any

import numpy as np
from scipy.special import ndtr, ndtri

from streamreg.block import Floats, Ints
from streamreg.plots.figure import BLUE, GREY, RED, literal, panels

_TAIL = 0.0005  # the share of rows at each end that the axes may leave out
_BANDS = 30
_MOST_DOTS = 2000


def plot_residuals(counts: Floats, sums: Floats, fitted: Floats, residual: Floats, target: str, weighted: bool) -> Any:
    """`counts` is fitted × residual bins, with those edges; `sums` has Σe and Σe² for each fitted bin."""
    figure, (scatter, spread, histogram, quantiles) = panels(2, 2, (10, 7.5))
    by_fit, by_residual = counts.sum(axis=1), counts.sum(axis=0)
    rows, label = int(by_fit.sum()), "Weighted residual" if weighted else "Residual"
    mean, rms = sums[0].sum() / rows, np.sqrt(sums[1].sum() / rows)
    figure.suptitle(f"Residuals of {literal(target)}: {rows:,} rows")

    xs, ys = _occupied(by_fit), _occupied(by_residual)
    _draw_rows(scatter, counts[xs[:-1]][:, ys[:-1]], fitted[xs], residual[ys])
    scatter.axhline(0, color="black", linewidth=0.6)
    centres, means, squares = _banded(by_fit, [by_fit * (fitted[1:] + fitted[:-1]) / 2, *sums], xs)
    scatter.plot(centres, means, color=RED, label="Mean")
    scatter.set(title="Residuals against fitted values", xlabel="Fitted value", ylabel=label)
    scatter.legend(frameon=False)

    spread.plot(centres, np.sqrt(squares), color=BLUE, marker="o", markersize=3)
    spread.axhline(rms, color=GREY, linestyle="--", label="All rows")
    spread.set(title="Spread", xlabel="Fitted value", ylabel="Root mean square", xlim=scatter.get_xlim())
    spread.set_ylim(0, 1.15 * max(rms, np.sqrt(squares.max())) or 1)
    spread.legend(frameon=False)

    deviation, below = np.sqrt(max(rms**2 - mean**2, 0)), np.append(0, by_residual.cumsum()) / rows
    coarse = np.append(ys[: -1 : max(1, round(len(ys) / (3 * rows ** (1 / 3))))], ys[-1])
    edges = residual[coarse]
    histogram.stairs(np.diff(below[coarse]) / np.diff(edges), edges, fill=True, color=BLUE, alpha=0.6)
    histogram.set(title="Distribution", xlabel=label, ylabel="Density")
    inner = np.flatnonzero((below > 0) & (below < 1))
    inner = inner[(by_residual[inner - 1] > 0) | (by_residual[inner] > 0)]
    normal = ndtri(below[inner])
    quantiles.plot(normal, residual[inner], ".", color=BLUE, markersize=4)
    quantiles.set(title="Normal quantiles", xlabel="Quantile of the standard normal", ylabel=label)
    if deviation:
        x = np.linspace(edges[0], edges[-1], 400)
        histogram.stairs(
            np.diff(ndtr((x - mean) / deviation)) / np.diff(x), x, baseline=None, color=RED, label="Normal"
        )
        histogram.legend(frameon=False)
        quantiles.plot(normal, mean + deviation * normal, color=RED, linewidth=1)
    return figure


def _draw_rows(axis: Any, counts: Floats, across: Floats, up: Floats) -> None:
    """A dot for each occupied cell while rows are few, and otherwise their density on a log scale."""
    if counts.sum() <= _MOST_DOTS:
        i, j = counts.nonzero()
        axis.scatter((across[i] + across[i + 1]) / 2, (up[j] + up[j + 1]) / 2, 9 * counts[i, j], BLUE, alpha=0.6, lw=0)
        return
    density = np.ma.masked_equal(counts / np.outer(np.diff(across), np.diff(up)), 0).T
    low, high = density.min(), density.max()
    palest = low * (low / high) ** 0.2 / 2  # below the least, so that a lone row is not white
    axis.pcolormesh(across, up, density, norm="log", vmin=palest, vmax=high, cmap="Blues", rasterized=True)


def _occupied(counts: Floats) -> Ints:
    """The edges of the bins that hold all but the farthest rows."""
    first, last = np.searchsorted(counts.cumsum() / counts.sum(), [_TAIL, 1 - _TAIL])
    return np.arange(first, last + 2)


def _banded(counts: Floats, sums: list[Floats], edges: Ints) -> list[Floats]:
    """Means over neighbouring bins, joined until each band is wide enough and has rows enough to be steady."""
    least, width = min(200, counts.sum() / 10), len(edges) / _BANDS
    starts, held = [edges[0]], 0.0
    for place in edges[:-1]:
        held += counts[place]
        if held >= least and place + 1 - starts[-1] >= width:
            starts, held = [*starts, place + 1], 0.0
    starts = starts[:-1] or starts  # what is left over joins the last band
    rows, *totals = (np.add.reduceat(values[: edges[-1]], starts) for values in (counts, *sums))
    return [total / rows for total in totals]
