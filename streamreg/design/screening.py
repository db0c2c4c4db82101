"""Finding the rows that must be dropped, and refusing values that no fit can use."""

from collections.abc import Callable
from functools import cache, reduce
from typing import Any

import numpy as np

from streamreg.batch import Batch
from streamreg.block import LARGEST, SMALLEST, Codes, Floats, Mask, product
from streamreg.design.assembly import MOST_ROWS
from streamreg.design.design import Design
from streamreg.design.variables import shown_name
from streamreg.errors import DataError, missing_values


@cache
def _probe() -> Floats:
    return np.random.default_rng(0).uniform(1, 2, MOST_ROWS)


def _odd_columns(values: Floats) -> list[int]:
    """Columns that may hold NaN, infinities, or numbers too large or too small. One BLAS call finds them."""
    with np.errstate(all="ignore"):
        sizes = np.abs(product(values.T, _probe()[: len(values)]))  # uneven, so that huge values do not cancel
    if sizes.max() < LARGEST and sizes.min() > SMALLEST:
        return []
    odd: list[int] = np.flatnonzero(~(sizes < LARGEST) | ((sizes > 0) & (sizes <= SMALLEST))).tolist()
    return odd


def rows_with_nan(design: Design, values: Floats, origin: str, count_in: Callable[[int], int]) -> Mask | None:
    """The rows to drop, if that is allowed. `count_in` counts a column's missing values in the whole batch."""
    if not (odd := _odd_columns(values)):
        return None
    columns = values.T[odd]
    absent = np.isnan(columns)
    drop: Any = absent.any(axis=0)
    if design.missing == "raise" and drop.any():
        column = odd[absent.any(axis=1).argmax()]
        raise missing_values(_column_name(design, column), count_in(column), origin)
    columns[:, drop] = 0
    for i in _odd_columns(columns.T):
        _check_range(np.abs(columns[i]).max(), design, odd[i], origin)
    return drop if drop.any() else None


def _column_name(design: Design, column: int | str) -> str:
    if isinstance(column, str):
        return shown_name(column)
    return shown_name(design.column_labels()[column])


def _check_range(largest: float, design: Design, column: int | str, origin: str) -> None:
    if largest == np.inf:
        raise DataError(
            f"column {_column_name(design, column)!r} has infinite values (inf) in {origin}. "
            'Correct them, or make them null and pass missing="drop".'
        )
    if largest >= LARGEST or 0 < largest <= SMALLEST:
        raise DataError(
            f"column {_column_name(design, column)!r} has values of size {largest:.3g}, whose squares "
            f"would {'overflow' if largest > 1 else 'underflow'}, in {origin}. Rescale it."
        )


def incomplete_rows(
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
                f"column {shown_name(design.weight)!r} has negative weights, such as {np.nanmin(weights)}, "
                f"in {batch.origin}. Weights must be zero or more."
            )
        _check_range(np.fmax.reduce(weights, initial=0), design, design.weight, batch.origin)
    if times is not None and design.time_column:
        absent[design.time_column] = np.isnan(times)
        _check_range(np.fmax.reduce(np.abs(times), initial=0), design, design.time_column, batch.origin)
    if matrix is not None and design.sparse and not _in_range(matrix.data):
        _check_range(np.fmax.reduce(np.abs(matrix.data), initial=0), design, design.sparse.column, batch.origin)
        if np.isnan(matrix.data.sum()):
            absent[design.sparse.column] = np.isnan(matrix.sum(axis=1))
    absent = {name: rows for name, rows in absent.items() if rows.any()}
    if absent and design.missing == "raise":
        name, rows = next(iter(absent.items()))
        raise missing_values(shown_name(name), int(rows.sum()), batch.origin)
    return reduce(np.logical_or, absent.values()) if absent else None


def _in_range(values: Floats) -> bool:
    """A quick test that passes only numbers that are present and of a usable size."""
    with np.errstate(all="ignore"):
        return bool(len(values) * SMALLEST**2 < np.dot(values, values) < LARGEST**2)
