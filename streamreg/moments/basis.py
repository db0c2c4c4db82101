"""A change of columns under which float64 sums lose no accuracy.

Summing ZᵀZ in float64 errs by about ε in each entry, which matters only in directions where the
columns nearly cancel. A basis removes those directions first: it shifts columns with large means, and
replaces each nearly dependent column by its residual on the others. The change is undone in double-double.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import lapack, solve_triangular

from streamreg.block import Floats, Ints
from streamreg.moments.doubled import Doubled, leading_bits, power_of_two_above, unshifted

_LARGE_MEAN = 4.0  # in standard deviations
# Shares of a column's variance that the other columns leave unexplained:
_SUSPECT = 2.0**-8  # below this, the column is replaced by its residual
_DELICATE = 2.0**-26  # below this, that residual is computed with extra bits
_DEPENDENT = 2.0**-43  # below this, float64 sums cannot tell it from zero
_ACCEPTED = 2.0**-13  # sums in a basis stand while every share, of the uncentred square, is above this
_NEGLIGIBLE = 2.0**-64  # a residual this small adds no error that double-double could hold
_NARROW = 32


def weighted_gram(values: Floats, weights: Floats | None) -> Floats:
    if weights is not None:
        values = values * np.sqrt(weights)[:, None]
    gram: Floats = np.dot(values.T, values)  # unlike @ and scipy's syrk, this always releases the GIL
    return gram


def large_means(values: Floats, weights: Floats | None) -> Floats:
    """The mean of each column that is far from zero, else 0. A constant column gets its exact value."""
    step = max(1, len(values) // 512)
    sample = values[::step] - values[0]
    shares = np.ones(len(sample)) if weights is None else weights[::step] + np.finfo(float).tiny
    shares /= shares.sum()
    offset = shares @ sample
    means = values[0] + offset
    means[0] = 0
    return np.where(means**2 > _LARGE_MEAN**2 * (shares @ (sample - offset) ** 2), means, 0.0)


def _regress(gram: Floats, squares: Floats, candidates: int, least: float) -> tuple[Ints, Ints, Floats, Floats]:
    """Split the columns into free ones, chosen among the first `candidates`, and suspects.

    Returns both, the share of each suspect's `squares` that the free ones leave unexplained (below `least`),
    and its slopes on them, with every column scaled to 1.
    """
    scale = 1 / np.sqrt(np.where(squares > 0, squares, 1))
    scaled = gram * scale
    scaled *= scale[:, None]
    np.fill_diagonal(scaled, 1)
    factor, failed = lapack.dpotrf(scaled.T[:candidates, :candidates], clean=False)
    order, rank = np.arange(len(gram)), candidates
    if failed or factor.diagonal().min(initial=1) ** 2 < least:
        factor, pivots, rank, _ = lapack.dpstrf(scaled.T[:candidates, :candidates], tol=least)
        order[:candidates], factor = pivots - 1, factor[:rank, :rank]
    free, others = order[:rank], order[rank:]
    explained = solve_triangular(factor, scaled[np.ix_(free, others)], trans="T", check_finite=False)
    unexplained = 1 - (explained**2).sum(axis=0)
    suspect = unexplained < least
    slopes = solve_triangular(factor, explained[:, suspect], check_finite=False)
    return free, others[suspect], unexplained[suspect], slopes


@dataclass(frozen=True)
class Basis:
    shift: Floats
    suspects: Ints
    fits: Floats  # columns × suspects: what is taken from each suspect, in terms of the shifted others
    delicate: Ints  # positions among the suspects
    spread: Floats  # the root mean square of each shifted column
    targets: int

    @classmethod
    def choose(cls, values: Floats, weights: Floats | None, targets: int) -> "tuple[Basis, Floats] | None":
        """A basis that suits these rows and their sums in it, or None where exact products are the better way."""
        shift = large_means(values, weights)
        shifted = values - shift if shift.any() else values
        gram = weighted_gram(shifted, weights)
        means = gram[0] / gram[0, 0]
        centred = gram[1:, 1:] - np.outer(means[1:], gram[0, 1:])
        features = len(centred) - targets
        free, suspects, unexplained, slopes = _regress(centred, centred.diagonal(), features, _SUSPECT)
        is_feature = suspects < features
        delicate = is_feature & (unexplained < _DELICATE)
        # Extra bits cost a few passes over each column involved, so leave out slopes that are only noise.
        slopes[delicate & (slopes**2 * len(gram) < np.maximum(unexplained, 1e-21))] = 0
        # A copy, a total or a dummy is routine. Narrow data that is tangled beyond that, such as powers of
        # one column, loses digits in any basis, and costs little more on the careful path.
        tangled = is_feature & ((unexplained > _DEPENDENT) | slopes.all(axis=0))
        if features <= _NARROW and 8 * tangled.sum() > features:
            return None
        scale = np.sqrt(np.where(centred.diagonal() > 0, centred.diagonal(), 1))
        fits = np.zeros((len(gram), len(suspects)))
        fits[1 + free] = slopes * scale[suspects] / scale[free, None]
        fits[0] = means[1 + suspects] - means @ fits
        basis = cls(shift, 1 + suspects, fits, np.flatnonzero(delicate), np.sqrt(gram.diagonal() / gram[0, 0]), targets)
        with basis._residuals_in(shifted) as residuals:
            gram[basis.suspects] = np.dot(residuals.T if weights is None else residuals.T * weights, shifted)
        gram[:, basis.suspects] = gram[basis.suspects].T
        among = np.ix_(basis.suspects, basis.suspects)
        gram[among] = (gram[among] + gram[among].T) / 2  # each pair was rounded in two orders
        return (basis, gram) if not is_feature.any() or basis.suits(gram) else None

    def gram(self, values: Floats, weights: Floats | None) -> Floats:
        """The float64 sums of these rows in this basis."""
        if self._shifts:
            values = values - self.shift
        if not len(self.suspects):
            return weighted_gram(values, weights)
        with self._residuals_in(values):
            return weighted_gram(values, weights)

    @cached_property
    def _shifts(self) -> bool:
        return bool(self.shift.any())

    @contextmanager
    def _residuals_in(self, values: Floats) -> Iterator[Floats]:
        """Put the residuals in place of the suspects for a while, which spares a copy of the other columns."""
        originals = values[:, self.suspects]
        residuals = (
            originals - np.dot(values, self.fits) if len(self.delicate) < len(self.suspects) else originals.copy()
        )
        if len(self.delicate):
            residuals[:, self.delicate] = self._delicate_residuals(values)
        values[:, self.suspects] = residuals
        yield residuals
        values[:, self.suspects] = originals

    def _delicate_residuals(self, values: Floats) -> Floats:
        directions = -self.fits[:, self.delicate]
        directions[self.suspects[self.delicate], np.arange(len(self.delicate))] = 1
        involved = np.flatnonzero(directions.any(axis=1))
        bound = power_of_two_above(self.spread[involved])[:, None]
        columns, directions = values.T[involved], directions[involved] * bound
        top_directions = leading_bits(directions, power_of_two_above(np.abs(directions).max(axis=0)), 22)
        top = leading_bits(columns, bound, 22)
        small = np.dot(((directions - top_directions) / bound).T, columns)
        columns -= top
        top_directions = (top_directions / bound).T
        # The leading parts multiply and cancel without rounding; the rest is 2**-22 of the whole.
        residuals: Floats = np.dot(top_directions, top) + (np.dot(top_directions, columns) + small)
        return residuals.T

    def squares(self, gram: Floats) -> Floats:
        """The diagonal of sums in this basis, raised to the level below which a column does not matter."""
        floor: Floats = gram.diagonal() + _NEGLIGIBLE * gram[0, 0] * self.spread**2
        return floor

    def suits(self, gram: Floats) -> bool:
        """Whether sums in this basis are accurate in every direction that a fit can take."""
        return not len(_regress(gram, self.squares(gram), len(gram) - self.targets, _ACCEPTED)[1])

    def undo(self, sums: Doubled) -> Doubled:
        """Sums in this basis as sums of the original columns. `sums` is overwritten."""
        if len(self.suspects):
            fits = Doubled(self.fits.T)
            for view in (sums, sums.T):
                view[self.suspects] = view[self.suspects] + fits @ view
        return unshifted(sums, self.shift, self.shift)
