"""An epoch of plain mini-batch SGD with the user's step sizes. Lanes run side by side and are averaged."""

from dataclasses import dataclass, replace

import numpy as np

from streamreg.block import Floats, Ints
from streamreg.solvers.rows import COMPILED_BELOW, Rows, spread, stacked, visiting_order
from streamreg.solvers.schedule import Schedule

_LARGEST_SPARSE_BATCH = 32_768  # a larger one has the non-zeros to pay for a visit to every feature
_MIXED_BYTES = 32 << 20  # rows are shuffled across this much data
_DIVERGED = 1e3  # times the loss at the start


@dataclass(frozen=True)
class Walk:
    """Where SGD stands. The last row of `point` and of `summed` is the intercept."""

    point: Floats
    summed: Floats  # of the iterates that count towards the average
    averaged: int = 0  # how many those are
    steps: int = 0
    rows: int = 0  # visited, in all epochs
    weight: float = 0.0
    ceiling: float = 0.0  # the loss of the start or of predicting 0, whichever is higher
    pace: float = 1.0  # what an adaptive schedule has cut the steps to

    def parameters(self) -> tuple[Floats, Floats]:
        """The coefficients and the intercept to predict with."""
        answer = self.summed / self.averaged if self.averaged else self.point
        return answer[:-1], answer[-1]

    def widened(self, places: Ints, width: int) -> "Walk":
        """With its features at `places` among `width`, and the others at 0."""
        places = np.append(places, width)
        return replace(self, point=spread(self.point, places, width + 1), summed=spread(self.summed, places, width + 1))


@dataclass(frozen=True)
class Epoch:
    """What the lanes of an epoch share."""

    walk: Walk
    schedule: Schedule
    penalty: float
    intercept: bool
    batch_size: int
    shuffle: bool
    unaveraged: int | None  # the steps before averaging starts; None for never
    lanes: int


@dataclass(frozen=True)
class Outcome:
    """What some lanes did: their sums, with `point` and `ceiling` weighted and `steps` their longest."""

    walk: Walk
    error: float  # the weighted squared error of each row, just before it was learned

    def __add__(self, other: "Outcome") -> "Outcome":
        summed = {name: value + getattr(other.walk, name) for name, value in vars(self.walk).items()}
        walk = replace(Walk(**summed), steps=max(self.walk.steps, other.walk.steps))
        return Outcome(walk, self.error + other.error)


def conclude(epoch: Epoch, outcome: Outcome) -> tuple[Walk, float]:
    """Average the lanes. Returns the new position, and the objective as the epoch met it."""
    before, lanes = epoch.walk, outcome.walk
    walk = Walk(
        lanes.point / lanes.weight,
        before.summed + lanes.summed,
        before.averaged + lanes.averaged,
        before.steps + lanes.steps,
        before.rows + lanes.rows,
        before.weight + lanes.weight,
        max(before.ceiling, lanes.ceiling / lanes.weight),
        before.pace,
    )
    with np.errstate(over="ignore", invalid="ignore"):
        loss = outcome.error / lanes.weight + epoch.penalty * float(np.sum(walk.point[:-1] ** 2))
    if not loss <= _DIVERGED * walk.ceiling:
        raise epoch.schedule.diverged()
    return walk, loss


class Lane:
    """Batches run on from one block into the next, so only the last of a lane can be short."""

    def __init__(self, epoch: Epoch, rng: np.random.Generator) -> None:
        self._epoch, self._rng = epoch, rng
        self._steps: _Steps | None = None
        self._held: list[Rows] = []
        self._rows = self._held_bytes = 0
        self._weight = self._zero_error = self._start_loss = 0.0

    def add(self, rows: Rows) -> None:
        self._held.append(rows)
        self._held_bytes += rows.nbytes
        if self._held_bytes >= _MIXED_BYTES or not self._epoch.shuffle:
            self._learn_held()

    def _learn_held(self) -> None:
        rows, self._held, self._held_bytes = stacked(self._held), [], 0
        epoch, walk = self._epoch, self._epoch.walk
        if self._steps is None:
            small = epoch.batch_size < (COMPILED_BELOW if rows.sparse is None else _LARGEST_SPARSE_BATCH)
            self._steps = _CompiledSteps(epoch) if small else _BlasSteps(epoch)
            if not walk.steps:
                coef = walk.point[:-1]
                errors = rows.squares(rows.times(coef) + walk.point[-1] - rows.targets)
                self._start_loss = errors.sum() / rows.weight + epoch.penalty * np.sum(coef**2)
        self._rows += len(rows)
        self._weight += rows.weight
        self._zero_error += rows.squares(rows.targets).sum()
        if rows.weights is not None:
            # Only ratios of weights matter. Lanes are averaged by weight, so each goes by its own mean.
            alone = epoch.lanes == 1
            unit = (self._weight + alone * walk.weight) / (self._rows + alone * walk.rows)
            rows = replace(rows, weights=rows.weights / unit)
        with np.errstate(over="ignore", invalid="ignore"):
            self._steps.learn(rows, visiting_order(len(rows), self._rng if epoch.shuffle else None))
        if not np.isfinite(self._steps.error):
            raise epoch.schedule.diverged()

    def total(self) -> Outcome | None:
        if self._held:
            self._learn_held()
        if (steps := self._steps) is None:
            return None
        with np.errstate(over="ignore", invalid="ignore"):
            point, summed = steps.finish()
            point *= self._weight
        if not (np.isfinite(point).all() and np.isfinite(summed).all()):
            raise self._epoch.schedule.diverged()
        ceiling = float(max(self._zero_error, self._start_loss * self._weight))
        walk = Walk(point, summed, steps.averaged, steps.taken, self._rows, self._weight, ceiling)
        return Outcome(walk, steps.error * self._weight / self._rows)


