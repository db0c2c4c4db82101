"""ZᵀZ in float64, straight from a batch's columns. Compiled: see `streamreg.compiling` before importing it.

BLAS needs the columns copied side by side, copies them again itself, and is slow on narrow matrices. This reads each
value once, into a tile that stays in cache, while the next tile's values are on their way from memory.
"""

from functools import partial
from typing import Any

import numpy as np

from streamreg.block import Floats, InPlace, Ints
from streamreg.compiling import compiled, number_at, prefetch, unsigned

_TILE_ROWS = 512
_STRIP_ROWS = 32  # of data in row order, copied together while their cache lines are at hand
_LINE_BYTES = 64


def tiled_gram(block: InPlace, weights: Floats | None, shift: Floats, suspects: Ints, fits: Floats) -> Floats:
    """The sums of the shifted rows, with each of the `suspects` less its `fits` on the other columns."""
    width = len(shift)
    assert width == 1 + block.runs[:, -1].sum()
    padded = width + -width % 3
    # Columns start on cache lines, each a line out of step with the last, or they would compete for one place.
    space = np.zeros(padded * (_TILE_ROWS + 8) + 8)
    tile = space[-space.ctypes.data % _LINE_BYTES // 8 :][: len(space) - 8].reshape(padded, -1)
    gram, ahead = np.zeros((padded, padded)), np.zeros(width - 1, np.intp)
    roots = np.empty(0) if weights is None else np.sqrt(weights)
    _sum_tiles(gram, tile, ahead, block.runs, block.rows, roots, shift, suspects, fits)
    return gram[:width, :width]


@compiled
def _sum_tiles(
    gram: Floats, tile: Floats, ahead: Ints,
    runs: Ints, places: Ints, roots: Floats, shift: Floats, suspects: Ints, fits: Floats,
) -> None:  # fmt: skip
    for first in range(0, len(places), _TILE_ROWS):
        rows = places[first : first + _TILE_ROWS]
        for i in range(len(rows)):
            tile[0, i] = roots[first + i] if len(roots) else 1.0
        column: Any = np.intp(1)  # a plain 1 would have `_copy` compiled again for that constant
        for run in runs:
            if run[0] == 8:
                _copy(tile, ahead, column, run, rows, shift, np.float64(0))
            elif run[0] == -8:
                _copy(tile, ahead, column, run, rows, shift, np.int64(0))
            elif run[0] == 4:
                _copy(tile, ahead, column, run, rows, shift, np.float32(0))
            else:
                _copy(tile, ahead, column, run, rows, shift, np.int32(0))
            column += run[-1]
        for k, suspect in enumerate(suspects):
            for j in range(len(fits)):
                if fits[j, k]:
                    _subtract(tile[suspect], fits[j, k], tile[j], len(rows))
        _add_products(gram, tile, len(rows), ahead)
    for i in range(len(gram)):
        for j in range(i):
            gram[i, j] = gram[j, i]


@compiled
def _copy(tile: Floats, ahead: Ints, column: int, run: Ints, rows: Ints, shift: Floats, like: Any) -> None:
    """Put a run's shifted rows in the tile, each times the tile's first column. Note in `ahead` what comes next."""
    size, address, down, across, width = abs(run[0]), run[1], run[2], run[3], run[4]
    by_row = abs(across) < abs(down)
    dense = down == size and rows[-1] - rows[0] == len(rows) - 1
    strip = _STRIP_ROWS if by_row else _TILE_ROWS
    for top in range(0, len(rows), strip):
        for j in range(width):
            start, centre, into = address + j * across, shift[column + j], unsigned(column + j)
            if dense:  # a loop that becomes vector instructions
                start += rows[0] * down
                for i in range(unsigned(top), unsigned(min(top + strip, len(rows)))):
                    tile[into, i] = (number_at(start, i, like) - centre) * tile[0, i]
            else:
                for i in range(unsigned(top), unsigned(min(top + strip, len(rows)))):
                    tile[into, i] = (number_at(start + rows[i] * down, 0, like) - centre) * tile[0, i]
    for j in range(width):
        ahead[column - 1 + j] = address + (rows[-1] + 1) * down + j * (_TILE_ROWS * size if by_row else across)


@compiled
def _subtract(column: Floats, slope: float, other: Floats, height: int) -> None:
    for i in range(height):
        column[i] -= slope * other[i]


@partial(compiled, reordering=True)
def _add_products(gram: Floats, tile: Floats, height: int, ahead: Ints) -> None:
    """Three columns by three: nine running sums and their factors just fit in sixteen vector registers."""
    thirds, lines = len(tile) // 3, 8 * _TILE_ROWS // _LINE_BYTES
    fetched, at_once = 0, lines * len(ahead) // (thirds * (thirds + 1) // 2) + 1
    for i in range(0, len(tile), 3):
        for j in range(i, len(tile), 3):
            for line in range(fetched, min(fetched + at_once, lines * len(ahead))):
                prefetch(ahead[line // lines] + line % lines * _LINE_BYTES)
            fetched += at_once
            aa = ab = ac = ba = bb = bc = ca = cb = cc = 0.0
            for row in range(height):
                a, b, c = tile[i, row], tile[i + 1, row], tile[i + 2, row]
                x, y, z = tile[j, row], tile[j + 1, row], tile[j + 2, row]
                aa, ab, ac = aa + a * x, ab + a * y, ac + a * z
                ba, bb, bc = ba + b * x, bb + b * y, bc + b * z
                ca, cb, cc = ca + c * x, cb + c * y, cc + c * z
            for k, (left, middle, right) in enumerate(((aa, ab, ac), (ba, bb, bc), (ca, cb, cc))):
                gram[i + k, j] += left
                gram[i + k, j + 1] += middle
                gram[i + k, j + 2] += right
