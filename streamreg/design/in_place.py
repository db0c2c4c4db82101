"""Where the numbers of a column are in memory, for a kernel that reads them there."""

import numpy as np
import pyarrow as pa

from streamreg.batch import Column
from streamreg.block import IN_PLACE_TYPES

_NUMPY_KINDS = {kind: place for place, kind in enumerate(IN_PLACE_TYPES)}
_ARROW_KINDS = {pa.from_numpy_dtype(kind).id: place for kind, place in _NUMPY_KINDS.items()}


def is_addressable(piece: Column) -> bool:
    if isinstance(piece, np.ndarray):
        return piece.dtype in _NUMPY_KINDS
    return piece.type.id in _ARROW_KINDS and not piece.null_count


def located(piece: Column) -> tuple[int, ...]:
    """An addressable column, or run of columns, as a row of `InPlace.runs`."""
    if isinstance(piece, np.ndarray):
        width = piece.shape[1] if piece.ndim == 2 else 1
        return _NUMPY_KINDS[piece.dtype], piece.ctypes.data, piece.strides[0], piece.strides[-1], width
    size = piece.type.byte_width
    return _ARROW_KINDS[piece.type.id], piece.buffers()[1].address + piece.offset * size, size, size, 1
