"""The epochs of SGD: with steps of its own choosing, or with the user's."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from streamreg.passes.lanes import Lanes, Swept
from streamreg.passes.predicting import Predictor
from streamreg.solvers import adaptive, textbook
from streamreg.solvers.schedule import Schedule
from streamreg.sources.base import Partition
from streamreg.store.journal import allow_records

_PLAIN_BATCH = 32
_PATIENCE = 5  # epochs
_SLOWDOWN, _SLOWEST = 5.0, 1e-6
# Averaging lanes does not speed plain steps up as it does Newton steps, so they need more rows to a lane.
_SHORTEST_PLAIN_LANE = 64 << 20


class Passed(NamedTuple):
    """After an epoch: what SGD now knows, the objective as the epoch met it, and what it read."""

    knowledge: Any  # `adaptive.Learned` or `textbook.Walk`
    loss: float
    swept: Swept


class Stride(NamedTuple):
    """Between epochs of textbook steps."""

    walk: textbook.Walk
    loss: float
    best: float
    stalls: int = 0  # epochs since the loss last fell below the best
    rises: int = 0  # epochs in a row in which it rose


allow_records(Passed, Stride, adaptive.Learned, adaptive.Moves, adaptive.Outcome, textbook.Outcome, textbook.Walk)


@dataclass(frozen=True)
class Rule:
    """How SGD steps."""

    schedule: Schedule | None  # None to size steps by the data
    penalty: float
    batch_size: int | None
    shuffle: bool
    average: bool | int  # a number of rows to visit first
    seed: int

    def epoch(self, lanes: Lanes, knowledge: Any, number: int, before: Predictor | None = None) -> Passed:
        """One pass. `number` tells it from the model's other epochs, and `before` is a model to score on the way."""
        seed, intercept = (self.seed, number), lanes.reader.coding.intercept
        groups = self._deal(lanes, seed)
        shared: Any
        count = lanes.count(groups)
        if self.schedule is None:
            average, planned = bool(self.average), lanes.planned
            shared = adaptive.Epoch(
                knowledge, self.penalty, intercept, self.batch_size, self.shuffle, average, planned, count
            )
            swept = lanes.sweep(partial(adaptive.lane, shared), groups, seed, before)
        else:
            size, schedule = self.batch_size or _PLAIN_BATCH, replace(self.schedule, pace=knowledge.pace)
            unaveraged = (self.average - 1) // size if self.average else None
            shared = textbook.Epoch(knowledge, schedule, self.penalty, intercept, size, self.shuffle, unaveraged, count)
            swept = lanes.sweep(partial(textbook.Lane, shared), groups, seed, before)
        if swept.result is None:
            return Passed(knowledge, np.nan, swept)
        conclude: Any = adaptive.conclude if self.schedule is None else textbook.conclude
        knowledge, loss = conclude(shared, swept.result)
        return Passed(knowledge, loss, replace(swept, result=None))

    def _deal(self, lanes: Lanes, seed: tuple[int, int]) -> list[list[Partition]]:
        rng = np.random.default_rng(seed) if self.shuffle else None
        return lanes.deal(rng, _SHORTEST_PLAIN_LANE if self.schedule else 0)


@dataclass(frozen=True)
class PlainEpochs:
    """Epochs of textbook steps, until the loss stalls. If `slowing`, stalls first shrink the steps."""

    rule: Rule
    lanes: Lanes
    tol: float | None
    slowing: bool

    def begin(self, first: Passed) -> Stride:
        return Stride(first.knowledge, first.loss, first.loss)

    def step(self, stride: Stride) -> Stride:
        walk, loss, _ = self.rule.epoch(self.lanes, stride.walk, stride.walk.rows)
        margin = self.tol or 0.0
        stalls = 0 if loss < stride.best * (1 - margin) else stride.stalls + 1
        rises = stride.rises + 1 if loss > stride.loss * (1 + margin) else 0
        if self.slowing and stalls >= _PATIENCE and walk.pace > _SLOWEST:
            walk, stalls = replace(walk, pace=walk.pace / _SLOWDOWN), 0
        return Stride(walk, loss, min(loss, stride.best), stalls, rises)

    def finished(self, stride: Stride) -> bool:
        # A loss that keeps rising has not settled: it is on its way to diverging.
        return bool(self.tol) and stride.stalls >= _PATIENCE and stride.rises < _PATIENCE

    def loss(self, stride: Stride) -> float:
        return stride.loss

    def check_end(self, stride: Stride) -> None:
        """Refuse a fit that ends far above where it began."""
        if stride.loss > 4 * stride.walk.ceiling and stride.loss > stride.best and self.rule.schedule:
            raise self.rule.schedule.diverged()
