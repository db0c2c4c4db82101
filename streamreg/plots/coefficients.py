"""Coefficients with their intervals."""

from typing import Any

import numpy as np
import pandas as pd

from streamreg.plots.figure import BLUE, literal, panels

_MOST_TERMS, _MOST_TARGETS = 50, 12


def plot_coefficients(tables: dict[str, pd.DataFrame], level: float) -> Any:
    """A panel for each target's `coef_table`. Of very many terms, it shows the largest."""
    if len(tables) > _MOST_TARGETS:
        raise ValueError(f"at most {_MOST_TARGETS} targets fit side by side. Choose one with target=.")
    sizes = np.max([table["coef"].abs() for table in tables.values()], axis=0)
    shown = np.sort(np.argsort(-sizes, kind="stable")[:_MOST_TERMS])
    figure, axes = panels(1, len(tables), (2.5 + 4.5 * len(tables), 1.4 + 0.24 * len(shown)), sharey=True)
    for axis, (target, whole) in zip(axes, tables.items(), strict=True):
        table, places = whole.iloc[shown], np.arange(len(shown))
        known = table["se"].notna().to_numpy()
        axis.axvline(0, color="black", linewidth=0.6)
        axis.hlines(places[known], table["ci_low"][known], table["ci_high"][known], color=BLUE, linewidth=1.6)
        faces = np.where(known | ~known.any(), BLUE, "white")
        axis.scatter(table["coef"], places, s=18, facecolors=faces, edgecolors=BLUE, zorder=3)
        axis.set_yticks(places, [literal(term) for term in table.index])
        axis.set_ylim(len(shown) - 0.4, -0.6)
        axis.grid(axis="y", color="0.93")
        axis.set_axisbelow(True)
        hollow = " (hollow: none)" if not known.all() else ""
        axis.set_xlabel(f"Coefficient, with its {100 * level:g}% interval{hollow}" if known.any() else "Coefficient")
        chosen = f": the {len(shown)} largest of {len(sizes):,} terms" if len(shown) < len(sizes) else ""
        axis.set_title(literal(target) + chosen)
    return figure
