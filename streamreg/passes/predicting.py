"""The passes of `predict` and `score`."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from streamreg.batch import Batch
from streamreg.block import LARGEST, Block, Floats, product
from streamreg.design.assembly import as_one_array
from streamreg.design.coding import Coding
from streamreg.design.design import Design
from streamreg.design.encode import block_rows, encode, large_block_rows
from streamreg.engine.lazy import lazy_number, lazy_rows
from streamreg.engine.scan import plan, scan
from streamreg.passes.summing import require_rows
from streamreg.sources.base import Source


@dataclass(frozen=True, repr=False)
class Predictor:
    """A fitted model, as workers need it."""

    coding: Coding
    coef: Floats  # targets × features
    intercept: Floats

    def __call__(self, block: Block) -> Floats:
        return self.coding.predict(block, self.coef, self.intercept)

    def without_copying(self, design: Design, batch: Batch) -> Floats | None:
        """The predictions for a batch that is one array, if they show that it has no NaN or infinity."""
        if not self.coef.all() or (values := as_one_array(design, batch)) is None:  # BLAS may skip a zero's column
            return None
        slopes = self.coding.by_column(design.width, self.coef, self.intercept)
        with np.errstate(all="ignore"):
            predicted = product(values, slopes[1:]) + slopes[0]
        return predicted if np.abs(predicted).max(initial=0) < LARGEST else None


def _blocks(design: Design, batch: Batch) -> Iterator[Block]:
    return encode(design, batch, max(block_rows(design), large_block_rows(design)))


@dataclass(frozen=True, repr=False)
class RowFunction:
    """Some numbers for every row read. A row that was dropped, or has an allowed unseen level, gets NaN."""

    design: Design  # the model's, adapted to the source
    coding: Coding
    function: Callable[[Block], Floats]  # to rows × outputs
    shape: tuple[int, ...]  # of one row's result
    allow_unseen: bool = False

    def of_batch(self, batch: Batch) -> Floats:
        plain = self.function.without_copying(self.design, batch) if isinstance(self.function, Predictor) else None
        if plain is not None:
            return plain.reshape(batch.rows, *self.shape)
        result = np.full((batch.rows, *self.shape), np.nan)
        for block in _blocks(self.design, batch):
            unseen = self.coding.unseen(block, batch.origin, self.allow_unseen)
            values = self.function(block)
            if unseen is not None:
                values[unseen] = np.nan
            rows = result[block.start : block.start + len(block) + block.dropped]
            rows[slice(None) if block.kept is None else block.kept] = values.reshape(-1, *self.shape)
        return result

    def pieces(self, batches: Iterator[Batch]) -> list[Floats]:
        return [self.of_batch(batch) for batch in batches]

    def joined(self, pieces: list[Floats]) -> Floats:
        return pieces[0] if len(pieces) == 1 else np.concatenate([np.empty((0, *self.shape)), *pieces])

    def __call__(self, batches: Iterator[Batch]) -> Floats:
        return self.joined(self.pieces(batches))


def map_rows(source: Source, function: RowFunction) -> Any:
    """A numpy array for data in memory, and a lazy dask array otherwise."""
    request = function.design.request()
    partitions = plan(source, request)
    if source.in_memory:
        return function.joined(scan(partitions, request, function.pieces))
    return lazy_rows(partitions, request, function, function.shape)


class Errors(NamedTuple):
    """For each target, what R² needs. They merge with `+`."""

    rows: int = 0
    dropped: int = 0
    weight: float = 0.0
    mean: Any = 0.0
    spread: Any = 0.0  # Σ s(y − mean)²
    residual: Any = 0.0  # Σ s(y − ŷ)²

    def __add__(self, other: Any) -> "Errors":
        weight, gap = self.weight + other.weight, other.mean - self.mean
        share = other.weight / weight if weight else 0.0
        spread = self.spread + other.spread + gap**2 * self.weight * share
        counts = self.rows + other.rows, self.dropped + other.dropped
        return Errors(*counts, weight, self.mean + gap * share, spread, self.residual + other.residual)


def sum_errors(design: Design, predictor: Predictor, batches: Iterator[Batch]) -> Errors:
    total = Errors()
    for batch in batches:
        for block in _blocks(design, batch):
            predictor.coding.unseen(block, batch.origin)
            weights = np.ones(len(block)) if block.weights is None else block.weights
            errors = Errors(len(block), block.dropped)
            if weight := float(weights.sum()):
                y = block.values[:, design.target_columns.start :]
                mean = y[0] + np.dot(weights, y - y[0]) / weight
                squares = (np.dot(weights, (y - fit) ** 2) for fit in (mean, predictor(block)))
                errors = Errors(len(block), block.dropped, weight, mean, *squares)
            total += errors
    return total


def _r_squared(origin: str, errors: Errors) -> float:
    require_rows(errors.rows, errors.dropped, errors.weight, origin)
    constant = errors.spread == 0  # scored as scikit-learn does
    unexplained = np.where(constant, errors.residual != 0, errors.residual / np.where(constant, 1, errors.spread))
    return float(1 - unexplained.mean())


def r_squared(source: Source, design: Design, predictor: Predictor, compute: bool) -> Any:
    """A float for data in memory or with `compute`, and a lazy dask scalar otherwise."""
    request = design.request()
    partitions, fold, finish = (
        plan(source, request),
        partial(sum_errors, design, predictor),
        partial(_r_squared, str(source)),
    )
    if compute or source.in_memory:
        return finish(scan(partitions, request, fold))
    return lazy_number(partitions, request, fold, finish)
