"""Row-by-row loops over CSR matrices. Compiled: see `streamreg.compiling` before importing it.

Each costs the non-zeros of its rows, whatever the number of features.
As in scipy, column numbers are trusted: sources check those that they read from files.
"""

import numpy as np
from numba import njit

from streamreg.block import Floats, Ints
from streamreg.compiling import compiled, prefetch, unsigned

_RESCALE_BELOW = 1e-4
_TINY = 1e-200
_LOOK_AHEAD = 32  # entries


def _fetch_ahead_of(table: Floats, columns: Ints, k: int) -> None:
    """Start loading the row of `table` that a later entry needs. Waiting for those is half of the time."""
    later = columns[min(k + unsigned(_LOOK_AHEAD), unsigned(len(columns) - 1))]
    prefetch(unsigned(table.ctypes.data) + unsigned(table.strides[0]) * unsigned(later))


_fetch_ahead = njit(inline="always")(_fetch_ahead_of)


@compiled
def tally(starts: Ints, columns: Ints, values: Floats, targets: Floats, weights: Floats, sums: Floats) -> None:
    """Add Σx, Σx² and Σxy to the row of `sums` for each feature."""
    for row in range(len(weights)):
        for k in range(unsigned(starts[row]), unsigned(starts[row + 1])):
            _fetch_ahead(sums, columns, k)
            j, weighted = unsigned(columns[k]), weights[row] * values[k]
            sums[j, 0] += weighted
            sums[j, 1] += weighted * values[k]
            sums[j, 2] += weighted * targets[row, 0]
        for target in range(1, targets.shape[1]):
            for k in range(unsigned(starts[row]), unsigned(starts[row + 1])):
                sums[columns[k], 2 + target] += weights[row] * values[k] * targets[row, target]


@compiled
def multiply(
    starts: Ints, columns: Ints, values: Floats, weights: Floats,
    coef: Floats, residuals: Floats, gradient: Floats,
) -> None:  # fmt: skip
    """Add X·coef to `residuals`, then XᵀS·residuals to `gradient`."""
    for row in range(len(weights)):
        residual = residuals[row]
        for k in range(unsigned(starts[row]), unsigned(starts[row + 1])):
            _fetch_ahead(coef, columns, k)
            residual += values[k] * coef[unsigned(columns[k])]
        residuals[row] = residual
    for row in range(len(weights)):  # a loop of its own is twice as fast: cache misses then overlap
        residual = residuals[row] * weights[row]
        for k in range(unsigned(starts[row]), unsigned(starts[row + 1])):
            _fetch_ahead(gradient, columns, k)
            gradient[unsigned(columns[k])] += values[k] * residual


@compiled
def textbook(
    starts: Ints, columns: Ints, values: Floats, targets: Floats, weights: Floats, order: Ints,
    batch: int, rates: Floats, first_averaged: int, penalty: float, intercept: bool,
    table: Floats, scalars: Floats,
) -> float:  # fmt: skip
    """Take the steps w ← w − η∇L, one for each rate, and return the weighted squared error met on the way.

    With `scalars` = [scale, Σ scale, b, Σ b], the coefficients are scale·table[:, 0] and their sum over
    the steps is (Σ scale)·table[:, 0] + table[:, 1]. So neither decay nor averaging visits every feature.
    """
    scale, scales, bias, biases = scalars[0], scalars[1], scalars[2], scalars[3]
    residuals = np.empty(min(batch, len(order)))
    error = 0.0
    for step, rate in enumerate(rates):
        size = min(batch, len(order) - step * batch)
        for i in range(size):
            row, product = order[step * batch + i], 0.0
            for k in range(unsigned(starts[row]), unsigned(starts[row + 1])):
                product += values[k] * table[unsigned(columns[k]), 0]
            residual = scale * product + bias - targets[row]
            error += weights[row] * residual * residual
            residuals[i] = 2 * rate * weights[row] * residual / size
        scale *= 1 - 2 * rate * penalty
        if abs(scale) < _RESCALE_BELOW:
            table[:, 1] += scales * table[:, 0]
            table[:, 0] *= scale
            scale, scales = 1.0, 0.0
        for i in range(size):
            row, change = order[step * batch + i], residuals[i] / scale
            for k in range(unsigned(starts[row]), unsigned(starts[row + 1])):
                j = unsigned(columns[k])
                table[j, 0] -= change * values[k]
                table[j, 1] += change * values[k] * scales
            bias -= intercept * residuals[i]
        if step >= first_averaged:
            scales += scale
            biases += bias
    scalars[0], scalars[1], scalars[2], scalars[3] = scale, scales, bias, biases
    return error


@compiled
def adaptive(
    starts: Ints, columns: Ints, values: Floats, targets: Floats, weights: Floats, order: Ints,
    batch: int, prior: float, scaled: bool, intercept: bool, table: Floats, scalars: Floats,
) -> float:  # fmt: skip
    """Take steps of 1 / (Σx² + prior), cut so as never to overshoot. Return the weighted squared error met.

    Σx² is each feature's own if `scaled`, and otherwise the mean over the features. A row of `table` is
    [coefficient, Σx², Σx]. `scalars` is [b, Σ weights, Σ‖x‖², the net number of rows added to w].
    """
    bias, weight, energy, added = scalars[0], scalars[1], scalars[2], scalars[3]
    pulls = np.empty(min(batch, len(order)))
    prior += _TINY
    error = 0.0
    for first in range(0, len(order), batch):
        size = min(batch, len(order) - first)
        shared = bias_rate = 0.0
        for i in range(size):
            row = order[first + i]
            share, residual, leverage, square = weights[row], targets[row] - bias, 0.0, 0.0
            for k in range(unsigned(starts[row]), unsigned(starts[row + 1])):
                _fetch_ahead(table, columns, k)
                j, part = unsigned(columns[k]), share * values[k] * values[k]
                residual -= values[k] * table[j, 0]
                leverage += part / (table[j, 1] + part + prior)
                square += part
            weight += share
            energy += square
            error += share * residual * residual
            shared = 1 / (energy / len(table) + prior)
            # With one step for all, the intercept moves like a feature as large as a whole row.
            bias_rate = intercept * (1 if scaled else shared * energy) / (weight + _TINY)
            if scaled:  # at worst, the other rows of the batch pull the same way on every feature
                crowding = (size - 1) * (starts[row + 1] - starts[row] + 1) * share / (weight + _TINY)
                overshoot = leverage + bias_rate * share + crowding
            else:
                overshoot = size * (shared * square + bias_rate * share)
            pulls[i] = share * residual / max(1.0, overshoot)
        for i in range(size):
            row, pull = order[first + i], pulls[i]
            for k in range(unsigned(starts[row]), unsigned(starts[row + 1])):
                j, weighted = unsigned(columns[k]), weights[row] * values[k]
                coef, mass, total = table[j, 0], table[j, 1] + weighted * values[k], table[j, 2] + weighted
                table[j, 0] = coef + pull * values[k] * (1 / (mass + prior) if scaled else shared)
                table[j, 1], table[j, 2] = mass, total
            bias += pull * bias_rate
            added += pull * shared * (energy > 0)
    scalars[0], scalars[1], scalars[2], scalars[3] = bias, weight, energy, added
    return error


@compiled
def add_to_rows(table: Floats, rows: Ints, factors: Floats, values: Floats) -> None:
    """Add each dense row of `values`, times its factor, to the given row of `table`."""
    for i in range(len(rows)):
        _fetch_ahead(table, rows, unsigned(i))
        row, factor = table[unsigned(rows[i])], factors[i]
        for j in range(len(row)):
            row[j] += factor * values[i, j]
