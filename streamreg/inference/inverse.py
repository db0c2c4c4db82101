"""The inverse of XᵀX, in a form that never holds levels × levels numbers."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import cholesky, solve_triangular

from streamreg.block import Floats, Mask
from streamreg.moments.doubled import Doubled
from streamreg.moments.normal import NormalEquations
from streamreg.solvers.exact import Solution

_IN_ROW_SPACE = 1e-6  # float32 columns depend on one another only this closely


@dataclass(frozen=True, repr=False)
class Inverse:
    """A generalised inverse `root @ root.T + diag(own)` over the terms [1, features].

    The columns of `X @ root` are orthonormal, and orthogonal to the dummies of the largest category.
    `own` is 1 / count for those dummies, and 0 for all other terms.
    """

    root: Floats
    own: Floats
    identified: Mask
    null_space: Floats  # terms × directions in which the fit does not change
    empty: Mask  # dummies without rows, which `null_space` leaves out

    @classmethod
    def of(cls, equations: NormalEquations, solution: Solution) -> "Inverse":
        terms, elimination = 1 + equations.features, solution.elimination
        root = elimination.inverse_root()[:terms]
        # The float64 factor is nearly right; measuring it against the exact sums gives the last digits.
        near_identity = congruent(equations, root)[0]
        root = solve_triangular(cholesky(near_identity), root.T, trans="T").T
        own, counts = np.zeros(terms), equations.counts.hi
        own[equations.absorbed[counts > 0]] = 1 / counts[counts > 0]
        empty = np.isin(np.arange(terms), elimination.empty)
        return cls(np.ascontiguousarray(root), own, solution.identified, elimination.null_space[:terms], empty)

    @property
    def rank(self) -> int:
        """The number of parameters, the intercept among them."""
        return int(self.root.shape[1] + np.count_nonzero(self.own))

    def diagonal(self) -> Floats:
        diagonal: Floats = np.einsum("ij,ij->i", self.root, self.root) + self.own
        return diagonal

    def times(self, vector: Floats) -> Floats:
        return self.root @ (vector @ self.root) + self.own * vector

    def estimable(self, combinations: Floats) -> Mask:
        """For each row of a matrix over the terms, dense or sparse: whether all minimisers agree on it."""
        sizes = abs(combinations)
        outside = np.abs(combinations @ self.null_space) > _IN_ROW_SPACE * (sizes @ np.abs(self.null_space))
        estimable: Mask = ~outside.any(axis=1) & (sizes @ self.empty.astype(float) == 0)
        return estimable


def congruent(equations: NormalEquations, root: Floats) -> tuple[Floats, Floats]:
    """`root.T @ S @ root` and `S @ root` for the sums S of [1, features], without cancellation."""
    padded = Doubled(np.vstack([root, np.zeros((equations.targets, root.shape[1]))]))
    product = equations.times(padded)
    return (padded.T @ product).hi, product.hi[: len(root)]
