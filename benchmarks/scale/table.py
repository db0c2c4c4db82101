"""A few real files, repeated to any size: the coefficients stay the same, and the rows show a loss."""

import math
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from benchmarks.datasets import Gaussian
from benchmarks.harness import Data, distance_from
from benchmarks.reference import coefficients

_GAUSSIAN = Gaussian(2_000_000, 32)
_FILES = 4
_TOLERANCE = 1e-10


class Table:
    def __init__(self, folder: Path, **parquet_options: Any) -> None:
        data = Data(folder, 1.0)
        self.files = sorted(_GAUSSIAN.parquet(data, _FILES, **parquet_options).iterdir())
        self.nbytes = sum(file.stat().st_size for file in self.files)
        self._error = distance_from(_GAUSSIAN.reference(data))

    def repeat(self, folder: Path, nbytes: float, copy: Callable[[Path, Path], object] = os.link) -> int:
        """Fill a new folder with at least `nbytes`, and return how many times over it holds the table."""
        folder.mkdir()
        times = math.ceil(nbytes / self.nbytes)
        for time in range(times):
            for file in self.files:
                copy(file, folder / f"copy-{time:05}-{file.name}")
        return times

    def is_right(self, model: Any, times: int) -> bool:
        error, rows = self._error(coefficients(model)), times * _GAUSSIAN.rows
        print(f"rows: {model.n_samples_seen_:,} of {rows:,}; distance from the QR reference: {error:.1e}")
        return bool(model.n_samples_seen_ == rows and error <= _TOLERANCE)


def verdict(target: str, met: bool) -> bool:
    print(f"{'MET' if met else 'MISSED'}: {target}")
    return met
