"""The pass of every exact fit: rows to sums."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from streamreg.batch import Batch
from streamreg.block import Block
from streamreg.design.categories import check_levels, limit_levels
from streamreg.design.design import Design
from streamreg.design.encode import unscreened
from streamreg.errors import DataError
from streamreg.moments.accumulator import Accumulator, ForgettingAccumulator
from streamreg.moments.normal import require_memory, solving_bytes
from streamreg.moments.sums import Sums, add_pairwise
from streamreg.store.moments import Tally


@dataclass(frozen=True, repr=False)
class Summing:
    """The fold and merge that give the sums of each cross-validation fold."""

    design: Design
    earlier_rows: int = 0  # rows from memory are dealt to folds as if they followed those of earlier updates
    in_place_bytes: float = 0  # batches up to this size are summed by the compiled kernel

    def __post_init__(self) -> None:
        remedy = 'Choose fewer features, or use solver="cg" or SGDRegressor, which keep no such sums.'
        require_memory(solving_bytes(self.design.width) + 2 * self.tally_bytes, self.design.width, remedy)

    @property
    def folds(self) -> int:
        return self.design.folds.size if self.design.folds else 1

    @property
    def tally_bytes(self) -> int:
        return 16 * self.design.width**2 * self.folds

    @property
    def least_bytes(self) -> int:
        """A task needs several times as many rows as columns, or its sums are singular and slow to make."""
        return 2 * self.tally_bytes

    def __call__(self, batches: Iterator[Batch]) -> Tally:
        accumulators = [self._accumulator() for _ in range(self.folds)]
        hopeful = True
        for batch in batches:
            hopeful = self._add(accumulators, batch, hopeful)
        return tuple(accumulator.total() for accumulator in accumulators)

    def _add(self, accumulators: list[Accumulator | ForgettingAccumulator], batch: Batch, hopeful: bool) -> bool:
        """A call of its own, so that nothing refers to the batch while the next is decoded."""
        in_place = hopeful and 8 * self.design.width * batch.rows <= self.in_place_bytes
        for block, screen in unscreened(self.design, self._numbered(batch), in_place=in_place):
            for accumulator, rows in zip(accumulators, _by_fold(block, self.folds), strict=True):
                if not (hopeful and isinstance(accumulator, Accumulator) and accumulator.add_if_finite(rows)):
                    screened = screen(rows)
                    hopeful &= screened is rows  # where there is one NaN, there are more
                    accumulator.add(screened)
            self._limit_levels(accumulators[0].level_counts(), batch.origin)
        return hopeful

    def _numbered(self, batch: Batch) -> Batch:
        return replace(batch, start=batch.start + self.earlier_rows) if self.earlier_rows else batch

    def _accumulator(self) -> Accumulator | ForgettingAccumulator:
        design = self.design
        shape = design.width, len(design.target_columns), design.groups
        if design.forgetting and design.forgetting.column:
            return ForgettingAccumulator(*shape, design.forgetting.half_life)
        return Accumulator(*shape)

    def merge(self, a: Tally, b: Tally) -> Tally:
        tally = add_pairwise(a, b)
        self._limit_levels({name: len(levels) for name, levels in tally[0].levels.items()}, "the data")
        return tally

    def _limit_levels(self, counts: dict[str, int], origin: str) -> None:
        for name, count in counts.items():
            limit_levels(self.design.categories[name], count, origin)


def _by_fold(block: Block, size: int) -> Iterator[Block]:
    """Few calls, as threads queue for the GIL after each; and one fold at a time, so that it is summed from cache."""
    folds, block.folds = block.folds, None
    if folds is None:
        yield block
        return
    order = folds.astype(np.int8, copy=False).argsort(kind="stable")
    ends = folds.searchsorted(np.arange(size + 1, dtype=folds.dtype), sorter=order).tolist()
    for fold in range(size):
        rows = block.take(order[ends[fold] : ends[fold + 1]])
        if fold == 0 and block.dropped:  # one fold has to count them
            rows.kept = np.arange(len(rows) + block.dropped) < len(rows)
        yield rows


def require_rows(rows: int, dropped: int, weight: float, origin: object) -> None:
    if not rows:
        why = (
            f"all {dropped:,} have missing values. Leave out the columns that are mostly null"
            if dropped
            else "0 samples. Check the path and any filters"
        )
        raise DataError(f"there are no rows in {origin}: {why}.")
    if not weight:
        raise DataError(f"every sample weight in {origin} is zero. At least one row needs a positive weight.")


def check_sums(design: Design, sums: Sums, origin: object) -> None:
    """Refuse what only the whole of the data can show to be unusable."""
    require_rows(sums.rows, sums.dropped, sums.weight, origin)
    for name, variable in design.categories.items():
        table = next(table for table in sums.tables if name in table.factors)
        weights = np.bincount(table.cells[table.factors.index(name)], table.sums.hi[:, 0, 0], len(sums.levels[name]))
        check_levels(variable, sums.levels[name], weights.astype(float), sums.rows, origin)
