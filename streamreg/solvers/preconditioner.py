"""Approximate inverses of C + λI, where C is the covariance of the features.

Gradient steps reach the minimum-norm solution because they stay in the span of the rows. Each of these maps
that span to itself, so preconditioned steps do too.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import lapack, qr

from streamreg.block import Floats, Mask
from streamreg.solvers.sketch import Sketch

_DEPENDENT = 1e-12  # a feature with less of its variance unexplained follows from the others
_ROUNDING = 1e-11  # a smaller part in a dependency, in standard deviations, is none


@dataclass(frozen=True)
class Diagonal:
    """One factor for each feature."""

    factors: Floats

    def __call__(self, gradient: Floats) -> Floats:
        return gradient * self.factors[:, None]


@dataclass(frozen=True)
class Whitening:
    """The pseudo-inverse root·rootᵀ, and a plain step of `null_rate` in the directions that it leaves out."""

    root: Floats
    null_space: Floats  # orthonormal in the user's units
    null_rate: float = 0.0

    def __call__(self, gradient: Floats) -> Floats:
        direction: Floats = np.dot(self.root, np.dot(self.root.T, gradient))
        if self.null_rate:
            direction += self.null_rate * (self.null_space @ (self.null_space.T @ gradient))
        return direction

    def misses(self, gradient: Floats, variance: Floats, loss: Floats) -> bool:
        """Whether the gradient shows that the data moves in a direction left out."""
        unexplained = ((self.null_space.T @ gradient) ** 2).sum(axis=0)
        return bool((unexplained > _DEPENDENT / 100 * self._null_variance(variance) * loss).any())

    def covering(self, variance: Floats) -> "Whitening":
        """Step in the directions left out too."""
        return replace(self, null_rate=1 / self._null_variance(variance))

    def _null_variance(self, variance: Floats) -> float:
        return float((variance @ self.null_space**2).max(initial=0.0))


Preconditioner = Diagonal | Whitening


def column_scaling(variance: Floats, penalty: float, tied: Mask | None = None) -> Diagonal:
    """Divide by each variance. Features that may depend on one another must be `tied` to one factor."""
    scale = variance + penalty
    moving = scale > 0
    if tied is not None and (tied := tied & moving).any():
        scale[tied] = scale[tied].mean()
    return Diagonal(np.divide(1, scale, out=np.zeros_like(scale), where=moving))


def whitening(sketch: Sketch, penalty: float) -> Whitening:
    """Invert the sketched covariance. Its rank is judged on scaled features, so units do not matter."""
    assert sketch.gram is not None
    varying = sketch.varying
    scale = np.sqrt(sketch.variance + penalty)
    live = np.flatnonzero(scale)
    width = len(scale)
    if not len(live):
        return Whitening(np.zeros((width, 0)), np.zeros((width, 0)))
    unit = varying[live] / (scale[live] * np.sqrt(sketch.weight))
    matrix = sketch.gram[np.ix_(live, live)]
    matrix *= unit
    matrix *= unit[:, None]
    np.fill_diagonal(matrix, 1)
    factor, pivots, rank, _ = lapack.dpstrf(matrix.T, tol=_DEPENDENT, overwrite_a=True)
    order = live[pivots - 1]
    inverse = np.triu(lapack.dtrtri(factor[:rank, :rank])[0])
    root = np.zeros((width, rank))
    root[order[:rank]] = inverse / scale[order[:rank], None]
    null_space = np.zeros((width, len(live) - rank))
    if null_space.size:
        parts = np.vstack([-inverse @ factor[:rank, rank:], np.eye(len(live) - rank)])
        parts[np.abs(parts) < _ROUNDING] = 0
        parts /= scale[order, None]
        # Householder QR copes with rows of very different sizes when the largest come first.
        by_size = np.argsort(-np.abs(parts).max(axis=1))
        null_space[order[by_size]] = qr(parts[by_size], mode="economic", pivoting=True, check_finite=False)[0]
        root -= null_space @ (null_space.T @ root)
    return Whitening(root, null_space)