class _Steps:
    def __init__(self, epoch: Epoch) -> None:
        self._epoch = epoch
        self.taken = self.averaged = 0
        self.error = 0.0

    def learn(self, rows: Rows, order: Ints) -> None:
        raise NotImplementedError

    def finish(self) -> tuple[Floats, Floats]:
        """Take the last, short batch. Returns the iterate and the sum of those averaged."""
        raise NotImplementedError

    def _advance(self, count: int) -> tuple[Floats, int]:
        """The sizes of the next steps, and the first of them that counts towards the average."""
        epoch = self._epoch
        taken = epoch.walk.steps + self.taken
        skipped = count if epoch.unaveraged is None else min(max(epoch.unaveraged - taken, 0), count)
        self.taken += count
        self.averaged += count - skipped
        return epoch.schedule.rates(taken, count), skipped


class _BlasSteps(_Steps):
    def __init__(self, epoch: Epoch) -> None:
        super().__init__(epoch)
        self._point = epoch.walk.point.copy()
        self._summed, self._gradient = np.zeros_like(self._point), np.zeros_like(self._point)
        self._filled = 0

    def learn(self, rows: Rows, order: Ints) -> None:
        while len(order):
            chosen, order = np.split(order, [self._epoch.batch_size - self._filled])
            piece = rows if len(chosen) == len(rows) else rows.take(chosen)
            residuals = piece.times(self._point[:-1]) + self._point[-1] - piece.targets
            self.error += piece.squares(residuals).sum()
            self._gradient[:-1] += piece.correlate(residuals)
            self._gradient[-1] += self._epoch.intercept * piece.weighted(residuals).sum(axis=0)
            self._filled += len(piece)
            if self._filled == self._epoch.batch_size:
                self._step()

    def finish(self) -> tuple[Floats, Floats]:
        if self._filled:
            self._step()
        return self._point, self._summed

    def _step(self) -> None:
        (rate,), skipped = self._advance(1)
        self._point[:-1] *= 1 - 2 * rate * self._epoch.penalty
        self._point -= 2 * rate / self._filled * self._gradient
        if not skipped:
            self._summed += self._point
        self._gradient[:], self._filled = 0, 0


class _CompiledSteps(_Steps):
    def __init__(self, epoch: Epoch) -> None:
        super().__init__(epoch)
        point = epoch.walk.point
        self._tables = np.zeros((point.shape[1], len(point) - 1, 2))  # see `kernels.textbook`
        self._scalars = np.zeros((point.shape[1], 4))
        self._tables[:, :, 0], self._scalars[:, 0], self._scalars[:, 2] = point[:-1].T, 1, point[-1]
        self._waiting: Rows | None = None

    def learn(self, rows: Rows, order: Ints) -> None:
        size = self._epoch.batch_size
        if self._waiting is not None:
            missing, order = np.split(order, [size - len(self._waiting)])
            self._waiting = stacked([self._waiting, rows.take(missing)])
            if len(self._waiting) < size:
                return
            self._run(self._waiting, np.arange(size))
        whole, rest = np.split(order, [len(order) - len(order) % size])
        self._run(rows, whole)
        self._waiting = rows.take(rest) if len(rest) else None

    def finish(self) -> tuple[Floats, Floats]:
        if self._waiting is not None:
            self._run(self._waiting, np.arange(len(self._waiting)))
        (coef, lag), (scale, scales, bias, biases) = self._tables.T, self._scalars.T
        return np.vstack([scale * coef, bias]), np.vstack([scales * coef + lag, biases])

    def _run(self, rows: Rows, order: Ints) -> None:
        from streamreg.solvers import kernels

        epoch, size = self._epoch, self._epoch.batch_size
        starts, columns, values = rows.compressed()
        rates, skipped = self._advance(-(-len(order) // size))
        for targets, table, scalars in zip(rows.targets.T, self._tables, self._scalars, strict=True):
            self.error += kernels.textbook(
                starts, columns, values, targets.copy(), rows.shares, order,
                size, rates, skipped, epoch.penalty, epoch.intercept, table, scalars,
            )  # fmt: skip
