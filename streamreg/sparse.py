"""CSR matrices over existing arrays. scipy's own constructor and slices copy them, which costs more than a pass."""

from typing import Any

import numpy as np
from scipy import sparse


def compressed_rows(values: Any, columns: Any, starts: Any, width: int) -> Any:
    """The matrix whose row i has `values[starts[i]:starts[i + 1]]` in those `columns`."""
    kind = np.int32 if max(width, len(values)) < 2**31 else np.int64
    matrix = sparse.csr_array((len(starts) - 1, width))
    matrix.data, matrix.indices, matrix.indptr = values, np.asarray(columns, kind), np.asarray(starts, kind)
    return matrix


def row_range(matrix: Any, start: int, stop: int) -> Any:
    """Consecutive rows of a CSR matrix, sharing its memory."""
    starts = matrix.indptr[start : stop + 1]
    entries = slice(starts[0], starts[-1])
    return compressed_rows(matrix.data[entries], matrix.indices[entries], starts - starts[0], matrix.shape[1])


def as_float_rows(matrix: Any) -> Any:
    """Any matrix as float64 CSR."""
    if getattr(matrix, "format", None) != "csr":
        matrix = sparse.csr_array(np.hstack(matrix) if isinstance(matrix, tuple) else matrix)
    return compressed_rows(np.asarray(matrix.data, float), matrix.indices, matrix.indptr, matrix.shape[1])
