"""Rows as the gradient methods see them: a matrix to multiply by, centred without being rewritten."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse as sp

from streamreg.block import Floats, Ints, product

# Subtracting a mean after multiplying loses as many digits as the mean is larger than the spread.
_FAR_FROM_ZERO = 100.0

COMPILED_BELOW = 64  # smaller batches cost more in numpy's overhead than in arithmetic


@dataclass(frozen=True)
class Rows:
    """The features [dense, sparse] − offset, with targets and weights."""

    dense: Floats
    sparse: Any  # a CSR matrix, or None
    targets: Floats  # rows × targets
    weights: Floats | None = None
    offset: Floats | None = None
    precision: Floats | None = None  # for each dense feature, the relative spacing of its stored type

    def __len__(self) -> int:
        return len(self.targets)

    @property
    def split(self) -> int:
        """The number of dense features, which come first."""
        return int(self.dense.shape[1])

    @property
    def width(self) -> int:
        return self.split + (0 if self.sparse is None else int(self.sparse.shape[1]))

    @property
    def nbytes(self) -> int:
        return int(self.dense.nbytes + self.targets.nbytes + (0 if self.sparse is None else 12 * self.sparse.nnz))

    @property
    def weight(self) -> float:
        return float(len(self) if self.weights is None else self.weights.sum())

    @property
    def shares(self) -> Floats:
        """The weight of each row."""
        return np.ones(len(self)) if self.weights is None else self.weights

    def take(self, rows: Ints | slice) -> "Rows":
        sparse = None if self.sparse is None else self.sparse[rows]
        weights = None if self.weights is None else self.weights[rows]
        return Rows(self.dense[rows], sparse, self.targets[rows], weights, self.offset)

    def weighted(self, columns: Floats) -> Floats:
        return columns if self.weights is None else columns * self.weights[:, None]

    def squares(self, columns: Floats) -> Floats:
        """The weighted sum of squares of each column."""
        squares: Floats = np.einsum("ij,ij->j", self.weighted(columns), columns)
        return squares

    def times(self, coef: Floats) -> Floats:
        """X·coef, for `coef` as features × any."""
        result = product(self.dense, coef[: self.split])
        if self.sparse is not None:
            result += self.sparse @ coef[self.split :]
        if self.offset is not None:
            result -= self.offset @ coef
        return result

    def correlate(self, columns: Floats) -> Floats:
        """XᵀS·columns, where S holds the weights."""
        columns = self.weighted(columns)
        result = product(self.dense.T, columns)
        if self.sparse is not None:
            result = np.vstack([result, self.sparse.T @ columns])
        if self.offset is not None:
            result -= np.outer(self.offset, columns.sum(axis=0))
        return result

    def about(self, mean: Floats, target_mean: Floats) -> "Rows":
        """The rows with the given means taken off."""
        near, origin = self._near_zero()
        return replace(near, targets=self.targets - target_mean, offset=mean - origin)

    def centred(self, intercept: bool) -> tuple["Rows", Floats, Floats]:
        """The rows about their own means, and those means. Without an intercept the means count as 0."""
        if not intercept:
            return self, np.zeros(self.width), np.zeros(self.targets.shape[1])
        near, origin = self._near_zero()
        offset = near.correlate(np.ones((len(self), 1)))[:, 0] / self.weight
        first = self.targets[0]
        target_mean = first + self.weighted(self.targets - first).sum(axis=0) / self.weight
        return replace(near, targets=self.targets - target_mean, offset=offset), origin + offset, target_mean

    def compressed(self, origin: Floats | float = 0.0) -> tuple[Any, Any, Floats]:
        """[dense − origin, sparse] as the row starts, column numbers and values of a CSR matrix."""
        if not self.split and self.sparse is not None:
            return self.sparse.indptr, self.sparse.indices, self.sparse.data
        values = (np.subtract(self.dense, origin, order="C") if np.any(origin) else self.dense).ravel()
        columns = np.tile(np.arange(self.split, dtype=np.int32), len(self))
        starts = np.arange(len(self) + 1, dtype=np.int32) * self.split
        if self.sparse is None:
            return starts, columns, values
        both = sp.hstack([sp.csr_array((values, columns, starts), self.dense.shape), self.sparse], "csr")
        return both.indptr, both.indices, both.data

    def _near_zero(self) -> tuple["Rows", Floats]:
        origin = np.zeros(self.width)
        glimpse = self.dense[:: max(1, len(self) // 8)]
        if not (np.abs(glimpse[0]) > _FAR_FROM_ZERO * np.ptp(glimpse, axis=0)).any():
            return self, origin
        origin[: self.split] = glimpse[0]
        return replace(self, dense=self.dense - glimpse[0]), origin


def stacked(parts: list[Rows]) -> Rows:
    """Several lots of rows as one, each row contiguous."""
    if len(parts) == 1:
        return parts[0]
    first = parts[0]
    dense = np.concatenate([rows.dense for rows in parts], out=np.empty((sum(map(len, parts)), first.split)))
    sparse = None if first.sparse is None else sp.vstack([rows.sparse for rows in parts], "csr")
    weights = None if first.weights is None else np.concatenate([rows.shares for rows in parts])
    return Rows(dense, sparse, np.vstack([rows.targets for rows in parts]), weights)


def spread(values: Floats, places: Ints, size: int) -> Floats:
    """An array of `size` rows, with `values` at `places` and zeros elsewhere."""
    wider = np.zeros((size, *values.shape[1:]))
    wider[places] = values
    return wider


def visiting_order(rows: int, rng: np.random.Generator | None, run: int = 1) -> Ints:
    """The rows of a block, shuffled if there is an `rng`, with `run` neighbours staying together."""
    if rng is None:
        return np.arange(rows)
    if run == 1 or rows < run**2:
        return rng.permutation(rows)
    order = (run * rng.permutation(-(-rows // run))[:, None] + np.arange(run)).ravel()
    return order[order < rows]
