"""What all the figures share."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from streamreg.block import Floats
from streamreg.errors import import_extra

BLUE, RED, GREY = "#1f6fb2", "#c8402f", "#8a8a8a"
_NAMED_LINES, _MOST_LINES = 10, 200


def panels(rows: int, columns: int, size: tuple[float, float], **options: Any) -> tuple[Any, Any]:
    """A pyplot figure and the flat array of its axes."""
    pyplot = import_extra("matplotlib.pyplot", "plot")
    figure, axes = pyplot.subplots(rows, columns, figsize=size, layout="constrained", squeeze=False, **options)
    for axis in axes.flat:
        axis.spines[["top", "right"]].set_visible(False)
    return figure, axes.ravel()


def literal(text: str, most: int = 40) -> str:
    """A user's name as a label: not too long, and never read as mathematics."""
    return (text if len(text) <= most else f"{text[: most - 1]}…").replace("$", r"\$")


def named_lines(axis: Any, x: Any, lines: Floats, names: Sequence[str], importance: Floats, **style: Any) -> None:
    """A line for each column. The most important get a colour and a name, and the next a grey one."""
    order = np.argsort(-importance, kind="stable")
    if len(order) > _NAMED_LINES:
        axis.plot(x, lines[:, order[_NAMED_LINES:_MOST_LINES]], color=GREY, linewidth=0.6, alpha=0.5)
    if len(named := order[:_NAMED_LINES]):
        handles, labels = axis.plot(x, lines[:, named], **style), [literal(names[i], 28) for i in named]
        axis.legend(handles, labels, loc="upper left", bbox_to_anchor=(1, 1), frameon=False, fontsize="small")
    axis.axhline(0, color="black", linewidth=0.6)
