"""What the design hands to the maths: blocks of float64 numbers and category codes."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from itertools import count, repeat
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float64]
Ints: TypeAlias = NDArray[np.intp]
Mask: TypeAlias = NDArray[np.bool_]
Label: TypeAlias = Any  # a str, int, float or bool

# Sums of squares of numbers in this range, times weights, stay far inside what double-double can hold.
LARGEST, SMALLEST = 1e90, 1e-90


def product(left: Floats, right: Floats) -> Floats:
    """`@` holds the GIL for small results, as scipy's BLAS does for all, and `dot` copies a view with gaps."""
    result: Floats = np.dot(left, right) if left.flags.forc else left @ right
    return result


class Codes(NamedTuple):
    """A category column: row i has the level `labels[codes[i]]`. Some labels may go unused."""

    codes: Ints
    labels: list[Label]


def _some_rows(values: Floats, rows: Ints | slice) -> Floats:
    if isinstance(rows, slice) or values.strides[0] >= values.strides[1]:
        return values[rows]
    return values.T.take(rows, axis=1).T


@dataclass(frozen=True)
class InPlace:
    """The values of a block, left where they are in the columns of its batch."""

    # For each run of columns after the ones: the size of a number (8 or 4, negated for integers), its address,
    # the bytes from one row and from one column to the next, and its width.
    runs: Ints
    owners: list[Any]  # of that memory
    rows: Ints  # the places in those runs of the rows that count, rising
    assemble: Callable[[], Floats]  # copies the rows that were there before any `take`, once

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, rows: Ints) -> "InPlace":
        return replace(self, rows=self.rows[rows])

    def assembled(self) -> Floats:
        values = self.assemble()
        return values if len(values) == len(self) else _some_rows(values, self.rows)


@dataclass
class Block:
    """A few thousand complete rows, small enough to stay in the processor's cache."""

    matrix: Floats | InPlace  # rows × [1, numeric columns, targets]
    precision: Floats  # for each column of `values`, the relative spacing of the type it was stored in
    weights: Floats | None = None
    categories: dict[str, Codes] = field(default_factory=dict)
    sparse: Any = None  # a CSR matrix of further features
    times: Floats | None = None  # for forgetting
    folds: Ints | None = None  # for cross-validation
    kept: Mask | None = None  # which of the rows read are here, where some were dropped
    start: int = 0  # the position in its batch of the first row read

    def __len__(self) -> int:
        return len(self.matrix)

    @property
    def values(self) -> Floats:
        """The matrix as an array, in C or Fortran order."""
        if isinstance(self.matrix, InPlace):
            self.matrix = self.matrix.assembled()
        return self.matrix

    @property
    def dropped(self) -> int:
        return 0 if self.kept is None else len(self.kept) - len(self)

    def take(self, rows: Ints | slice) -> "Block":
        """Some of the rows, in order."""
        matrix = self.matrix
        return Block(
            matrix.take(rows)
            if isinstance(matrix, InPlace) and not isinstance(rows, slice)
            else _some_rows(self.values, rows),
            self.precision,
            None if self.weights is None else self.weights[rows],
            {name: Codes(codes[rows], labels) for name, (codes, labels) in self.categories.items()},
            None if self.sparse is None else self.sparse[rows],
            None if self.times is None else self.times[rows],
            None if self.folds is None else self.folds[rows],
        )


class Group(NamedTuple):
    """Categories whose joint levels have coefficients, and the block columns that those multiply."""

    factors: tuple[str, ...]
    multipliers: tuple[int, ...]  # starts with 0, the column of ones


class Effect(NamedTuple):
    """One coefficient for each combination of levels, on one block column (0 for plain dummies)."""

    factors: tuple[str, ...]
    levels: tuple[tuple[Label, ...], ...]  # without baselines; the first factor varies fastest
    multiplier: int
    first: int  # the position of its first coefficient
    group: int  # which `Group` it belongs to

    @property
    def size(self) -> int:
        return math.prod(len(levels) for levels in self.levels)

    def positions(self, categories: dict[str, Codes]) -> Ints:
        """The coefficient of each row, or -1 where a level has none."""
        cell: Any = 0
        stride = 1
        for factor, levels in zip(self.factors, self.levels, strict=True):
            codes, labels = categories[factor]
            index = dict(zip(levels, count(0, stride)))
            cell = cell + np.fromiter(map(index.get, labels, repeat(-self.size - 1)), np.intp, len(labels))[codes]
            stride *= len(levels)
        return np.where(cell < 0, -1, cell + self.first)


class Layout(NamedTuple):
    """Which coefficient goes with which part of a block."""

    size: int  # the number of coefficients, without the intercept
    columns: Ints  # block columns that are features in their own right ...
    positions: Ints  # ... and their coefficients
    effects: tuple[Effect, ...]
    targets: Ints  # block columns
