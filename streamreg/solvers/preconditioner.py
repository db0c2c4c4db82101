"""Approximate inverses of C + λI, where C is the covariance of the features.

Gradient steps reach the minimum-norm solution because they stay in the span of the rows. Each of these maps
that span to itself, so preconditioned steps do too.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import lapack, qr

from streamreg.block import Floats, Ints, Mask
from streamreg.solvers.rows import spread
from streamreg.solvers.sketch import Sketch

_DEPENDENT = 1e-12  # a feature with less of its variance unexplained follows from the others
_MISSED = 1e-14  # a share of the loss beyond what rounding, even to float32, leaves in a null direction
_ROUNDING = 1e-11  # a smaller part in a dependency, in standard deviations, is none


@dataclass(frozen=True)
class Diagonal:
    """One factor for each feature."""

    factors: Floats

    def __call__(self, gradient: Floats) -> Floats:
        return gradient * self.factors[:, None]


@dataclass(frozen=True)
class NullSpace:
    """The directions in which the sketched rows do not move, by whichever orthonormal basis is smaller."""

    basis: Floats
    within: Mask | None = None  # if given, the basis is of the rows, and this is what it leaves of those features

    def part(self, vectors: Floats) -> Floats:
        along: Floats = self.basis @ (self.basis.T @ vectors)
        return along if self.within is None else vectors * self.within[:, None] - along

    def shares(self) -> Floats:
        """How much of each feature lies in it."""
        along: Floats = (self.basis**2).sum(axis=1)
        return along if self.within is None else np.maximum(self.within - along, 0)


@dataclass(frozen=True)
class Whitening:
    """The pseudo-inverse root·rootᵀ, and a plain step of `null_rate` in the directions that it leaves out."""

    root: Floats
    null_space: NullSpace
    null_rate: float = 0.0

    def __call__(self, gradient: Floats) -> Floats:
        direction: Floats = np.dot(self.root, np.dot(self.root.T, gradient))
        if self.null_rate:
            direction += self.null_rate * self.null_space.part(gradient)
        return direction

    def misses(self, gradient: Floats, variance: Floats, loss: Floats) -> bool:
        """Whether the gradient shows that the data moves in a direction left out."""
        unexplained = (self.null_space.part(gradient) ** 2).sum(axis=0)
        return bool((unexplained > _MISSED * (variance @ self.null_space.shares()) * loss).any())

    def covering(self, variance: Floats) -> "Whitening":
        """Step in the directions left out too."""
        shares = self.null_space.shares()
        return replace(self, null_rate=shares.sum() / (variance @ shares))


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
        return Whitening(np.zeros((width, 0)), NullSpace(np.zeros((width, 0))))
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
    if rank == len(live):
        return Whitening(root, NullSpace(np.zeros((width, 0))))
    if 2 * rank < len(live):
        rows = np.triu(factor[:rank]).T * scale[order, None]
        null_space = NullSpace(_orthonormal(rows, order, width), scale > 0)
    else:
        parts = np.vstack([-inverse @ factor[:rank, rank:], np.eye(len(live) - rank)])
        parts[np.abs(parts) < _ROUNDING] = 0
        null_space = NullSpace(_orthonormal(parts / scale[order, None], order, width))
    return Whitening(root - null_space.part(root), null_space)


def _orthonormal(vectors: Floats, features: Ints, width: int) -> Floats:
    # Householder QR copes with rows of very different sizes when the largest come first.
    by_size = np.argsort(-np.abs(vectors).max(axis=1))
    basis = qr(vectors[by_size], mode="economic", pivoting=True, check_finite=False)[0]
    return spread(basis, features[by_size], width)
