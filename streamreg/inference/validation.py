"""Cross-validation from the sums of each fold."""

import operator
from collections.abc import Iterator, Sequence
from functools import reduce

import numpy as np

from streamreg.block import Floats, Layout
from streamreg.errors import DataError
from streamreg.moments.doubled import Doubled
from streamreg.moments.normal import NormalEquations, normal_equations
from streamreg.moments.sums import Sums

_VALUES_AT_ONCE = 1 << 21


def splits(folds: Sequence[Sums], layout: Layout) -> Iterator[tuple[NormalEquations, NormalEquations]]:
    """The training and the held-out sums for each fold that has rows."""
    used = [sums for sums in folds if sums.weight > 0]
    if len(used) < 2:
        raise DataError(
            f"cross-validation needs rows in two folds or more, and all n_samples={sum(s.rows for s in folds):,} "
            "fell in one. Give it more rows, or more groups."
        )
    for training, held_out in _leaving_out(used, []):
        yield normal_equations(training, layout), normal_equations(held_out, layout)


def _leaving_out(folds: list[Sums], others: list[Sums]) -> Iterator[tuple[Sums, Sums]]:
    """By halving, which takes k·log k additions. Subtracting would leave noise where a level has no rows."""
    if len(folds) == 1:
        yield others[0], folds[0]
        return
    first, second = folds[: len(folds) // 2], folds[len(folds) // 2 :]
    for mine, rest in ((first, second), (second, first)):
        yield from _leaving_out(mine, [reduce(operator.add, others + rest)])


def mean_squared_errors(equations: NormalEquations, path: Floats) -> Floats:
    """For each fit of a path (fits × targets × [b, w]), averaged over the targets."""
    fits, targets, _ = path.shape
    directions = np.concatenate([path, np.broadcast_to(-np.eye(targets), (fits, targets, targets))], axis=2)
    directions = directions.reshape(fits * targets, -1)
    pieces = (Doubled(part.T) for part in np.array_split(directions, 1 + directions.size // _VALUES_AT_ONCE))
    squares = np.concatenate([(piece * equations.times(piece)).sum_rows().hi for piece in pieces])
    errors: Floats = np.maximum(squares, 0).reshape(fits, targets).mean(axis=1) / equations.weight
    return errors


def generalised_errors(equations: NormalEquations, path: Floats, parameters: Floats, rows: int) -> Floats:
    """GCV: the leave-one-out error as it would be if all rows had the same leverage."""
    left = np.maximum(1 - parameters / rows, 0)
    errors = np.full(len(path), np.inf)
    np.divide(mean_squared_errors(equations, path), left**2, out=errors, where=left > 1e-7)
    return errors
