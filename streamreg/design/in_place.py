"""Where the numbers of a column are in memory, for a kernel that reads them there."""

import numpy as np
import pyarrow as pa

from streamreg.batch import Column

_NUMPY_KINDS = {np.dtype("f8"): 8, np.dtype("i8"): -8, np.dtype("f4"): 4, np.dtype("i4"): -4}
_ARROW_KINDS = {pa.from_numpy_dtype(dtype).id: kind for dtype, kind in _NUMPY_KINDS.items()}


def is_addressable(piece: Column) -> bool:
    if isinstance(piece, pa.Array):
        return piece.type.id in _ARROW_KINDS and not piece.null_count
    return isinstance(piece, np.ndarray) and piece.dtype in _NUMPY_KINDS


def located(piece: Column) -> tuple[int, ...]:
    """An addressable column, or run of columns, as a row of `InPlace.runs`."""
    if isinstance(piece, np.ndarray):
        width = piece.shape[1] if piece.ndim == 2 else 1
        return _NUMPY_KINDS[piece.dtype], piece.ctypes.data, piece.strides[0], piece.strides[-1], width
    size = piece.type.byte_width
    return _ARROW_KINDS[piece.type.id], piece.buffers()[1].address + piece.offset * size, size, size, 1
