"""A change of columns under which float64 sums lose no accuracy.

Summing ZᵀZ in float64 errs by about ε in each entry, which matters only in directions where the
columns nearly cancel. A basis removes those directions first: it shifts columns with large means, and
replaces each nearly dependent column by its residual on the others. The change is undone in double-double.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from scipy.linalg import lapack

from streamreg.block import Floats, InPlace, Ints, product
from streamreg.moments.doubled import Doubled, exact_product, leading_bits, power_of_two_above, unshifted
from streamreg.moments.fallback import gram_in_place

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
    return product(values.T, values)


def large_means(values: Floats, weights: Floats | None) -> Floats:
    """The mean of each column that is far from zero, else 0. A constant column gets its exact value."""
    step = max(1, len(values) // 256)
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

    def scaled() -> Floats:
        matrix = gram[:candidates, :candidates] * scale[:candidates]
        matrix *= scale[:candidates, None]
        np.fill_diagonal(matrix, 1)
        return matrix.T

    factor, failed = lapack.dpotrf(scaled(), clean=False, overwrite_a=True)
    order, rank = np.arange(len(gram)), candidates
    if failed or factor.diagonal().min(initial=1) ** 2 < least:
        factor, pivots, rank, _ = lapack.dpstrf(scaled(), tol=least, overwrite_a=True)
        order[:candidates], factor = pivots - 1, np.asfortranarray(factor[:rank, :rank])
    free, others = order[:rank], order[rank:]
    explained = _solve_upper(factor, gram[others][:, free].T * scale[others] * scale[free, None], transposed=True)
    unexplained = 1 - (explained**2).sum(axis=0)
    suspect = unexplained < least
    return free, others[suspect], unexplained[suspect], _solve_upper(factor, explained[:, suspect], transposed=False)


def _solve_upper(factor: Floats, right: Floats, transposed: bool) -> Floats:
    solution: Floats = lapack.dtrtrs(factor, right, trans=transposed)[0] if right.size else right
    return solution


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
        centred = np.outer(-means[1:], gram[0, 1:])
        centred += gram[1:, 1:]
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
        if len(suspects):
            residuals = basis._residuals(shifted)
            gram[basis.suspects] = (residuals if weights is None else residuals * weights) @ shifted
            gram[:, basis.suspects] = gram[basis.suspects].T
            gram[np.ix_(basis.suspects, basis.suspects)] = weighted_gram(residuals.T, weights)
        return (basis, gram) if not is_feature.any() or basis.suits(gram) else None

    def gram(self, values: Floats | InPlace, weights: Floats | None) -> tuple[Floats, Callable[[], None]]:
        """The float64 sums of these rows in this basis, and a function that puts `values` back as they were.

        A few columns are changed in place, which spares a copy of all the others.
        """
        if isinstance(values, InPlace):
            gram = None if len(self.delicate) else gram_in_place(values, weights, self.shift, self.suspects, self.fits)
            if gram is not None:
                return gram, lambda: None
            values = values.assembled()
        changed = self._changed
        if len(self._shifted) * (4 if values.strides[0] < values.strides[1] else 16) > len(self.shift):
            values, changed = values - self.shift, changed[:0]
        originals = values.T[changed]
        if len(changed) and len(self._shifted):
            values.T[changed] = originals - self.shift[changed, None]
        if len(self.suspects):
            values.T[self.suspects] = self._residuals(values)
        return weighted_gram(values, weights), partial(values.T.__setitem__, changed, originals)

    @cached_property
    def _shifted(self) -> Ints:
        return np.flatnonzero(self.shift)

    @cached_property
    def _changed(self) -> Ints:
        return np.union1d(self._shifted, self.suspects)

    def _residuals(self, values: Floats) -> Floats:
        """Suspects × rows, from shifted values."""
        if len(self.delicate) == len(self.suspects):
            return self._delicate_residuals(values)
        residuals: Floats = values.T[self.suspects] - self.fits.T @ values.T
        if len(self.delicate):
            residuals[self.delicate] = self._delicate_residuals(values)
        return residuals

    @cached_property
    def _delicate_directions(self) -> tuple[Ints, Floats, Floats, Floats]:
        """The columns involved, a bound on each, and the directions' leading bits and rest."""
        directions = -self.fits[:, self.delicate]
        directions[self.suspects[self.delicate], np.arange(len(self.delicate))] = 1
        involved = np.flatnonzero(directions.any(axis=1))
        bound = power_of_two_above(self.spread[involved])[:, None]
        directions = directions[involved] * bound
        top = leading_bits(directions, power_of_two_above(np.abs(directions).max(axis=0)), 22)
        return involved, bound, (top / bound).T.copy(), ((directions - top) / bound).T.copy()

    def _delicate_residuals(self, values: Floats) -> Floats:
        involved, bound, top_directions, rest_directions = self._delicate_directions
        columns = values.T[involved]
        top = leading_bits(columns, bound, 22)
        residuals: Floats = np.dot(rest_directions, columns)
        columns -= top
        # The leading parts multiply and cancel without rounding; the rest is 2**-22 of the whole.
        residuals += np.dot(top_directions, columns)
        residuals += np.dot(top_directions, top)
        return residuals

    def squares(self, gram: Floats) -> Floats:
        """The diagonal of sums in this basis, raised to the level below which a column does not matter."""
        floor: Floats = gram.diagonal() + _NEGLIGIBLE * gram[0, 0] * self.spread**2
        return floor

    def suits(self, gram: Floats) -> bool:
        """Whether sums in this basis are accurate in every direction that a fit can take."""
        return not len(_regress(gram, self.squares(gram), len(gram) - self.targets, _ACCEPTED)[1])

    def undo(self, sums: Doubled) -> Doubled:
        """Sums in this basis as sums of the original columns. `sums` is overwritten."""
        if len(suspects := self.suspects):
            fits, sizes = Doubled(self.fits), power_of_two_above(np.sqrt(sums.hi.diagonal()))
            rows = sums[suspects] + exact_product(sums, fits, 1 / sizes).T
            rows[:, suspects] = rows[:, suspects] + exact_product(rows, fits, 1 / sizes)
            sums[suspects] = sums.T[suspects] = rows
        return unshifted(sums, self.shift, self.shift)
