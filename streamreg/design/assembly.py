"""From a batch's columns to the matrix [1, numeric columns, targets] of some of its rows."""

from collections.abc import Callable
from functools import cache, partial, reduce
from itertools import groupby, pairwise
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.lib.stride_tricks import as_strided

from streamreg.batch import Batch, Column, Tiles
from streamreg.block import Floats, InPlace, Ints, Mask
from streamreg.design.design import Design
from streamreg.design.in_place import is_addressable, located
from streamreg.values import as_numbers, stored_precision

MOST_ROWS = 1 << 16
_FEW_COPIES = 2  # are cheaper in numpy than handing the columns to Arrow

Assemble: TypeAlias = Callable[[slice], Floats]


def assembler(design: Design, batch: Batch, in_place: bool) -> tuple[Callable[[slice], Floats | InPlace], Mask | None]:
    """A function from rows to their matrix, with NaN for null; and rows that are already known to be dropped.

    With `in_place`, the copy is put off where a compiled kernel could do without it.
    """
    prepare = _locator if in_place else _assembler
    if design.computes:  # a batch is bounded by what is stored, so computed columns are made a block at a time
        return partial(_computed, design, batch, prepare), None
    if batch.stack and batch.stack.names == design.plain_columns:
        return batch.stack.values.__getitem__, None
    pieces = _pieces(design, batch)
    holed = [i for i, piece in enumerate(pieces) if isinstance(piece, pa.Array) and piece.null_count]
    if not holed or design.missing != "drop":
        return prepare(pieces), None
    # Arrow copies a column several times faster when it need not look for nulls, and those rows go anyway.
    complete = reduce(pc.and_, (pieces[i].is_valid() for i in holed))
    for i in holed:
        piece = pieces[i]
        pieces[i] = pa.Array.from_buffers(piece.type, len(piece), [None, piece.buffers()[1]], 0, piece.offset)
    return prepare(pieces), ~complete.to_numpy(zero_copy_only=False)


def as_one_array(design: Design, batch: Batch) -> Floats | None:
    """The matrix without its ones, if the batch already holds it as one float64 array. It is not screened."""
    floats = all(isinstance(column, np.ndarray) and column.dtype == float for column in batch.columns.values())
    if not floats or design.computes or design.categories or design.sparse:
        return None
    runs = _rejoined(_pieces(design, batch))
    return runs[0] if len(runs) == 1 and runs[0].ndim == 2 else None


def _pieces(design: Design, batch: Batch) -> list[Column]:
    numbers = {name: _numeric(v.evaluate(batch)) for name, v in design.variables.items() if not v.categorical}
    runs = [_product([numbers[name] for name in names]) for names in design.slots if names]
    runs += [_numeric(target.evaluate(batch)) for target in design.targets]
    return [piece for run in runs for piece in (run if isinstance(run, Tiles) else [run])]


def _computed(design: Design, batch: Batch, prepare: Callable[..., Any], rows: slice) -> Any:
    return prepare(_pieces(design, batch.sliced(rows)))(slice(0, rows.stop - rows.start))


def _numeric(column: Column) -> Column:
    if isinstance(column, pa.ChunkedArray | pa.Array):
        return as_numbers(column)
    return column if isinstance(column, Tiles) or column.ndim == 2 or column.dtype == float else as_numbers(column)


def as_floats(column: Column) -> Floats:
    column = _numeric(column)
    if isinstance(column, pa.Array):
        column = column.to_numpy(zero_copy_only=False)
    elif not isinstance(column, np.ndarray):
        column = np.hstack(column) if isinstance(column, Tiles) else column.toarray()
    return np.asarray(column, float)


def _product(columns: list[Column]) -> Column:
    if len(columns) == 1:
        return columns[0]
    matrices = [values.reshape(len(values), -1) for values in map(as_floats, columns)]
    with np.errstate(all="ignore"):  # reported with the block
        product = reduce(lambda a, b: (a[:, None] * b[:, :, None]).reshape(len(a), -1), matrices)
    return pa.array(product[:, 0]) if product.shape[1] == 1 else product


