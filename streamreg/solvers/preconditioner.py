"""Approximate inverses of C + λI, where C is the covariance of the features.

Gradient steps reach the minimum-norm solution because they stay in the span of the rows. Each of these maps
that span to itself, so preconditioned steps do too.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack, qr

from streamreg.block import Floats, Mask
from streamreg.solvers.rows import spread
from streamreg.solvers.sketch import Sketch

# Shares of a feature's variance that the others leave unexplained:
_FLAT = 1e-12  # below this, a sketch cannot tell it from 0
_NEVER_FLAT = 1e-4
_DEPENDENT = 1e-20  # below this, neither can a pass over the rows
_ROUNDING = 1e-11  # a smaller part in a dependency, in standard deviations, is none


@dataclass(frozen=True)
class Diagonal:
    """One factor for each feature."""

    factors: Floats

    def __call__(self, gradient: Floats) -> Floats:
        return gradient * self.factors[:, None]


@dataclass(frozen=True)
class Whitening:
    """The pseudo-inverse root·rootᵀ, and the directions that it leaves out as too flat to judge."""

    root: Floats
    flat: Floats

    def __call__(self, gradient: Floats) -> Floats:
        direction: Floats = np.dot(self.root, np.dot(self.root.T, gradient))
        return direction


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
    flat_below = np.clip(10 * (sketch.rounding[live] * varying[live] / scale[live] ** 2).max(), _FLAT, _NEVER_FLAT)
    factor, pivots, rank, _ = lapack.dpstrf(matrix.T, tol=flat_below, overwrite_a=True)
    order = live[pivots - 1]
    inverse = np.triu(lapack.dtrtri(factor[:rank, :rank])[0])
    root = np.zeros((width, rank))
    root[order[:rank]] = inverse / scale[order[:rank], None]
    parts = np.vstack([-inverse @ factor[:rank, rank:], np.eye(len(live) - rank)])
    parts[np.abs(parts) < _ROUNDING] = 0
    flat = spread(parts / scale[order, None], order, width)
    if 2 * rank >= len(live):
        return Whitening(_without(root, flat), flat)
    rows = _orthonormal(spread(np.triu(factor[:rank]).T * scale[order, None], order, width))  # the smaller basis
    return Whitening(rows @ (rows.T @ root), flat)


def in_noise_units(sketch: Sketch, directions: Floats) -> Floats:
    """A basis of those directions, along each of which rounding alone gives a variance of 1."""
    noise = np.sqrt(sketch.rounding + _DEPENDENT * sketch.variance)
    varying = sketch.varying
    basis: Floats = np.linalg.qr(noise[varying, None] * directions[varying])[0] / noise[varying, None]
    return spread(basis, np.flatnonzero(varying), len(noise))


def further_root(basis: Floats, covariance: Floats, penalty: float) -> Floats:
    """Whiten the real ones among some flat directions, given the covariance times their `in_noise_units`.

    They are real where columns are only nearly dependent, or where rare rows cancelled in the sketch.
    """
    variances, mixes = np.linalg.eigh(basis.T @ covariance)
    real = variances > max(1, _FLAT * variances.max())
    root = _without(basis @ mixes[:, real], basis @ mixes[:, ~real]) if real.any() else basis[:, :0]
    whitened: Floats = root / np.sqrt(variances[real] + penalty * (root**2).sum(axis=0))
    return whitened


def _without(vectors: Floats, directions: Floats) -> Floats:
    """What is left of the vectors at right angles to the directions, in the user's units."""
    if not directions.size:
        return vectors
    basis = _orthonormal(directions)
    return vectors - basis @ (basis.T @ vectors)


def _orthonormal(vectors: Floats) -> Floats:
    # Householder QR copes with rows of very different sizes when the largest come first.
    by_size = np.argsort(-np.abs(vectors).max(axis=1))
    return spread(qr(vectors[by_size], mode="economic", pivoting=True, check_finite=False)[0], by_size, len(vectors))
