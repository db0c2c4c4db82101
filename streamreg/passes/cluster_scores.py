"""Σ s·e·x for each cluster, in bounded memory however many clusters there are."""

import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from typing import IO, Any, NamedTuple

import numpy as np
from scipy import sparse

from streamreg.block import Floats, Ints
from streamreg.design.keys import Keys, scrambled

_LEAST_WAITING = 1 << 18  # sparse entries; fewer are not worth adding up
_BUCKETS = 128


class Scores(NamedTuple):
    """A row for each of some distinct clusters."""

    keys: Keys
    dense: Floats  # by block column
    dummies: Any  # CSR, by coefficient; None for a model without categories

    def take(self, rows: Ints | slice) -> "Scores":
        return Scores(self.keys[rows], self.dense[rows], None if self.dummies is None else self.dummies[rows])


class ClusterScores:
    """Adds up the scores of equal keys, in place. `compiled` is faster, once it has taken a while to load."""

    def __init__(self, width: int, compiled: bool) -> None:
        self._width, self._compiled = width, compiled
        self._empty()

    def _empty(self) -> None:
        self._keys: Keys = np.zeros(0, np.uint64)  # sorted ...
        self._slots: Ints = np.zeros(0, np.intp)  # ... and the row of each in the tables
        self._dense, self._used = np.zeros((0, self._width)), np.zeros(0, bool)
        self._dummies: list[Any] = []  # COO matrices, which are added up when there are many

    def slots(self, keys: Keys) -> Ints:
        """Where each key's scores are kept. A key that gets no scores is not counted as a cluster."""
        ordered = (keys[1:] > keys[:-1]).all()
        distinct, places = (keys, slice(None)) if ordered else np.unique(keys, return_inverse=True)
        known, found = len(self._keys), np.searchsorted(self._keys, distinct)
        slots, new = np.zeros(len(distinct), np.intp), np.ones(len(distinct), bool)
        if known:
            slots, new = self._slots.take(found, mode="clip"), self._keys.take(found, mode="clip") != distinct
        if count := np.count_nonzero(new):
            slots[new] = np.arange(known, known + count)
            self._keys = np.insert(self._keys, found[new], distinct[new])
            self._slots = np.insert(self._slots, found[new], slots[new])
            self._used = np.append(self._used, np.zeros(count, bool))
        if len(self._keys) > len(self._dense):
            # Room to spare costs nothing until it is written to.
            self._dense, earlier = np.zeros((3 * len(self._keys), self._width)), self._dense[:known]
            self._dense[:known] = earlier
        return slots[places]

    def add(self, slots: Ints, factors: Floats, dense: Floats, dummies: Any) -> None:
        """Add each row, times its factor, to its slot."""
        self._used[slots] = True
        if self._compiled:
            from streamreg.solvers.kernels import add_to_rows

            add_to_rows(self._dense, slots, factors, dense)
        else:
            places = slots[:, None] * self._width + np.arange(self._width)
            np.add.at(self._dense.ravel(), places.ravel(), (dense * factors[:, None]).ravel())
        if dummies is not None:
            entries = dummies.tocoo()
            moved = entries.data * factors[entries.row], (slots[entries.row], entries.col)
            self._dummies.append(sparse.coo_array(moved, shape=(len(self._keys), dummies.shape[1])))
            if sum(matrix.nnz for matrix in self._dummies[1:]) > max(_LEAST_WAITING, self._dummies[0].nnz):
                self._dummies = [self._summed_dummies().tocoo()]

    def merge(self, scores: Scores) -> None:
        self.add(self.slots(scores.keys), np.ones(len(scores.keys)), scores.dense, scores.dummies)

    def _summed_dummies(self) -> Any:
        entries, rows, columns = map(np.concatenate, zip(*((m.data, m.row, m.col) for m in self._dummies), strict=True))
        return sparse.csr_array((entries, (rows, columns)), shape=(len(self._keys), self._dummies[0].shape[1]))

    @property
    def nbytes(self) -> int:
        return 8 * (self._width + 2) * len(self._keys) + 32 * sum(matrix.nnz for matrix in self._dummies)

    def pieces(self) -> list[Scores]:
        """The totals, if there are any. The table is left empty."""
        keys, used = np.empty_like(self._keys), np.flatnonzero(self._used)
        keys[self._slots] = self._keys
        total = Scores(keys, self._dense[: len(keys)], self._summed_dummies() if self._dummies else None)
        self._empty()
        return [total if len(used) == len(keys) else total.take(used)] if len(used) else []


class SpillingScores(ExitStack):
    """Past `limit` bytes, scores are dealt by key to temporary files, which are added up one at a time."""

    def __init__(self, table: ClusterScores, limit: int) -> None:
        super().__init__()
        self.clusters = 0  # counted as they are drained
        self._limit, self._table = limit, table
        self._file: IO[bytes] | None = None
        self._offsets: list[list[int]] = [[] for _ in range(_BUCKETS)]
        self._coefficients: int | None = None

    def add(self, scores: Scores) -> None:
        self._table.merge(scores)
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
                self._table.merge(self._read(self._file, offset))
            for scores in self._table.pieces():
                self.clusters += len(scores.keys)
                yield from (scores.take(slice(i, i + at_once)) for i in range(0, len(scores.keys), at_once))