def block_precision(design: Design, batch: Batch) -> Floats:
    stored = {n: stored_precision(c[0] if isinstance(c, Tiles) else c) for n, c in batch.columns.items()}
    precision = np.zeros(design.width)
    if any(stored.values()):
        for names, slot in design.slots.items():
            inputs = [name for variable in names for name in design.variables[variable].inputs]
            precision[slot.start : slot.stop] = max((stored[name] for name in inputs), default=0)
    return precision


@cache
def _places() -> Ints:
    return np.arange(MOST_ROWS)


@cache
def _ones() -> pa.Array:
    return pa.array(np.ones(MOST_ROWS))


def _assembler(pieces: list[Column]) -> Assemble:
    """A function from a block's rows to their matrix [1, pieces]."""
    runs = _rejoined(pieces) if len(pieces) > _FEW_COPIES else pieces
    if len(runs) > _FEW_COPIES and all(isinstance(p, pa.Array) or (p.ndim == 1 and p.flags.contiguous) for p in pieces):
        return partial(_from_arrow, pa.RecordBatch.from_arrays(pieces, [""] * len(pieces)))
    return partial(_from_numpy, runs)


def _locator(pieces: list[Column]) -> Callable[[slice], Floats | InPlace]:
    if not all(isinstance(piece, pa.Array) or piece.ndim == 1 or is_addressable(piece) for piece in pieces):
        return _assembler(pieces)  # a run of another type, or a sparse one, is best converted a block at a time
    pieces = [piece if is_addressable(piece) else as_floats(piece) for piece in pieces]
    runs = np.array([located(run) for run in _rejoined(pieces)], np.intp)
    length, assemble = min(map(len, pieces)), _assembler(pieces)

    def locate(rows: slice) -> InPlace:
        assert rows.stop <= length
        moved = runs.copy()
        moved[:, 1] += rows.start * runs[:, 2]
        return InPlace(moved, pieces, _places()[: rows.stop - rows.start], cache(partial(assemble, rows)))

    return locate


def _rejoined(pieces: list[Column]) -> list[Column]:
    """Neighbours that are evenly spaced columns of one array, as those of a pandas frame are, as one view."""
    runs: list[Column] = []
    for owner, alike in groupby(pieces, _owner):
        columns = list(alike)
        gaps = {b - a for a, b in pairwise(column.ctypes.data for column in columns)} if owner else ()
        if len(gaps) == 1:
            first = columns[0]
            columns = [as_strided(first, (len(first), len(columns)), (*first.strides, *gaps), writeable=False)]
        runs += columns
    return runs


def _owner(piece: Column) -> Any:
    viewing = isinstance(piece, np.ndarray) and piece.ndim == 1 and piece.base is not None
    return (id(piece.base), piece.dtype, piece.strides) if viewing else None


def _from_arrow(table: pa.RecordBatch, rows: slice) -> Floats:
    # One call that frees the GIL, in place of one for each column, at each of which threads would queue.
    table = table[rows].add_column(0, "", _ones()[: rows.stop - rows.start])
    values: Floats = table.to_tensor(null_to_nan=True, row_major=False).to_numpy()
    return values


def _from_numpy(pieces: list[Column], rows: slice) -> Floats:
    parts = [_dense(piece[rows]) for piece in pieces]
    by_row = any(part.shape[1] >= 16 and abs(part.strides[1]) < abs(part.strides[0]) for part in parts)
    values = np.empty((rows.stop - rows.start, 1 + sum(p.shape[1] for p in parts)), order="C" if by_row else "F")
    start = 1
    for part in parts:
        values[:, start : start + part.shape[1]] = part
        start += part.shape[1]
    values[:, 0] = 1
    return values


def _dense(piece: Column) -> Any:
    if isinstance(piece, pa.Array):
        return piece.to_numpy(zero_copy_only=False)[:, None]
    if isinstance(piece, np.ndarray):
        return piece if piece.ndim == 2 else piece[:, None]
    return piece.toarray()
