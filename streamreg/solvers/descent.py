"""Textbook gradient descent on the ridge objective, from the sums or from a pass a step."""

from dataclasses import dataclass

import numpy as np

from streamreg.block import Floats
from streamreg.moments.doubled import Doubled
from streamreg.moments.normal import NormalEquations
from streamreg.solvers.conjugate import Objective, dots, small_enough
from streamreg.solvers.preconditioner import column_scaling, whitening
from streamreg.solvers.products import Product
from streamreg.solvers.schedule import Schedule
from streamreg.solvers.sketch import NARROW, Sketch


def objective_of(equations: NormalEquations, penalty: float, intercept: bool, precise: bool) -> Objective:
    """The objective, answering from the sums what would otherwise take a pass.

    `precise` answers in double-double, which is slower, and tells nearly dependent columns apart.
    """
    features, targets, weight = equations.features, equations.targets, equations.weight
    x, y = slice(features), slice(features, None)
    mean = equations.totals()[1:] * (intercept / weight)
    squares = (equations.centred_squares() if intercept else equations.squares())[1:]
    # The dummies of a large category stay a diagonal.
    sums = None if len(equations.absorbed) > NARROW else equations.dense(centred=intercept).hi[1:, 1:]

    def measure(coef: Floats, fitted: int) -> Product:
        directions = np.vstack([coef, -np.eye(targets, coef.shape[1]) * (np.arange(coef.shape[1]) < fitted)])
        if sums is None or precise:
            raw = equations.times(Doubled(np.vstack([-mean @ directions, directions]))).hi
            product = raw[1:] - np.outer(mean, raw[0])
        else:
            product = sums @ directions
        return Product(product[x] / weight, np.maximum(dots(directions, product), 0) / weight)

    cross = -weight * measure(np.zeros((features, targets)), targets).gradient
    gram, precision = None if sums is None else sums[x, x], equations.precision[1:][x]
    return Objective(Sketch(weight, mean[x], mean[y], squares[x], squares[y], cross, gram, precision), penalty, measure)


@dataclass(frozen=True)
class Iterate:
    """A point of the descent. `gradient` is half of ∇w, as if the intercept were at its best."""

    coef: Floats
    intercept: Floats
    gradient: Floats
    bias: Floats  # the mean residual
    loss: Floats
    first_loss: Floats
    steps: int


class Descent:
    """w ← w − η∇L, for the intercept too; if `normalised`, w ← w − η∇L/‖∇L‖."""

    def __init__(self, objective: Objective, schedule: Schedule, normalised: bool, tol: float | None) -> None:
        self._objective, self._schedule, self._normalised, self._tol = objective, schedule, normalised, tol
        sketch, penalty = objective.sketch, objective.penalty
        # Only for the stopping rule: a small gradient says little where the curvature is small too.
        narrow = len(sketch.mean) <= NARROW
        self._scaled = whitening(sketch, penalty) if narrow else column_scaling(sketch.variance, penalty)

    def begin(self, coef: Floats, intercept: Floats) -> Iterate:
        return self._iterate(coef, intercept, self._objective.at_start(coef), None, 0)

    def step(self, at: Iterate) -> Iterate:
        slopes, level = 2 * (at.gradient + np.outer(self._objective.sketch.mean, at.bias)), 2 * at.bias
        length = dots(slopes, slopes) + level**2
        rate = self._schedule.rates(at.steps, 1)
        if self._normalised:
            rate = rate / np.sqrt(np.where(length > 0, length, np.inf))
        with np.errstate(over="ignore", invalid="ignore"):
            coef, intercept = at.coef - rate * slopes, at.intercept - rate * level
            measured = self._objective.at(coef, coef.shape[1])
            after = self._iterate(coef, intercept, measured, at.first_loss, at.steps + 1)
            rise = after.loss - at.loss
            # On a parabola, a constant step that once raises the loss will raise it for ever.
            doomed = rise > 1e-9 * self._scale(at) if self._is_constant else after.loss > 1e200
            if doomed.any() or not np.isfinite(after.loss).all():
                limit = (rate**2 * length / (rise + rate * length))[doomed].min(initial=np.inf)
                raise self._schedule.diverged(limit if np.isfinite(limit) else None)
        return after

    def loss(self, at: Iterate) -> float:
        return float(at.loss.sum())

    def finished(self, at: Iterate) -> bool:
        if not self._tol:
            return False
        size = dots(at.gradient, self._scaled(at.gradient)) + at.bias**2
        return bool(small_enough(size, at.loss, self._scale(at), self._tol).all())

    def check_end(self, at: Iterate) -> None:
        """Shrinking steps may overshoot at first, but must not end above where they began."""
        if not self._normalised and (at.loss > at.first_loss + 1e-9 * self._scale(at)).any():
            raise self._schedule.diverged()

    @property
    def _is_constant(self) -> bool:
        return not (self._normalised or self._schedule.power)

    def _scale(self, at: Iterate) -> Floats:
        sketch = self._objective.sketch
        return np.maximum(at.first_loss, sketch.target_squares / sketch.weight)

    def _iterate(self, coef: Floats, intercept: Floats, at: Product, first: Floats | None, steps: int) -> Iterate:
        bias = intercept - self._objective.sketch.intercept(coef)
        loss = at.squares + bias**2
        return Iterate(coef, intercept, at.gradient, bias, loss, loss if first is None else first, steps)
