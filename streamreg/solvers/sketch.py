"""What one pass learns about the shape of the objective, for much less than the exact sums cost."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse as sp

from streamreg.block import Floats, Ints, Mask
from streamreg.solvers.rows import Rows, spread

# Up to this many features a sketch holds their covariance, and beyond it only their variances.
NARROW = 2048

_SKETCH_ROWS_PER_FEATURE = 32
_FEWEST_SKETCH_ROWS = 16_384
_CONSTANT = 1e-12  # a spread this far below the mean is rounding


@dataclass(frozen=True)
class Sketch:
    """Weighted means, and sums of products about them. Sketches add with `+`.

    `gram` estimates XᵀX from random signed sums of rows. Unlike a sample, those miss no rare row; like a
    sample, they stay in the span of the rows.
    """

    weight: float
    mean: Floats
    target_mean: Floats
    squares: Floats  # by feature
    target_squares: Floats
    cross: Floats  # features × targets
    gram: Floats | None
    precision: Floats  # the relative spacing of the types that the first so many features were stored in

    @property
    def variance(self) -> Floats:
        return np.where(self.varying, self.squares / self.weight, 0.0)

    @property
    def varying(self) -> Mask:
        return self.squares > self.weight * (_CONSTANT * self.mean) ** 2

    @property
    def rounding(self) -> Floats:
        """The variance of each feature that its storage accounts for."""
        precision = np.pad(self.precision, (0, len(self.mean) - len(self.precision)))
        rounding: Floats = (2 * np.maximum(precision, np.finfo(float).eps)) ** 2 * (self.variance + self.mean**2)
        return rounding

    def intercept(self, coef: Floats) -> Floats:
        """The best intercept for the given slopes."""
        return self.target_mean - self.mean @ coef

    def widened(self, places: Ints, width: int) -> "Sketch":
        """With its features at `places` among `width`, and the others 0 in every row."""
        mean, squares, cross = (spread(values, places, width) for values in (self.mean, self.squares, self.cross))
        gram = None
        if self.gram is not None and width <= NARROW:
            gram = spread(spread(self.gram, places, width).T, places, width)
        return replace(self, mean=mean, squares=squares, cross=cross, gram=gram)

    def __add__(self, other: "Sketch") -> "Sketch":
        weight = self.weight + other.weight
        share = other.weight / weight
        gap, target_gap = other.mean - self.mean, other.target_mean - self.target_mean
        pull = self.weight * share * gap
        gram = None
        if self.gram is not None and other.gram is not None:
            gram = np.outer(pull, gap)
            gram += self.gram
            gram += other.gram
        return Sketch(
            weight,
            self.mean + share * gap,
            self.target_mean + share * target_gap,
            self.squares + other.squares + pull * gap,
            self.target_squares + other.target_squares + self.weight * share * target_gap**2,
            self.cross + other.cross + np.outer(pull, target_gap),
            gram,
            np.maximum(self.precision, other.precision),
        )


class Sketcher:
    """Folds rows into a `Sketch`, at a cost that follows their non-zeros.

    `planned` is the number of rows in the whole pass, or 0 where that is unknown.
    """

    def __init__(self, intercept: bool, planned: int, rng: np.random.Generator) -> None:
        self._intercept, self._planned, self._rng = intercept, planned, rng
        self._seen = 0
        self._sketch: Sketch | None = None
        # Very many sparse features are summed in place: Σx, Σx² and Σx(y − origin) for each.
        self._tally: Floats | None = None
        self._origin = np.zeros(0)

    def add(self, rows: Rows) -> None:
        if rows.sparse is None or rows.width <= NARROW:
            centred, part = self.outline(rows, rows.width <= NARROW)
        else:
            self._add_to_tally(rows)
            centred, part = self.outline(replace(rows, sparse=None), covariance=False)
        self.include(replace(part, cross=centred.correlate(centred.targets)))

    def outline(self, rows: Rows, covariance: bool) -> tuple[Rows, Sketch]:
        """The rows about their means, and their sketch with `cross` left at 0."""
        self._seen += len(rows)
        rows, mean, target_mean = rows.centred(self._intercept)
        if covariance:
            gram = sketch_gram(rows, self._rows_to_a_sum(rows), self._rng)
            squares = gram.diagonal().copy()
        else:
            gram = None
            squares = rows.squares(rows.dense if rows.offset is None else rows.dense - rows.offset)
        cross = np.zeros((len(mean), len(target_mean)))
        precision = np.zeros(rows.split) if rows.precision is None else rows.precision
        return rows, Sketch(rows.weight, mean, target_mean, squares, rows.squares(rows.targets), cross, gram, precision)

    def include(self, part: Sketch) -> None:
        self._sketch = part if self._sketch is None else self._sketch + part

    def total(self) -> Sketch | None:
        """The sketch of all the rows, if there were any."""
        dense = self._sketch
        if dense is None or self._tally is None:
            return dense
        totals = self._tally[:, 0]
        mean, squares = about_mean(totals, self._tally[:, 1], dense.weight, self._intercept)
        cross = self._tally[:, 2:] - np.outer(totals, dense.target_mean - self._origin)
        return replace(
            dense,
            mean=np.concatenate([dense.mean, mean]),
            squares=np.concatenate([dense.squares, squares]),
            cross=np.vstack([dense.cross, cross]),
        )

    def _add_to_tally(self, rows: Rows) -> None:
        from streamreg.solvers import kernels

        matrix = rows.sparse
        if self._tally is None:
            self._tally = np.zeros((matrix.shape[1], 2 + rows.targets.shape[1]))
            self._origin = rows.targets.mean(axis=0) * self._intercept
        targets = rows.targets - self._origin
        kernels.tally(matrix.indptr, matrix.indices, matrix.data, targets, rows.shares, self._tally)

    def _rows_to_a_sum(self, rows: Rows) -> int:
        wanted = max(_FEWEST_SKETCH_ROWS, _SKETCH_ROWS_PER_FEATURE * rows.width)
        entries = rows.split + (0 if rows.sparse is None else rows.sparse.nnz / len(rows))
        # Past this, multiplying the sums out costs less than reading the rows.
        free = max(64, int(rows.width**2 / (16 * entries + 1)))
        return max(1, min(max(self._planned, self._seen) // wanted, free, len(rows)))


def about_mean(totals: Floats, squares: Floats, weight: float, intercept: bool) -> tuple[Floats, Floats]:
    """The mean and the sum of squares about it, from Σx and Σx²."""
    mean = totals * (intercept / weight)
    # The difference can cancel altogether, and a feature that varies must not pass for a constant.
    return mean, np.maximum(squares - totals * mean, 1e-10 * squares)


def sketch_gram(rows: Rows, rows_to_a_sum: int, rng: np.random.Generator) -> Floats:
    """An unbiased estimate of XᵀSX, from sums of so many rows with random signs. Exact for 1."""
    sums, extra = divmod(len(rows), rows_to_a_sum)
    whole = len(rows) - extra
    signs = 2.0 * rng.integers(2, size=len(rows), dtype=np.bool_) - 1
    if rows.weights is not None:
        signs *= np.sqrt(rows.weights)
    # Rows that share a sum lie far apart, for sorted data has its rare rows side by side.
    grid = signs[:whole].reshape(rows_to_a_sum, sums)
    summed = np.einsum("rs,rsj->sj", grid, rows.dense[:whole].reshape(*grid.shape, rows.split))
    ones = grid.sum(axis=0)
    for first in range(whole, len(rows), sums):
        rest = slice(first, first + sums)
        summed[: len(signs[rest])] += signs[rest, None] * rows.dense[rest]
        ones[: len(signs[rest])] += signs[rest]
    if rows.sparse is not None:
        positions = np.arange(len(rows))
        summing = sp.csr_array((signs, (positions % sums, positions)), shape=(sums, len(rows)))
        summed = np.hstack([summed, (summing @ rows.sparse).toarray()])
    if rows.offset is not None:
        summed -= np.outer(ones, rows.offset)
    gram: Floats = np.dot(summed.T, summed)
    return gram
