"""The pass that every full-batch step needs: Xᵀ(X·coef − y), about the means."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from streamreg.block import Floats
from streamreg.solvers.rows import Rows
from streamreg.solvers.sketch import NARROW

_MOST_RESIDUALS = 1 << 22


class Product(NamedTuple):
    """For residuals r = X·coef − y, the weighted sums or means of x·r and of r², by column of `coef`."""

    gradient: Floats
    squares: Floats

    def __add__(self, other: Any) -> "Product":
        return Product(self.gradient + other.gradient, self.squares + other.squares)


@dataclass(frozen=True)
class Query:
    """Only the first `fitted` columns of `coef` have a target: the others give the covariance times them."""

    coef: Floats
    fitted: int
    mean: Floats
    target_mean: Floats


class Multiplier:
    """Folds rows into the `Product` for a query."""

    def __init__(self, query: Query) -> None:
        self._query = query
        self._columns = np.ascontiguousarray(query.coef.T)
        self._gradient = np.zeros_like(self._columns)
        self._squares = np.zeros(len(self._columns))
        # The sparse features that are summed in place, and what their means add to each residual.
        self._sparse_from = len(query.mean)
        self._sparse_offset: Floats | None = None
        self._totals = np.zeros(len(self._columns))

    def add(self, rows: Rows) -> None:
        query = self._query
        if len(rows) * len(self._columns) > _MOST_RESIDUALS and len(rows) > 1:
            for half in (slice(len(rows) // 2), slice(len(rows) // 2, None)):
                self.add(rows.take(half))
            return
        in_place = rows.sparse is not None and rows.width > NARROW
        plain = replace(rows, sparse=None) if in_place else rows
        plain = plain.about(query.mean[: plain.width], query.target_mean)
        residuals = plain.times(query.coef[: plain.width])
        residuals[:, : query.fitted] -= plain.targets[:, : query.fitted]
        if in_place:
            residuals = self._add_sparse(rows, residuals)
        self._gradient[:, : plain.width] += plain.correlate(residuals).T
        self._squares += rows.squares(residuals)

    def total(self) -> Product:
        sparse = slice(self._sparse_from, None)
        self._gradient[:, sparse] -= np.outer(self._totals, self._query.mean[sparse])
        return Product(self._gradient.T, self._squares)

    def _add_sparse(self, rows: Rows, residuals: Floats) -> Floats:
        from streamreg.solvers import kernels

        sparse = slice(rows.split, None)
        if self._sparse_offset is None:
            self._sparse_from = rows.split
            self._sparse_offset = self._columns[:, sparse] @ self._query.mean[sparse]
        residuals = np.subtract(residuals, self._sparse_offset, order="F")
        matrix = rows.sparse.indptr, rows.sparse.indices, rows.sparse.data
        for coef, residual, gradient in zip(self._columns, residuals.T, self._gradient, strict=True):
            kernels.multiply(*matrix, rows.shares, coef[sparse], residual, gradient[sparse])
        self._totals += rows.weighted(residuals).sum(axis=0)
        return residuals
