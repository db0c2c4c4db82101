"""Which fold of a cross-validation each row belongs to."""

import zlib
from typing import NamedTuple

import numpy as np

from streamreg.batch import Batch
from streamreg.block import Ints


class Folds(NamedTuple):
    size: int
    seed: int
    group: str | None = None  # rows with the same value in this column share a fold


def assign_folds(folds: Folds, batch: Batch) -> Ints:
    """Rows are dealt in turn, so that folds are balanced even in sorted files."""
    offset = zlib.crc32(batch.origin.rpartition("/")[2].encode(), folds.seed)
    return (np.arange(batch.rows) + batch.start + offset) % folds.size
