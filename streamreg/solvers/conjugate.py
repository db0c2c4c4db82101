"""Preconditioned conjugate gradients on the ridge objective, one pass a step."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np

from streamreg.block import Floats, Mask
from streamreg.solvers.preconditioner import Preconditioner, column_scaling, further_root, in_noise_units, whitening
from streamreg.solvers.products import Product
from streamreg.solvers.sketch import Sketch

# One pass: given coefficients, and how many of their columns have a target, the `Product` as means.
Measure: TypeAlias = Callable[[Floats, int], Product]

_PERFECT_FIT = 1e-10  # a loss below this share of the first counts as that share, or `tol` would never be met
_ROUNDING = 1e-27  # the share of the first loss that rounding leaves in the squared gradient
_FLAT = 1e-14  # a direction with less curvature, for the size of its parts, is in the null space
_STALE = 1e-8  # once the loss has fallen to this share, added-up gradients are too rounded to trust
_UNEVEN = 100.0  # variances this far apart are worth scaling
_PROBE_TOL = 1e-5
_PROBE_LEFT = 1e-6


@dataclass(frozen=True)
class Objective:
    """Mean squared error + penalty·‖w‖², with the intercept at its best."""

    sketch: Sketch
    penalty: float
    measure: Measure

    def at(self, coef: Floats, fitted: int) -> Product:
        """Half the gradient, and the loss. For columns past `fitted`, the targets count as 0."""
        return self.penalised(coef, *self.measure(coef, fitted))

    def penalised(self, coef: Floats, gradient: Floats, squares: Floats) -> Product:
        return Product(gradient + self.penalty * coef, squares + self.penalty * dots(coef, coef))

    def at_start(self, coef: Floats) -> Product:
        """Like `at`, but without a pass where the sketch has the answer."""
        if coef.any():
            return self.at(coef, coef.shape[1])
        sketch = self.sketch
        return Product(-sketch.cross / sketch.weight, sketch.target_squares / sketch.weight)


@dataclass(frozen=True)
class Search:
    """Where conjugate gradients stand. There is a column for each target, and perhaps a last for a probe."""

    coef: Floats
    gradient: Floats
    loss: Floats
    first_loss: Floats
    direction: Floats  # the last one taken
    size: Floats  # the squared, preconditioned gradient before that step; 0 once a column can go no further
    tied: Mask  # features that share one scale
    further: Floats  # whitens the directions that the sketch took for flat, and are not
    measured_loss: Floats  # when the gradient last came from a pass, and not from adding up its changes


class ConjugateGradients:
    """Reaches the minimiser nearest to `start`.

    Too wide to whiten, features are scaled by their variances. Without a penalty that would lead to another
    minimiser if some depend on others, so a probe runs alongside: a random start with a target of 0. What is
    left of it in the end marks the dependent features, which are then fitted again on one common scale.
    """

    def __init__(self, objective: Objective, start: Floats, tol: float) -> None:
        self._objective, self._start, self._tol = objective, start, tol
        sketch = objective.sketch
        self._targets = start.shape[1]
        self._variance = sketch.variance + objective.penalty
        self._scaling = column_scaling(self._variance, 0.0)
        self._whitening = None if sketch.gram is None else whitening(sketch, objective.penalty)
        self._cached: tuple[Mask, Preconditioner] | None = None

    def begin(self, rows: int, guess: Floats | None = None) -> Search:
        """Measure the start, or a better `guess`. That takes a pass, unless the start is 0."""
        coef = self._start if guess is None else guess
        tied, further = np.zeros(len(coef), bool), coef[:, :0]
        if self._whitening is None:
            variances = self._variance[self._variance > 0]
            even = variances.max(initial=0) <= _UNEVEN * variances.min(initial=np.inf)
            if not self._objective.penalty and (even or rows <= len(variances)):
                tied[:] = True
            elif not self._objective.penalty:
                probe = np.random.default_rng(0).standard_normal(len(coef)) * np.sqrt(self._scaling.factors)
                return self._search_from(np.column_stack([coef, probe]), tied, further)
        elif self._whitening.flat.size and self._whitening.root.shape[1] < rows - 1:
            return self._begin_with_flat_directions(coef, tied, self._whitening.flat)
        return self._search_from(coef, tied, further, self._objective.at_start(coef) if guess is None else None)

    def _begin_with_flat_directions(self, coef: Floats, tied: Mask, flat: Floats) -> Search:
        """The same pass measures the directions that the sketch could not judge."""
        objective, fitted = self._objective, self._targets
        basis = in_noise_units(objective.sketch, flat)
        products, squares = objective.measure(np.hstack([coef, basis]), fitted)
        further = further_root(basis, products[:, fitted:], objective.penalty)
        return self._search_from(coef, tied, further, objective.penalised(coef, products[:, :fitted], squares[:fitted]))

    def step(self, search: Search) -> Search:
        """Go on by one pass."""
        moving = ~self._settled(search)
        if not moving.any() and search.coef.shape[1] > self._targets:
            tied = self._dependent(search)
            coef = np.where(tied[:, None], self._start, search.coef[:, : self._targets])
            return replace(self._search_from(coef, tied, search.further), first_loss=search.first_loss[:-1])
        if not moving.any() and self._is_stale(search):
            return replace(self._search_from(search.coef, search.tied, search.further), first_loss=search.first_loss)
        downhill = -self._precondition(search)
        size = -dots(search.gradient, downhill)
        direction = downhill + search.direction * _ratio(size, search.size, moving)
        curved, curvature = self._objective.at(direction, 0)
        # Whitened steps keep out of the null space by themselves, and may be as flat as the data is.
        moving &= curvature > (self._whitening is None) * _FLAT * (self._variance @ direction**2)
        slope = dots(search.gradient, direction)
        length = _ratio(-slope, curvature, moving)
        return replace(
            search,
            coef=search.coef + length * direction,
            gradient=search.gradient + length * curved,
            loss=np.maximum(search.loss + length * slope, 0),
            direction=direction,
            size=np.where(moving, size, 0),
        )

    def finished(self, search: Search) -> bool:
        probing = search.coef.shape[1] > self._targets
        unsure = self._is_stale(search) or (probing and self._dependent(search).any())
        return bool(self._settled(search).all() and not unsure)

    def coef(self, search: Search) -> Floats:
        return search.coef[:, : self._targets]

    def loss(self, search: Search) -> float:
        return float(search.loss[: self._targets].sum())

    def _search_from(self, coef: Floats, tied: Mask, further: Floats, known: Product | None = None) -> Search:
        gradient, loss = known or self._objective.at(coef, self._targets)
        sketch = self._objective.sketch
        first_loss = loss.copy()
        first_loss[: self._targets] = np.maximum(loss[: self._targets], sketch.target_squares / sketch.weight)
        return Search(coef, gradient, loss, first_loss, np.zeros_like(coef), np.ones_like(loss), tied, further, loss)

    def _precondition(self, search: Search) -> Floats:
        if self._whitening is not None:
            return self._whitening(search.gradient) + search.further @ (search.further.T @ search.gradient)
        if self._cached is None or self._cached[0] is not search.tied:
            self._cached = search.tied, column_scaling(self._variance, 0.0, search.tied)
        return self._cached[1](search.gradient)

    def _settled(self, search: Search) -> Mask:
        scaled = self._scaling(search.gradient) if self._whitening is None else self._precondition(search)
        tol = np.full(len(search.loss), _PROBE_TOL)
        tol[: self._targets] = self._tol
        size = dots(search.gradient, scaled)
        settled: Mask = small_enough(size, search.loss, search.first_loss, tol) | (search.size == 0)
        return settled

    def _is_stale(self, search: Search) -> bool:
        fallen = (search.loss < _STALE * search.measured_loss) & (search.measured_loss > _STALE * search.first_loss)
        return bool(fallen[: self._targets].any())

    def _dependent(self, search: Search) -> Mask:
        left: Mask = np.abs(search.coef[:, -1]) * np.sqrt(self._variance) > _PROBE_LEFT
        return left


def small_enough(size: Floats, loss: Floats, first_loss: Floats, tol: Floats | float) -> Mask:
    """Whether a gradient, in units of the target, is within `tol` of the root mean squared error."""
    wanted = tol**2 * np.maximum(loss, _PERFECT_FIT * first_loss)
    small: Mask = size <= np.maximum(wanted, _ROUNDING * first_loss)
    return small


def dots(left: Floats, right: Floats) -> Floats:
    """The dot product of each column with its partner."""
    products: Floats = np.einsum("ij,ij->j", left, right)
    return products


def _ratio(above: Floats, below: Floats, where: Mask) -> Floats:
    ratio: Floats = np.divide(above, below, out=np.zeros_like(above), where=where)
    return ratio
