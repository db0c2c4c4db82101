"""The closed form: ridge, full rank, or minimum norm."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from scipy.linalg import qr, solve_triangular

from streamreg.block import Floats, Mask
from streamreg.moments.doubled import Doubled
from streamreg.moments.normal import NormalEquations
from streamreg.solvers.cholesky import Cholesky
from streamreg.solvers.elimination import Elimination


@dataclass(frozen=True)
class Solution:
    coef: Floats  # targets × features
    intercept: Floats
    rank: int  # of the features, centred where there is an intercept
    identified: Mask  # for the intercept and each feature: whether every minimiser agrees on it
    _eliminate: Callable[[], Elimination]

    @cached_property
    def elimination(self) -> Elimination:
        return self._eliminate()


def solve(equations: NormalEquations, penalty: Floats | float = 0.0, intercept: bool = True) -> Solution:
    """Minimise Σ sᵢ(xᵢ·w + b − yᵢ)² + Σ penaltyⱼwⱼ², taking the smallest ‖w‖ where there is a choice."""
    features = equations.features
    penalty = np.full(features, penalty, float)
    eliminate = partial(Elimination, equations, penalty, intercept)
    if (plain := _well_conditioned_fit(equations, penalty, intercept)) is not None:
        return Solution(np.ascontiguousarray(plain[1:].T), plain[0], features, np.ones(1 + features, bool), eliminate)
    elimination = eliminate()
    fit = -elimination.residual_directions(np.arange(1 + features, equations.size))[: 1 + features]
    null_space = elimination.null_space[: 1 + features]
    identified = np.count_nonzero(null_space, axis=1) == 0
    identified[elimination.empty] = False
    if null_space.size:
        fit = _minimum_norm(fit, null_space)
    rank = features - len(elimination.dependent) - len(elimination.empty)
    return Solution(np.ascontiguousarray(fit.hi[1:].T), fit.hi[0], rank, identified, lambda: elimination)


def _well_conditioned_fit(equations: NormalEquations, penalty: Floats, intercept: bool) -> Floats | None:
    """[b, w] for each target in one step, where the sums are plainly of full rank."""
    if len(equations.absorbed) or not equations.features:
        return None
    unknowns = slice(0 if intercept else 1, 1 + equations.features)
    matrix = equations.gram[unknowns, unknowns].plus_diagonal(np.concatenate([[0.0], penalty])[unknowns])
    block = Cholesky.if_conditioned(matrix, max(1e-7, (8 * equations.precision.max()) ** 2))
    if block is None:
        return None
    fit = np.zeros((unknowns.stop, equations.targets))
    fit[unknowns] = block.solve(equations.gram[unknowns, unknowns.stop :], accuracy=1e-20).hi
    return fit


def _minimum_norm(fit: Doubled, null_space: Floats) -> Doubled:
    """Move [b, w] along the null space to the smallest ‖w‖, in the user's units."""
    null_space = null_space[:, np.count_nonzero(null_space[1:], axis=0) > 1]  # constant columns are at 0
    if not null_space.size:
        return fit
    size = np.abs(null_space[1:]).max(axis=1)
    # Householder QR copes with rows of very different sizes when the largest come first.
    involved = 1 + np.argsort(-size)[: np.count_nonzero(size)]
    orthogonal, triangle, order = qr(null_space[involved], mode="economic", pivoting=True, check_finite=False)
    directions = Doubled(null_space[:, order])
    for _ in range(3):
        fit = fit - directions @ Doubled(solve_triangular(triangle, orthogonal.T @ fit.hi[involved]))
    return fit
