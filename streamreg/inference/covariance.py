"""Covariances of the coefficients: classical, and sandwiches."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from streamreg.block import Floats, Mask
from streamreg.inference.inverse import Inverse, congruent
from streamreg.moments.normal import NormalEquations


@dataclass(frozen=True, repr=False)
class Covariance:
    """`root @ middle @ root.T + root @ cross.T + cross @ root.T + own`, for one target.

    `cross` and the sparse `own` are zero but for the dummies of the largest category.
    """

    root: Floats
    middle: Floats
    cross: Floats
    own: Any
    df: float = np.nan  # of the t and F distributions that go with it

    def scaled(self, factor: float, df: float) -> "Covariance":
        return Covariance(self.root, self.middle * factor, self.cross * factor, self.own * factor, df)

    def __add__(self, other: "Covariance") -> "Covariance":
        return replace(
            self, middle=self.middle + other.middle, cross=self.cross + other.cross, own=self.own + other.own
        )

    def variances(self) -> Floats:
        variances: Floats = np.einsum("ij,ij->i", self.root @ self.middle + 2 * self.cross, self.root)
        variances += self.own.diagonal()
        return variances

    def of(self, combinations: Any) -> Floats:
        """The covariance matrix of the combinations of terms in the rows of a sparse matrix."""
        root = combinations @ self.root
        half = (root @ self.middle / 2 + combinations @ self.cross) @ root.T
        matrix: Floats = half + half.T + (combinations @ self.own @ combinations.T).toarray()
        return matrix


def classical(inverse: Inverse) -> Covariance:
    """(XᵀX)⁻¹, which is still to be scaled by σ²."""
    root = inverse.root
    return Covariance(root, np.eye(root.shape[1]), np.zeros(root.shape), sparse.diags_array(inverse.own))


def row_sandwich(inverse: Inverse, meat: NormalEquations) -> Covariance:
    """(XᵀX)⁻¹ M (XᵀX)⁻¹, where M holds the sums of the rows weighted by their squared residuals."""
    middle, product = congruent(meat, inverse.root)
    own = sparse.diags_array(inverse.own**2 * meat.squares()[: len(inverse.own)])
    return Covariance(inverse.root, middle, inverse.own[:, None] * product, own)


def cluster_sandwich(inverse: Inverse, scores: Iterable[tuple[Floats, Any]], jointly: Mask) -> Covariance:
    """(XᵀX)⁻¹ Σ ggᵀ (XᵀX)⁻¹ over the score g of each cluster.

    Scores come some clusters at a time, as `g @ root` and as a sparse matrix, or None, with g for the dummies.
    Between two dummies of the largest category, the result is right only if both are marked `jointly`.
    """
    root, own = inverse.root, inverse.own
    middle, cross = np.zeros((root.shape[1],) * 2), np.zeros(root.shape)
    paired, squares = sparse.csr_array((len(own), len(own))), np.zeros(len(own))
    for whitened, dummies in scores:
        middle += np.dot(whitened.T, whitened)
        if dummies is not None:
            dummies = sparse.hstack([sparse.csr_array((len(whitened), 1)), dummies], "csr")  # for the intercept
            cross += dummies.T @ whitened
            squares += dummies.power(2).sum(axis=0)
            chosen = dummies @ sparse.diags_array(own * jointly)
            paired += chosen.T @ chosen
    return Covariance(root, middle, own[:, None] * cross, paired + sparse.diags_array(own**2 * squares * ~jointly))
