"""An epoch of SGD that picks its own steps. Lanes run side by side from one start, and their results add."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from streamreg.block import Floats, Ints
from streamreg.solvers.conjugate import dots
from streamreg.solvers.preconditioner import Preconditioner, column_scaling, whitening
from streamreg.solvers.rows import COMPILED_BELOW, Rows, spread, visiting_order
from streamreg.solvers.sketch import NARROW, Sketch, Sketcher, about_mean, sketch_gram

_WHITENED = 512  # up to this many features, a lane whitens its steps from rows of its own
_ROWS_TO_WHITEN = 16  # for each feature
_SCALED_BATCH = 256
_SPARSE_RUN = 128  # short rows are shuffled in runs, or fetching them would cost more than learning them
_MOST_SWEEPS = 16


@dataclass(frozen=True)
class Learned:
    """What SGD carries from one lot of rows to the next."""

    coef: Floats
    sketch: Sketch | None = None  # of the rows so far, for their means and curvature

    def parameters(self) -> tuple[Floats, Floats]:
        """The coefficients and the intercept to predict with."""
        assert self.sketch is not None
        return self.coef, self.sketch.intercept(self.coef)

    def widened(self, places: Ints, width: int) -> "Learned":
        """With its features at `places` among `width`, and the others at 0."""
        return Learned(spread(self.coef, places, width), self.sketch and self.sketch.widened(places, width))


@dataclass(frozen=True)
class Epoch:
    """What the lanes of an epoch share."""

    learned: Learned
    penalty: float
    intercept: bool
    batch_size: int | None
    shuffle: bool
    average: bool
    planned: int  # rows in all lanes, or 0 if unknown
    lanes: int


class Moves(NamedTuple):
    """How far some wide lanes moved, weighted by the Σx² behind each move."""

    change: Floats
    mass: Floats  # the Σx² that they added: by feature, or one for all
    rows_added: Floats  # the net number of rows that make up `change`


@dataclass(frozen=True)
class Outcome:
    """What some lanes found."""

    sketch: Sketch
    error: float  # the weighted squared error of each row, just before it was learned
    moves: Moves | None = None

    def __add__(self, other: "Outcome") -> "Outcome":
        moves = Moves(*map(np.add, self.moves, other.moves)) if self.moves and other.moves else None
        return Outcome(self.sketch + other.sketch, self.error + other.error, moves)


def lane(epoch: Epoch, rng: np.random.Generator) -> "NarrowLane | WideLane":
    if len(epoch.learned.coef) <= NARROW:
        return NarrowLane(epoch, rng)
    return WideLane(epoch, rng, scaled=epoch.penalty > 0)


def conclude(epoch: Epoch, outcome: Outcome) -> tuple[Learned, float]:
    """What is known after the epoch, and the objective as the epoch met it."""
    learned = _averaged(epoch, outcome)
    return learned, float(outcome.error / outcome.sketch.weight + epoch.penalty * np.sum(learned.coef**2))


def _averaged(epoch: Epoch, outcome: Outcome) -> Learned:
    """Average the lanes with what was learned before, each by how much it knows of each direction."""
    coef, before, penalty = epoch.learned.coef, epoch.learned.sketch, epoch.penalty
    sketch = outcome.sketch if before is None else before + outcome.sketch
    if outcome.moves is None:
        assert sketch.gram is not None
        slope = (sketch.gram @ coef - sketch.cross) / sketch.weight + penalty * coef
        return Learned(coef - whitening(sketch, penalty)(slope), sketch)
    change, mass, rows_added = outcome.moves
    if penalty:
        change = change - outcome.sketch.weight * penalty * coef
    else:  # only sums of centred rows keep the minimum norm
        change = (change - np.outer(sketch.mean, rows_added)) * sketch.varying[:, None]
    if before is not None:
        mass = mass + (before.squares if penalty else before.squares.mean())
    return Learned(coef + column_scaling(mass, sketch.weight * penalty)(change), sketch)


def settled_at(learned: Learned, coef: Floats, penalty: float) -> Learned:
    """The same knowledge, with the minimum now known to be at `coef`."""
    sketch = learned.sketch
    if sketch is not None and sketch.gram is not None:
        sketch = _with_minimum(sketch, coef, penalty)
    return Learned(coef, sketch)


class NarrowLane:
    """Preconditioned mini-batch steps, each as long as is best for its batch.

    A plain mean of iterates is biased on sorted data, where each stretch has a minimum of its own. So every
    block leaves its sketched curvature and its exact gradient at the iterate: a parabola, which is right
    however little the block says about some direction. The average is the minimum of their sum.
    """

    def __init__(self, epoch: Epoch, rng: np.random.Generator) -> None:
        self._epoch, self._rng = epoch, rng
        self._sketcher = Sketcher(epoch.intercept, epoch.planned, rng)
        self._coef = epoch.learned.coef.copy()
        self._error = 0.0
        self._usual_loss = 0.0
        self._whitening: Preconditioner | None = None
        self._compiled = None
        if len(self._coef) and epoch.batch_size is not None and epoch.batch_size < COMPILED_BELOW:
            self._compiled = WideLane(epoch, rng, scaled=True)

    def add(self, block: Rows) -> None:
        rows, part = self._sketcher.outline(block, covariance=True)
        if self._compiled:
            self._compiled.add(block)
            self._coef, self._error = self._compiled.coef, self._compiled.error
            residuals = rows.times(self._coef) - rows.targets
        else:
            residuals = self._learn(rows, part)
        assert part.gram is not None
        self._sketcher.include(replace(part, cross=part.gram @ self._coef - rows.correlate(residuals)))

    def total(self) -> Outcome | None:
        if (sketch := self._sketcher.total()) is None:
            return None
        if not self._epoch.average:
            sketch = _with_minimum(sketch, self._coef, self._epoch.penalty)
        return Outcome(sketch, self._error)

    def _learn(self, rows: Rows, part: Sketch) -> Floats:
        """Step through a block, and return its residuals afterwards."""
        residuals = rows.times(self._coef) - rows.targets
        loss = rows.squares(residuals).sum() / part.weight
        self._error += loss * part.weight
        # At the start, and where the data turns, the iterate is far off: catch up while the block is at hand.
        surprised = loss > self._usual_loss * (1.25 + 4 * rows.width / len(rows))
        if rows.width <= _WHITENED and surprised:
            self._whitening = self._whiten(rows, part)
        precondition = self._whitening or column_scaling(part.variance, self._epoch.penalty)
        for _ in range(min(_MOST_SWEEPS, 1 + 4 * len(rows) // (1 + rows.width)) if surprised else 1):
            residuals = self._sweep(rows, residuals, precondition)
            before, loss = loss, rows.squares(residuals).sum() / part.weight
            if loss > 0.9 * before:
                break
        self._usual_loss = loss
        return residuals

    def _whiten(self, rows: Rows, part: Sketch) -> Preconditioner:
        gram = sketch_gram(rows, max(1, len(rows) // (_ROWS_TO_WHITEN * rows.width + 512)), self._rng)
        return whitening(replace(part, gram=gram, squares=gram.diagonal()), self._epoch.penalty)

    def _sweep(self, rows: Rows, residuals: Floats, precondition: Preconditioner) -> Floats:
        size = self._epoch.batch_size or (len(rows) if self._whitening else _SCALED_BATCH)
        if size >= len(rows):
            return self._step(rows, residuals, precondition)
        order = visiting_order(len(rows), self._rng if self._epoch.shuffle else None)
        for first in range(0, len(rows), size):
            batch = rows.take(order[first : first + size])
            self._step(batch, batch.times(self._coef) - batch.targets, precondition)
        return rows.times(self._coef) - rows.targets

    def _step(self, batch: Rows, residuals: Floats, precondition: Preconditioner) -> Floats:
        penalty = self._epoch.penalty * batch.weight
        gradient = batch.correlate(residuals) + penalty * self._coef
        direction = precondition(gradient)
        change = batch.times(direction)
        curvature = batch.squares(change) + penalty * dots(direction, direction)
        length = dots(gradient, direction) / np.where(curvature > 0, curvature, np.inf)
        self._coef -= length * direction
        return residuals - length * change


class WideLane:
    """Row-by-row steps that shrink as evidence grows, which averages the noise away as it goes.

    Where the minimiser is unique, each feature may have its own step (`scaled`). Otherwise all share one.
    """

    def __init__(self, epoch: Epoch, rng: np.random.Generator, scaled: bool) -> None:
        self._epoch, self._rng, self._scaled = epoch, rng, scaled
        coef, before = epoch.learned.coef, epoch.learned.sketch
        self._tables = np.zeros((*coef.T.shape, 3))  # the state of `kernels.adaptive`, for each target
        self._scalars = np.zeros((len(self._tables), 4))
        self._tables[:, :, 0] = coef.T
        if before is not None:
            self._tables[:, :, 1] = before.squares
            self._scalars[:, 1:3] = before.weight, before.squares.sum()
        self._targets = Sketcher(epoch.intercept, 0, rng)
        self._origin: Floats | None = None  # what the dense features are shifted by
        self._rows = 0
        self._weight = self._prior = self.error = 0.0

    @property
    def coef(self) -> Floats:
        return self._tables[:, :, 0].T

    def add(self, rows: Rows) -> None:
        from streamreg.solvers import kernels

        epoch, before = self._epoch, self._epoch.learned.sketch
        if self._origin is None:
            self._origin = self._start(rows)
        self._targets.include(self._targets.outline(replace(rows, dense=rows.dense[:, :0], sparse=None), False)[1])
        self._rows += len(rows)
        self._weight += rows.weight
        expected = self._weight * (epoch.planned / self._rows or epoch.lanes)
        self._prior = epoch.penalty * (expected + (before.weight if before else 0))
        run = 1 if epoch.batch_size or rows.split else _SPARSE_RUN
        order = visiting_order(len(rows), self._rng if epoch.shuffle else None, run)
        starts, columns, values = rows.compressed(self._origin)
        for targets, table, scalars in zip(rows.targets.T, self._tables, self._scalars, strict=True):
            self.error += kernels.adaptive(
                starts, columns, values, targets.copy(), rows.shares, order,
                epoch.batch_size or 1, self._prior, self._scaled, epoch.intercept, table, scalars,
            )  # fmt: skip

    def total(self) -> Outcome | None:
        if (targets := self._targets.total()) is None or self._origin is None:
            return None
        learned, table, dense = self._epoch.learned, self._tables[0], slice(len(self._origin))
        mass, totals = table[:, 1].copy(), table[:, 2].copy()
        own = mass - learned.sketch.squares if learned.sketch else mass
        mean, squares = about_mean(totals, own, targets.weight, self._epoch.intercept)
        mean[dense] += self._origin
        sketch = replace(targets, mean=mean, squares=squares, cross=np.zeros(learned.coef.shape), gram=None)
        moves, added = self.coef - learned.coef, self._scalars[:, 3]
        if self._scaled:
            moves *= (mass + self._prior)[:, None]
            return Outcome(sketch, self.error, Moves(moves, own, 0 * added))
        moves[dense] += np.outer(self._origin, added)
        shared = mass.mean()
        return Outcome(sketch, self.error, Moves(shared * moves, own.mean(keepdims=True), shared * added))

    def _start(self, rows: Rows) -> Floats:
        """Pick a shift for the dense features, and an intercept to go with it."""
        coef, before, dense = self._epoch.learned.coef, self._epoch.learned.sketch, slice(rows.split)
        if before is not None:
            self._scalars[:, 0] = before.intercept(coef) + before.mean[dense] @ coef[dense]
            return before.mean[dense]
        rest = rows.targets if rows.sparse is None else rows.targets - rows.sparse @ coef[rows.split :]
        _, origin, self._scalars[:, 0] = replace(rows, sparse=None, targets=rest).centred(self._epoch.intercept)
        return origin


def _with_minimum(sketch: Sketch, coef: Floats, penalty: float) -> Sketch:
    assert sketch.gram is not None
    return replace(sketch, cross=sketch.gram @ coef + sketch.weight * penalty * coef)
