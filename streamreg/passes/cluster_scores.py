"""Σ s·e·x for each cluster, in bounded memory however many clusters there are."""

import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from typing import IO, Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from streamreg.block import Floats, Ints
from streamreg.design.keys import Keys, scrambled

_LEAST_WAITING = 1 << 15  # clusters; fewer are not worth a look through the known ones
_ROWS_AT_ONCE = 1 << 12
_BUCKETS = 128


class Scores(NamedTuple):
    """A row for each of some distinct clusters."""

    keys: Keys
    dense: Floats  # by block column
    dummies: Any  # CSR, by coefficient; None for a model without categories

    def take(self, rows: Ints | slice) -> "Scores":
        return Scores(self.keys[rows], self.dense[rows], None if self.dummies is None else self.dummies[rows])


def _summing(slots: Ints, factors: Floats, size: int) -> Any:
    """The matrix that adds row i, times its factor, to row `slots[i]`."""
    return sparse.csc_array((factors, slots, np.arange(len(slots) + 1)), shape=(size, len(slots)))


def block_scores(keys: Keys, residuals: Floats, dense: Floats, dummies: Any) -> Scores:
    slots, distinct = pd.factorize(keys)
    summing = _summing(slots, residuals, len(distinct))
    return Scores(distinct, summing @ dense, None if dummies is None else summing.tocsr() @ dummies)


class ClusterScores:
    """Adds up the scores of equal keys, in place."""

    def __init__(self) -> None:
        self._total: Scores | None = None
        self._waiting: list[Scores] = []
        self._waiting_rows = 0

    def add(self, scores: Scores) -> None:
        self._waiting.append(scores)
        self._waiting_rows += len(scores.keys)
        if self._waiting_rows > max(_LEAST_WAITING, len(self._total.keys) // 4 if self._total else 0):
            self._settle()

    def _settle(self) -> None:
        waiting, self._waiting, self._waiting_rows = self._waiting, [], 0
        known, dense, dummies = self._total or (np.zeros(0, np.uint64), np.zeros((0, 0)), None)
        # Keys are numbered as they first appear, so the known ones keep their rows.
        slots, keys = pd.factorize(np.concatenate([known, *(scores.keys for scores in waiting)]))
        dense.resize((len(keys), waiting[0].dense.shape[1]), refcheck=False)  # grows without a copy
        start = len(known)
        for scores in waiting:
            for first in range(0, len(scores.keys), _ROWS_AT_ONCE):
                rows = scores.dense[first : first + _ROWS_AT_ONCE]
                places = slots[start : start + len(rows)]
                dense[places] = dense.take(places, axis=0) + rows
                start += len(rows)
        if waiting[0].dummies is not None:
            stacked = sparse.vstack([dummies] * (dummies is not None) + [scores.dummies for scores in waiting], "csr")
            dummies = _summing(slots, np.ones(len(slots)), len(keys)).tocsr() @ stacked
        self._total = Scores(keys, dense, dummies)

    @property
    def nbytes(self) -> int:
        if not self._total:
            return 0
        keys, dense, dummies = self._total
        return int(keys.nbytes + dense.nbytes + (0 if dummies is None else 32 * dummies.nnz))

    def pieces(self) -> list[Scores]:
        """The totals, if there are any. The table is left empty."""
        if self._waiting:
            self._settle()
        total, self._total = self._total, None
        return [total] if total else []


class SpillingScores(ExitStack):
    """Past `limit` bytes, scores are dealt by key to temporary files, which are added up one at a time."""

    def __init__(self, limit: int) -> None:
        super().__init__()
        self.clusters = 0  # counted as they are drained
        self._limit, self._table = limit, ClusterScores()
        self._file: IO[bytes] | None = None
        self._offsets: list[list[int]] = [[] for _ in range(_BUCKETS)]
        self._coefficients: int | None = None

    def add(self, scores: Scores) -> None:
        self._table.add(scores)
        if self._table.nbytes > self._limit:
            self._spill()

    def _spill(self) -> None:
        file = self._file = self._file or self.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        for scores in self._table.pieces():
            buckets = (scrambled(scores.keys) % _BUCKETS).astype(np.uint8)
            for bucket, offsets in enumerate(self._offsets):
                keys, dense, dummies = scores.take(np.flatnonzero(buckets == bucket))
                offsets.append(file.tell())
                self._coefficients = None if dummies is None else dummies.shape[1]
                for array in (
                    keys,
                    dense,
                    *(() if dummies is None else (dummies.data, dummies.indices, dummies.indptr)),
                ):
                    np.save(file, array)

    def _read(self, file: IO[bytes], offset: int) -> Scores:
        file.seek(offset)
        keys, dense = np.load(file), np.load(file)
        if self._coefficients is None:
            return Scores(keys, dense, None)
        parts = tuple(np.load(file) for _ in range(3))
        return Scores(keys, dense, sparse.csr_array(parts, shape=(len(keys), self._coefficients)))

    def drained(self, at_once: int) -> Iterator[Scores]:
        """Each cluster's total, once."""
        if self._file:
            self._spill()
        for offsets in self._offsets:
            for offset in offsets:
                assert self._file
                self._table.add(self._read(self._file, offset))
            for scores in self._table.pieces():
                self.clusters += len(scores.keys)
                yield from (scores.take(slice(i, i + at_once)) for i in range(0, len(scores.keys), at_once))
