"""All that a factor of a formula can be made of."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from streamreg.design.formulas.transforms import Transform


@dataclass(frozen=True)
class Stored:
    name: str  # of a column, or of one in a run


@dataclass(frozen=True)
class Constant:
    value: float | bool


@dataclass(frozen=True)
class Applied:
    function: str  # a key of FUNCTIONS
    arguments: tuple["Node", ...]


@dataclass(frozen=True)
class TextTest:
    """A column of text or times, compared with quoted text."""

    function: str  # as Arrow calls it
    argument: Stored
    texts: tuple[str, ...]


@dataclass(frozen=True)
class Transformed:
    transform: Transform
    argument: "Node"


Node: TypeAlias = Stored | Constant | Applied | TextTest | Transformed


def walk(node: Node) -> Iterator[Node]:
    """A node and all within it, the inner ones first."""
    if isinstance(node, Applied):
        for argument in node.arguments:
            yield from walk(argument)
    elif isinstance(node, TextTest | Transformed):
        yield from walk(node.argument)
    yield node


def stored_names(node: Node) -> list[str]:
    return list(dict.fromkeys(inner.name for inner in walk(node) if isinstance(inner, Stored)))


def transformed_in(node: Node) -> list[Transformed]:
    return list(dict.fromkeys(inner for inner in walk(node) if isinstance(inner, Transformed)))


COMPARISONS = ("equal", "not_equal", "less", "less_equal", "greater", "greater_equal")
LOGICAL = ("logical_and", "logical_or", "logical_xor", "logical_not")
_UFUNCS = (
    *("add", "subtract", "multiply", "divide", "floor_divide", "mod", "power", "negative", "positive", "reciprocal"),
    *("log", "log2", "log10", "log1p", "exp", "exp2", "expm1", "sqrt", "cbrt", "square", "hypot"),
    *("sin", "cos", "tan", "arcsin", "arccos", "arctan", "arctan2", "radians", "degrees", "deg2rad", "rad2deg"),
    *("sinh", "cosh", "tanh", "arcsinh", "arccosh", "arctanh"),
    *("abs", "absolute", "sign", "floor", "ceil", "trunc", "rint", "minimum", "maximum"),
    *COMPARISONS,
    *LOGICAL,
)

# Each works on one row at a time, so the way that rows are cut cannot matter. With the number of its arguments.
FUNCTIONS: dict[str, tuple[Any, int]] = {name: (getattr(np, name), getattr(np, name).nin) for name in _UFUNCS} | {
    "where": (np.where, 3),
    "clip": (np.clip, 3),
    "round": (lambda x, decimals: np.round(x, int(decimals)), 2),
    "isin": (lambda x, *values: np.isin(x, values), 2),
}
