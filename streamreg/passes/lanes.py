"""The passes of gradient methods. Partitions are dealt into lanes, and each lane folds its rows in order.

Lanes and the order of merging follow from the data alone, so any number of workers gives one result.
"""

import operator
import warnings
import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial, reduce
from typing import Any, Protocol

import numpy as np

from streamreg.batch import Batch, Request
from streamreg.block import Floats
from streamreg.engine.blas import one_blas_thread
from streamreg.engine.scan import scan_groups
from streamreg.engine.tasks import cost, pack
from streamreg.errors import DataError
from streamreg.passes.model_rows import RowReader
from streamreg.passes.predicting import Predictor
from streamreg.solvers.conjugate import Measure
from streamreg.solvers.products import Multiplier, Product, Query
from streamreg.solvers.rows import Rows
from streamreg.solvers.sketch import NARROW, Sketch, Sketcher
from streamreg.sources.base import GraphPartition, Partition
from streamreg.sources.stored import digest
from streamreg.store.journal import Journal

_MOST_GROUPS = 64  # of lanes; their results come back here, to be checkpointed
_RESULTS_BYTES = 256 << 20
_SHORTEST_LANE = 4 << 20
_DATA_TO_RESULT = 6  # or making and merging results would cost more than reading
# Past these, a group is cut into lanes that are merged where they ran. A dask lane is in memory all at once.
_LONGEST_LANE, _LONGEST_DASK_LANE = 512 << 20, 64 << 20


class Folder(Protocol):
    def add(self, rows: Rows) -> None: ...

    def total(self) -> Any: ...


@dataclass(frozen=True)
class Swept:
    """What some lanes read, and their result if any row had weight."""

    result: Any = None
    rows: int = 0
    dropped: int = 0
    weight: float = 0.0
    error_before: float = 0.0  # the weighted squared error of the model that was there, averaged over targets

    def __add__(self, other: "Swept") -> "Swept":
        results = [swept.result for swept in (self, other) if swept.result is not None]
        return Swept(
            reduce(operator.add, results) if results else None,
            self.rows + other.rows,
            self.dropped + other.dropped,
            self.weight + other.weight,
            self.error_before + other.error_before,
        )


@dataclass(frozen=True, repr=False)
class _Lane:
    reader: RowReader
    start: Callable[[np.random.Generator], Folder]
    seed: tuple[int, ...]
    before: Predictor | None

    @one_blas_thread()  # even when it runs alone: BLAS rounds differently on more threads
    def __call__(self, batches: Iterator[Batch]) -> Swept:
        folder, swept = None, Swept()
        for batch in batches:
            for block in self.reader.blocks(batch):
                weight = error = 0.0
                if (rows := self.reader.rows(block)) is not None:
                    # A lane is known by its first row, which stays the same when files are moved.
                    mark = zlib.crc32(block.values[0].tobytes()), batch.start
                    folder = folder or self.start(np.random.default_rng([*self.seed, *mark]))
                    folder.add(rows)
                    weight = rows.weight
                    if self.before:
                        misses = self.before(block) - block.values[:, self.reader.design.target_columns.start :]
                        squares = (misses**2).mean(axis=1)
                        error = squares.sum() if block.weights is None else squares @ block.weights
                swept += Swept(None, len(block), block.dropped, weight, float(error))
        return swept + Swept(folder.total()) if folder else swept


@dataclass(repr=False)
class Lanes:
    """Some partitions, to be read as often as it takes."""

    partitions: Sequence[Partition]
    request: Request
    reader: RowReader
    origin: object
    journal: Journal
    marks: Sequence[str] = ()
    _rows: int | None = field(default=None, init=False)

    @property
    def planned(self) -> int:
        """The rows known of before reading."""
        return sum(partition.rows or 0 for partition in self.partitions)

    def deal(self, rng: np.random.Generator | None = None, shortest: int = 0) -> list[list[Partition]]:
        """Groups of partitions, each of `shortest` bytes or more, shuffled if there is an `rng`."""
        partitions = list(self.partitions)
        if rng is not None:
            partitions = [partitions[i] for i in rng.permutation(len(partitions))]
        groups = min(_MOST_GROUPS, max(2, _RESULTS_BYTES // self._result_bytes))
        size = max(shortest, _SHORTEST_LANE, _DATA_TO_RESULT * self._result_bytes, sum(map(cost, partitions)) // groups)
        return pack(partitions, size, size) if partitions else []

    def count(self, groups: Sequence[Sequence[Partition]]) -> int:
        """How many lanes those groups make."""
        return sum(len(pack(group, self._longest, self._longest)) for group in groups)

    def sweep(
        self,
        start: Callable[[np.random.Generator], Folder],
        groups: Sequence[Sequence[Partition]] | None = None,
        seed: tuple[int, ...] = (),
        before: Predictor | None = None,
    ) -> Swept:
        """One pass, less the lanes that the journal already has."""
        groups, journal = self.deal() if groups is None else groups, self.journal
        keys = self._keys(groups)
        left = [index for index, key in enumerate(keys) if key not in journal.lanes]
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")  # it is the model, which has to travel
            scan_groups(
                [groups[index] for index in left],
                self.request,
                _Lane(self.reader, start, seed, before),
                lambda position, swept: journal.lane_done(keys[left[position]], swept),
                least_bytes=self._longest,
            )
        swept = sum((journal.lanes[key] for key in keys), Swept())
        if self._rows not in (None, swept.rows):
            raise DataError(
                f"{self.origin} had {self._rows:,} rows in one pass and {swept.rows:,} in the next. "
                "This fit reads its data several times: persist it, or write it to files."
            )
        self._rows = swept.rows
        return swept

    def sketch(self) -> Swept:
        """A pass whose result is the `Sketch` of the rows."""
        return self.sweep(partial(Sketcher, self.reader.coding.intercept, self.planned))

    def measure(self, sketch: Sketch) -> Measure:
        """The pass of each full-batch step."""

        def measure(coef: Floats, fitted: int) -> Product:
            query = Query(coef, fitted, sketch.mean, sketch.target_mean)
            gradient, squares = self.sweep(partial(_multiplier, query)).result
            return Product(gradient / sketch.weight, squares / sketch.weight)

        return measure

    def _keys(self, groups: Sequence[Sequence[Partition]]) -> list[str]:
        """Names under which the work of a group is found again, even if a file of another has been repaired."""
        marks, whole = dict(zip(map(id, self.partitions), self.marks, strict=False)), (self.planned, len(groups))
        return [digest(index, whole, [marks.get(id(part)) for part in group]) for index, group in enumerate(groups)]

    @property
    def _result_bytes(self) -> int:
        layout = self.reader.coding.layout
        covariance = layout.size if layout.size <= NARROW else 0
        return 8 * (1 + layout.size) * (covariance + 3 + 2 * len(layout.targets))

    @property
    def _longest(self) -> int:
        in_graph = any(isinstance(partition, GraphPartition) for partition in self.partitions[:1])
        longest = _LONGEST_DASK_LANE if in_graph else _LONGEST_LANE
        return max(longest, _DATA_TO_RESULT * self._result_bytes)


def _multiplier(query: Query, rng: np.random.Generator) -> Multiplier:
    return Multiplier(query)
