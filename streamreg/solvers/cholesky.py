"""A float64 Cholesky solve, refined against double-double sums."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack

from streamreg.block import Floats
from streamreg.moments.doubled import Doubled, exact_product, power_of_two_above

_MOST_REFINEMENTS = 8


@dataclass(frozen=True)
class Cholesky:
    """A matrix that is well conditioned once it is scaled to a diagonal near 1."""

    scale: Floats  # a column of powers of two
    matrix: Doubled
    factor: Floats  # of the scaled matrix

    @classmethod
    def if_conditioned(cls, matrix: Doubled, least: float) -> "Cholesky | None":
        """The factorisation, unless the scaled matrix may have an eigenvalue below about `least`."""
        scale = 1 / power_of_two_above(np.sqrt(matrix.hi.diagonal()))[:, None]
        scaled = matrix.hi * scale
        scaled *= scale.T
        factor, failed = lapack.dpotrf(scaled.T, clean=False, overwrite_a=True)
        return None if failed or lapack.dpocon(factor, 1.0)[0] < least else cls(scale, matrix, factor)

    def solve(self, right: Doubled, accuracy: float = 1e-29) -> Doubled:
        """The solution, to this share of each column's largest scaled entry."""
        scale = self.scale
        first = lapack.dpotrs(self.factor, right.hi * scale)[0]
        solution, size = Doubled(first * scale), np.abs(first).max(axis=0) + 1e-300
        rate = None
        for _ in range(_MOST_REFINEMENTS):
            product = exact_product(self.matrix, solution, scale[:, 0])
            # The high parts agree to many digits, so their difference is exact.
            correction = lapack.dpotrs(self.factor, ((right.hi - product.hi) + (right.lo - product.lo)) * scale)[0]
            solution = solution + correction * scale
            change = (np.abs(correction) / size).max()
            rate = rate or change
            if change * rate <= accuracy:
                break
        return solution
