"""Folding blocks into sums."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from streamreg.block import Block, Group
from streamreg.moments.gram import GramAccumulator
from streamreg.moments.levels import LevelAccumulator
from streamreg.moments.sums import Sums

_MOST_DOUBLINGS = 40


class Accumulator:
    """Folds blocks into `Sums`."""

    def __init__(self, width: int, targets: int, groups: Sequence[Group] = ()) -> None:
        self._gram = GramAccumulator(width, targets)
        self._levels = LevelAccumulator(groups, width) if groups else None
        self._precision = np.zeros(width)
        self._rows = self._dropped = self._weightless = 0
        self._log_weights = 0.0

    def level_counts(self) -> dict[str, int]:
        return self._levels.level_counts() if self._levels else {}

    def add_if_finite(self, block: Block) -> bool:
        """Count a block that may hold NaN or infinities, if its own sums show that it does not.

        That spares a pass over it. False means that nothing was counted: screen the block, then `add` it.
        """
        if self._levels or not self._gram.add_to_run(block.matrix, block.weights):
            return False
        self._count(block)
        return True

    def add(self, block: Block) -> None:
        if len(block := self._count(block)):
            if self._levels:
                self._levels.add(block)
            self._gram.add(block.values, block.weights)

    def _count(self, block: Block) -> Block:
        """Everything but the sums. It returns the rows that have weight."""
        self._dropped += block.dropped
        self._rows += len(block)
        if block.weights is not None:
            if not block.weights.all():
                self._weightless += len(block) - int(np.count_nonzero(block.weights))
                block = block.take(np.flatnonzero(block.weights))
            self._log_weights += float(np.log(block.weights).sum())  # type: ignore[arg-type]
        if len(block):
            self._precision = np.maximum(self._precision, block.precision)
        return block

    def total(self) -> Sums:
        levels, tables = self._levels.total() if self._levels else ({}, ())
        counts = self._rows, self._dropped, self._weightless
        gram = self._gram.total()
        if tables and gram.hi[0, 0]:
            # The two must agree on the total weight, whose rounding a slope by level on a timestamp would magnify.
            gram = gram * (tables[0].sums[:, 0, :1].sum_rows() / gram[0, :1])
        return Sums(gram, self._precision, *counts, self._log_weights, levels, tables)


class ForgettingAccumulator:
    """Folds blocks into `Sums` in which weights halve with each half-life before the newest row."""

    def __init__(self, width: int, targets: int, groups: Sequence[Group], half_life: float) -> None:
        self._shape, self._half_life = (width, targets, groups), half_life
        self._current = Accumulator(*self._shape)
        self._earlier: Sums | None = None
        self._reference: float | None = None  # the time that has weight 1 in `_current`
        self._newest = -np.inf

    def level_counts(self) -> dict[str, int]:
        return self._current.level_counts()

    def add(self, block: Block) -> None:
        if len(block):
            assert block.times is not None
            latest = float(block.times.max())
            if self._reference is not None and latest > self._reference + _MOST_DOUBLINGS * self._half_life:
                self._earlier, self._current, self._reference = self.total(), Accumulator(*self._shape), None
            if self._reference is None:
                self._reference = latest
            self._newest = max(latest, self._newest)
            decay = np.exp2((block.times - self._reference) / self._half_life)
            block = replace(block, weights=decay if block.weights is None else decay * block.weights)
        self._current.add(block)

    def total(self) -> Sums:
        sums = replace(self._current.total(), present=self._reference, half_life=self._half_life)
        sums = sums.as_of(self._newest)
        return self._earlier + sums if self._earlier else sums
