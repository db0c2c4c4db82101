"""Which fold of a cross-validation each row belongs to."""

import re
import zlib
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from streamreg.batch import Batch, Span
from streamreg.block import Ints
from streamreg.design.keys import Keys, keys_of, scrambled

MOST_FOLDS = 100
# A file's name, after any folders that partition its table (day=3, or 2026/03): what stays when the table moves.
_OWN_NAME = re.compile(r"(/(\d[^/]*|[^/=]*=[^/]*))*/[^/]*$")


class Folds(NamedTuple):
    size: int
    seed: int
    group: str | None = None  # rows with the same value in this column share a fold


def folds_of(cv: Any, groups: Any, random_state: Any) -> Folds:
    if not isinstance(cv, Integral) or not 2 <= int(cv) <= MOST_FOLDS:
        raise ValueError(f"cv must be a number of folds from 2 to {MOST_FOLDS}, not {cv!r}.")
    if not (groups is None or isinstance(groups, str)):
        raise ValueError("groups must name a column. For arrays, pass cv=list(GroupKFold().split(X, y, groups)).")
    if not isinstance(random_state, Integral) or not 0 <= int(random_state) < 2**32:
        raise ValueError(f"random_state must be a whole number, so that updates keep the folds, not {random_state!r}.")
    return Folds(int(cv), int(random_state), groups)


def assign_folds(folds: Folds, batch: Batch) -> Ints:
    """Each row's fold, or -1 where its group is missing.

    Every run of `size` consecutive rows gives one row to each fold, so folds are balanced in sorted files.
    Each run starts at a fold of its own, so they do not fall in step with periodic data. Only the row's
    position in its file, array or store counts, not how that is cut into batches.
    """
    size = folds.size
    if folds.group is not None:
        keys, missing = keys_of(batch.columns[folds.group])
        runs = keys // size
        # The numbers 0 to size are left in order, so that a column of fold numbers is followed as it is.
        shifts = np.where(keys > size, _shifts(runs, folds), 0)
        return np.where(missing, -1, ((keys - runs * size).astype(np.intp) + shifts) % size)
    spans = batch.spans or [Span(batch.origin, batch.start, batch.rows)]
    return np.concatenate([_dealt(folds, span) for span in spans])


def _dealt(folds: Folds, span: Span) -> Ints:
    size, name = folds.size, _OWN_NAME.search(span.origin)
    first, skipped = divmod(span.start + (zlib.crc32(name[0].encode(errors="replace")) if name else 0), size)
    runs = np.arange(first, first + (skipped + span.rows) // size + 1, dtype=np.uint64)
    rotations = np.add.outer(np.arange(size), np.arange(size)) % size
    dealt: Ints = rotations.astype(np.int8).take(_shifts(runs, folds), axis=0).ravel()  # type: ignore[assignment]
    return dealt[skipped : skipped + span.rows]


def _shifts(runs: Keys, folds: Folds) -> Ints:
    hashes = scrambled(runs + scrambled(np.array([folds.seed + 1], np.uint64)))
    return ((hashes >> 32) * folds.size >> 32).astype(np.intp)
