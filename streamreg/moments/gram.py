"""Double-double sums of ZᵀZ, at nearly the speed of float64 ones."""

import numpy as np

from streamreg.block import LARGEST, Floats, InPlace
from streamreg.moments.basis import Basis
from streamreg.moments.doubled import Doubled, exact_gram, exact_product, power_of_two_above, unshifted

_SMALL = 1 << 15  # values; below this, exact products cost less than choosing a basis
_LEAST_ROWS = 256  # fewer wait for more, as do fewer than the columns: each product has d² values to add
_BLOCKS_IN_FLOAT = 32  # blocks added in float64 before their sum moves to double-double
_GROWTH = 8  # of any column's sum of squares, after which the conditioning is checked again
_CAREFUL_BLOCKS = 8  # blocks on the careful path before a basis is tried again


class GramAccumulator:
    """Sums blocks whose first column is ones and whose last `targets` columns are targets.

    Blocks go through a `Basis` and one float64 product while the running total stays well conditioned in it.
    A bound that holds for each such run holds for their sum, so a run that fails only starts a new one.
    """

    def __init__(self, width: int, targets: int) -> None:
        self._targets = targets
        self._width = width
        self._enough_rows = max(width + width // 4 + 64, _SMALL // width)
        self._least_rows = max(_LEAST_ROWS, width)
        self._waiting: list[tuple[Floats, Floats | None]] = []
        self._waiting_rows = 0
        self._careful_blocks = 0
        self._finished: Doubled | None = None
        self._run: _Run | None = None

    def add(self, values: Floats, weights: Floats | None) -> None:
        """Count these rows. The arrays are kept or written to, so they must be the caller's own."""
        self._waiting.append((values, weights))
        self._waiting_rows += len(values)
        if self._waiting_rows >= (self._least_rows if self._run else self._enough_rows):
            self._add_waiting()

    def add_to_run(self, values: Floats | InPlace, weights: Floats | None) -> bool:
        """Count these rows now, if a run is under way and takes them. It takes none whose sums are not finite."""
        return self._run is not None and len(values) >= self._least_rows and self._run.add(values, weights)

    def total(self) -> Doubled:
        while self._waiting:
            self._add_waiting(last=True)
        self._end_run()
        return self._finished or Doubled.zeros(self._width, self._width)

    def _add_waiting(self, last: bool = False) -> None:
        values, weights = self._waiting[0] if len(self._waiting) == 1 else _joined(self._waiting)
        self._waiting, self._waiting_rows = [], 0
        if (weights is not None and not weights.any()) or (self._run and self._run.add(values, weights)):
            return
        self._end_run()
        if len(values) < self._enough_rows:
            if not last:
                self.add(values, weights)
                return
        elif self._careful_blocks:
            self._careful_blocks -= 1
        else:
            if chosen := Basis.choose(values, weights, self._targets):
                self._run = _Run(*chosen)
                return
            self._careful_blocks = _CAREFUL_BLOCKS
        self._finish(_careful_gram(values, weights))

    def _end_run(self) -> None:
        if self._run:
            self._finish(self._run.total())
        self._run = None

    def _finish(self, sums: Doubled) -> None:
        self._finished = self._finished + sums if self._finished else sums


class _Run:
    """Blocks summed in one basis."""

    def __init__(self, basis: Basis, first: Floats) -> None:
        self._basis = basis
        self._settled: Doubled | None = None
        self._recent = first
        self._blocks = 1
        self._squares = first.diagonal().copy()
        self._check_above = _GROWTH * basis.squares(first)

    def add(self, values: Floats | InPlace, weights: Floats | None) -> bool:
        """Count the rows and spoil `values`, unless the basis does not suit the total with them."""
        with np.errstate(all="ignore"):
            gram, restore = self._basis.gram(values, weights)
        squares = self._squares + gram.diagonal()
        # More rows never weaken a direction, so the conditioning worsens no faster than the diagonal grows.
        if not (squares <= self._check_above).all():
            total = gram + self._recent + (self._settled.hi if self._settled else 0)
            if not (squares.max() < LARGEST**2 and self._basis.suits(total)):
                restore()
                return False
            self._check_above = _GROWTH * self._basis.squares(total)
        self._squares = squares
        self._recent += gram
        self._blocks += 1
        if self._blocks % _BLOCKS_IN_FLOAT == 0:
            self._settled, self._recent = self._sums(), np.zeros_like(gram)
        return True

    def _sums(self) -> Doubled:
        return self._settled + self._recent if self._settled else Doubled(self._recent)

    def total(self) -> Doubled:
        return self._basis.undo(self._sums())


def _joined(pieces: list[tuple[Floats, Floats | None]]) -> tuple[Floats, Floats | None]:
    values = np.concatenate([values for values, _ in pieces])
    if all(weights is None for _, weights in pieces):
        return values, None
    return values, np.concatenate([np.ones(len(v)) if weights is None else weights for v, weights in pieces])


def _careful_gram(values: Floats, weights: Floats | None) -> Doubled:
    values = np.asfortranarray(values)
    # Subtracting a number within a factor of two never rounds.
    low, high = np.minimum.reduce(values), np.maximum.reduce(values)
    shift = low * (1024 * (high - low) < np.abs(low))
    shift[0] = 0
    if shifts := np.count_nonzero(shift):
        values = values - shift
    largest = np.maximum(high - shift, shift - low)
    step = max(2048, (1 << 15) // len(shift))
    total = None
    for start in range(0, len(values), step):
        rows = slice(start, start + step)
        sums = exact_gram(values[rows], largest) if weights is None else _exact_weighted(values[rows], weights[rows])
        total = total + sums if total else sums
    assert total
    return unshifted(total, shift, shift) if shifts else total


def _exact_weighted(values: Floats, weights: Floats) -> Doubled:
    # Each side takes about the root of the weight, so that rows of little weight do not set the scale.
    root = power_of_two_above(np.sqrt(weights))
    values = values * np.where(weights > 0, root, 0)[:, None]
    sums = exact_product(Doubled(values.T) * (weights / root / root), Doubled(values))
    return (sums + sums.T).scaled(0.5)
