"""From a batch to blocks of complete, finite float64 rows."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from streamreg.batch import Batch
from streamreg.block import Block, Codes, Mask
from streamreg.design.assembly import MOST_ROWS, as_floats, assembler, block_precision
from streamreg.design.categories import encode_levels
from streamreg.design.design import Design
from streamreg.design.folds import assign_folds
from streamreg.design.screening import incomplete_rows, rows_with_nan
from streamreg.sparse import as_float_rows, row_range


def block_rows(design: Design) -> int:
    """Enough rows to hide the cost of a block's calls, few enough to stay in cache."""
    values = 1 << 19 if design.categories else 1 << 18
    # Each block's d² sums must be small beside it. Row groups of a few hundred columns leave little memory to spare.
    least = 2048 if 128 < design.width < 512 else max(4096, min(8192, 2 * design.width))
    return min(MOST_ROWS, max(least, values // design.width))


def large_block_rows(design: Design) -> int:
    """For passes whose products are so quick that the calls around them, which hold the GIL, would cost as much."""
    return max(1, (1 << 20) // design.width)


def encode(design: Design, batch: Batch, most_rows: int | None = None) -> Iterator[Block]:
    """The batch's rows in order, `block_rows` or `most_rows` at a time. The caller owns the `values` of each block."""
    return (screen(block) for block, screen in unscreened(design, replace(batch, stack=None), most_rows))


def unscreened(
    design: Design, batch: Batch, most_rows: int | None = None, in_place: bool = False
) -> Iterator[tuple[Block, Callable[[Block], Block]]]:
    """Blocks whose `values` may still hold NaN or infinities, each with the function that deals with those.

    The `values` may be a view of the whole batch, which they then keep in memory.
    """
    if not batch.rows:
        return
    assemble, nulls = assembler(design, batch, in_place)
    precision = block_precision(design, batch)
    categories = {name: encode_levels(v, v.evaluate(batch), batch.origin) for name, v in design.categories.items()}
    time = design.forgetting and design.forgetting.column
    weights, times = (as_floats(batch.columns[name]) if name else None for name in (design.weight, time))
    matrix = as_float_rows(design.sparse.evaluate(batch)) if design.sparse else None
    folds: Any = design.folds and assign_folds(design.folds, batch)
    groups = {design.folds.group: Codes(folds, [])} if design.folds and design.folds.group else {}
    incomplete = incomplete_rows(design, batch, categories | groups, weights, times, matrix)
    if nulls is not None:
        incomplete = nulls if incomplete is None else incomplete | nulls
    count = -(-batch.rows // min(MOST_ROWS, most_rows or block_rows(design) * (4 if batch.stack or in_place else 1)))
    cuts = [slice(batch.rows * i // count, batch.rows * (i + 1) // count) for i in range(count)]

    def missing_in(column: int) -> int:
        return sum(int(np.isnan(Block(assemble(rows), precision).values[:, column]).sum()) for rows in cuts)

    def screen(block: Block) -> Block:
        return _without(block, rows_with_nan(design, block.values, batch.origin, missing_in))

    for rows in cuts:
        block = Block(
            assemble(rows),
            precision,
            None if weights is None else weights[rows],
            {name: Codes(codes[rows], labels) for name, (codes, labels) in categories.items()},
            None if matrix is None else row_range(matrix, rows.start, rows.stop),
            None if times is None else times[rows],
            None if folds is None else folds[rows],
            start=rows.start,
        )
        yield _without(block, None if incomplete is None else incomplete[rows]), screen


def _without(block: Block, drop: Mask | None) -> Block:
    if drop is None or not drop.any():
        return block
    smaller = block.take(np.flatnonzero(~drop))
    smaller.start, smaller.kept = block.start, ~drop
    if block.kept is not None:
        smaller.kept = block.kept.copy()
        smaller.kept[block.kept] = ~drop
    return smaller
