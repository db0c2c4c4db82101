"""From a batch to blocks of complete, finite float64 rows."""

from collections.abc import Callable, Iterator
from functools import cache, partial, reduce
from typing import Any

import numpy as np
import pyarrow as pa

from streamreg.batch import Batch, Column, Tiles
from streamreg.block import Block, Codes, Floats, Mask
from streamreg.design.categories import encode_levels
from streamreg.design.design import Design
from streamreg.design.folds import assign_folds
from streamreg.errors import DataError, missing_values
from streamreg.sparse import as_float_rows, row_range
from streamreg.values import as_numbers, stored_precision

# Sums of squares of numbers in this range, times weights, stay far inside what double-double can hold.
_LARGEST, _SMALLEST = 1e90, 1e-90
_MOST_ROWS = 1 << 16


def block_rows(design: Design) -> int:
    """Enough rows to hide the cost of a block's calls, few enough to stay in cache."""
    values = 1 << 19 if design.categories else 1 << 17
    return min(_MOST_ROWS, max(4096, values // design.width))


def encode(design: Design, batch: Batch, most_rows: int | None = None) -> Iterator[Block]:
    """The batch's rows in order, `block_rows` or `most_rows` at a time. The caller owns the `values` of each block."""
    if not batch.rows:
        return
    # A batch is bounded by what is stored, so columns that are computed from it are made a block at a time.
    assemble = partial(_computed, design, batch) if design.computes else _assembler(_pieces(design, batch))
    precision = _precision(design, batch)
    categories = {name: encode_levels(v, v.evaluate(batch), batch.origin) for name, v in design.categories.items()}
    time = design.forgetting and design.forgetting.column
    weights, times = (_floats(batch.columns[name]) if name else None for name in (design.weight, time))
    matrix = as_float_rows(design.sparse.evaluate(batch)) if design.sparse else None
    folds: Any = design.folds and assign_folds(design.folds, batch)
    groups = {design.folds.group: Codes(folds, [])} if design.folds and design.folds.group else {}
    incomplete = _incomplete(design, batch, categories | groups, weights, times, matrix)

    for rows in _cuts(design, batch, most_rows):
        block = Block(
            assemble(rows),
            precision,
            None if weights is None else weights[rows],
            {name: Codes(codes[rows], labels) for name, (codes, labels) in categories.items()},
            None if matrix is None else row_range(matrix, rows.start, rows.stop),
            None if times is None else times[rows],
            None if folds is None else folds[rows],
        )
        drop = _unusable_rows(design, batch, block.values, assemble)
        if incomplete is not None:
            drop = incomplete[rows] if drop is None else drop | incomplete[rows]
        if drop is not None and drop.any():
            block = block.take(np.flatnonzero(~drop))
            block.kept = ~drop
        block.start = rows.start
        yield block


def _pieces(design: Design, batch: Batch) -> list[Column]:
    numbers = {name: _numeric(v.evaluate(batch)) for name, v in design.variables.items() if not v.categorical}
    runs = [_product([numbers[name] for name in names]) for names in design.slots if names]
    runs += [_numeric(target.evaluate(batch)) for target in design.targets]
    return [piece for run in runs for piece in (run if isinstance(run, Tiles) else [run])]


def _computed(design: Design, batch: Batch, rows: slice) -> Floats:
    return _assembler(_pieces(design, batch.sliced(rows)))(slice(0, rows.stop - rows.start))


def _cuts(design: Design, batch: Batch, most_rows: int | None = None) -> Iterator[slice]:
    count = -(-batch.rows // min(_MOST_ROWS, most_rows or block_rows(design)))
    return (slice(batch.rows * i // count, batch.rows * (i + 1) // count) for i in range(count))


def _numeric(column: Column) -> Column:
    is_run = not isinstance(column, pa.ChunkedArray | pa.Array) and (isinstance(column, Tiles) or column.ndim == 2)
    return column if is_run else as_numbers(column)


def _floats(column: Column) -> Floats:
    column = _numeric(column)
    if isinstance(column, pa.Array):
        column = column.to_numpy(zero_copy_only=False)
    return np.asarray(np.hstack(column) if isinstance(column, Tiles) else _dense(column), float)


def _product(columns: list[Column]) -> Column:
    if len(columns) == 1:
        return columns[0]
    matrices = [values.reshape(len(values), -1) for values in map(_floats, columns)]
    with np.errstate(all="ignore"):  # reported with the block
        product = reduce(lambda a, b: (a[:, None] * b[:, :, None]).reshape(len(a), -1), matrices)
    return pa.array(product[:, 0]) if product.shape[1] == 1 else product


def _precision(design: Design, batch: Batch) -> Floats:
    stored = {n: stored_precision(c[0] if isinstance(c, Tiles) else c) for n, c in batch.columns.items()}
    precision = np.zeros(design.width)
    if any(stored.values()):
        for names, slot in design.slots.items():
            inputs = [name for variable in names for name in design.variables[variable].inputs]
            precision[slot.start : slot.stop] = max((stored[name] for name in inputs), default=0)
    return precision


@cache
def _ones() -> pa.Array:
    return pa.array(np.ones(_MOST_ROWS))


def _assembler(pieces: list[Column]) -> Callable[[slice], Floats]:
    """A function from a block's rows to their matrix [1, pieces]."""
    if pieces and all(isinstance(piece, pa.Array) for piece in pieces):
        return partial(_from_arrow, pa.RecordBatch.from_arrays(pieces, [""] * len(pieces)))
    return partial(_from_numpy, pieces)


def _from_arrow(table: pa.RecordBatch, rows: slice) -> Floats:
    # One call that frees the GIL, in place of one for each column, at each of which threads would queue.
    table = table[rows].add_column(0, "", _ones()[: rows.stop - rows.start])
    values: Floats = table.to_tensor(null_to_nan=True, row_major=False).to_numpy()
    return values


def _from_numpy(pieces: list[Column], rows: slice) -> Floats:
    parts = [_dense(piece[rows]) for piece in pieces]
    by_row = any(part.shape[1] >= 16 and part.strides[1] < part.strides[0] for part in parts)
    values = np.empty((rows.stop - rows.start, 1 + sum(p.shape[1] for p in parts)), order="C" if by_row else "F")
    values[:, 0], start = 1, 1
    for part in parts:
        values[:, start : start + part.shape[1]] = part
        start += part.shape[1]
    return values


def _dense(piece: Column) -> Any:
    if isinstance(piece, pa.Array):
        return piece.to_numpy(zero_copy_only=False)[:, None]
    return piece if isinstance(piece, np.ndarray) else piece.toarray()


@cache
def _probe() -> Floats:
    return np.random.default_rng(0).uniform(1, 2, _MOST_ROWS)


def _unusable_rows(design: Design, batch: Batch, values: Floats, assemble: Callable[[slice], Floats]) -> Mask | None:
    """The rows with missing values, if they may be dropped. Anything else that is amiss is an error."""
    with np.errstate(all="ignore"):
        sizes = np.abs(np.dot(_probe()[: len(values)], values))  # uneven, so that huge values do not cancel
    if sizes.max() < _LARGEST and (sizes.min() > _SMALLEST or not sizes[sizes <= _SMALLEST].any()):
        return None
    suspects = np.flatnonzero(~(sizes < _LARGEST) | ((sizes > 0) & (sizes <= _SMALLEST))).tolist()
    drop = None
    for column in suspects:
        absent = np.isnan(values[:, column])
        if absent.any() and design.missing == "raise":
            count = sum(np.isnan(assemble(rows)[:, column]).sum() for rows in _cuts(design, batch))
            raise missing_values(_column_name(design, column), int(count), batch.origin)
        drop = absent if drop is None else drop | absent
    for column in suspects:
        assert drop is not None
        _check_range(np.abs(values[:, column]).max(where=~drop, initial=0), design, column, batch.origin)
    return drop


def _column_name(design: Design, column: int | str) -> str:
    if isinstance(column, str):
        return column.strip("<>")
    return design.column_labels()[column].strip("<>")


def _check_range(largest: float, design: Design, column: int | str, origin: str) -> None:
    if largest == np.inf:
        raise DataError(
            f"column {_column_name(design, column)!r} has infinite values (inf) in {origin}. "
            'Correct them, or make them null and pass missing="drop".'
        )
    if largest >= _LARGEST or 0 < largest <= _SMALLEST:
        raise DataError(
            f"column {_column_name(design, column)!r} has values of size {largest:.3g}, whose squares "
            f"would {'overflow' if largest > 1 else 'underflow'}, in {origin}. Rescale it."
        )


def _incomplete(
    design: Design,
    batch: Batch,
    categories: dict[str, Codes],
    weights: Floats | None,
    times: Floats | None,
    matrix: Any,
) -> Mask | None:
    """The rows that lack something other than a dense number."""
    absent: dict[str, Mask] = {name: codes < 0 for name, (codes, _) in categories.items() if codes.min() < 0}
    if weights is not None and design.weight:
        absent[design.weight] = np.isnan(weights)
        if (weights < 0).any():
            raise DataError(
                f"column {design.weight.strip('<>')!r} has negative weights, such as {np.nanmin(weights)}, "
                f"in {batch.origin}. Weights must be zero or more."
            )
        _check_range(np.fmax.reduce(weights, initial=0), design, design.weight, batch.origin)
    if times is not None and design.forgetting and design.forgetting.column:
        absent[design.forgetting.column] = np.isnan(times)
        _check_range(np.fmax.reduce(np.abs(times), initial=0), design, design.forgetting.column, batch.origin)
    if matrix is not None and design.sparse and not _in_range(matrix.data):
        _check_range(np.fmax.reduce(np.abs(matrix.data), initial=0), design, design.sparse.column, batch.origin)
        if np.isnan(matrix.data.sum()):
            absent[design.sparse.column] = np.isnan(matrix.sum(axis=1))
    absent = {name: rows for name, rows in absent.items() if rows.any()}
    if absent and design.missing == "raise":
        name, rows = next(iter(absent.items()))
        raise missing_values(name.strip("<>"), int(rows.sum()), batch.origin)
    return reduce(np.logical_or, absent.values()) if absent else None


def _in_range(values: Floats) -> bool:
    """A quick test that passes only numbers that are present and of a usable size."""
    with np.errstate(all="ignore"):
        return bool(len(values) * _SMALLEST**2 < np.dot(values, values) < _LARGEST**2)
