"""Streaming mini-batch stochastic gradient descent."""

from functools import partial
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from sklearn.utils import check_random_state

from streamreg.block import Floats
from streamreg.design.choice import Options
from streamreg.design.design import Design
from streamreg.engine.scan import map_items
from streamreg.errors import DataError, require_choice
from streamreg.estimators.base import one_at_a_time, require_finite
from streamreg.estimators.by_passes import PassesModel
from streamreg.estimators.from_sums import stored_like
from streamreg.estimators.iterative import Course, Reached, Start, check_stopping, require_number, run, schedule_of
from streamreg.filesystem import Path
from streamreg.passes.designing import design_for_rows, first_request, plan_design
from streamreg.passes.epochs import Passed, PlainEpochs, Rule
from streamreg.passes.lanes import Lanes
from streamreg.passes.levels import find_levels, with_more_levels
from streamreg.passes.lots import Lot, Provenance
from streamreg.passes.model_rows import RowReader
from streamreg.passes.skipping import survey_and_read
from streamreg.passes.summing import require_rows
from streamreg.solvers.adaptive import Learned, settled_at
from streamreg.solvers.conjugate import ConjugateGradients, Objective
from streamreg.solvers.textbook import Walk
from streamreg.sources.base import Mapper
from streamreg.sources.resolve import Data, open_data, require_addable
from streamreg.sources.stored import StoredSource
from streamreg.store.history import History
from streamreg.store.journal import Journal, flattened, restored
from streamreg.store.ledger import Credentials
from streamreg.store.moments import Moments

_MOST_LOSSES = 1000


class _Progress(NamedTuple):
    """All that a later update carries on from."""

    reader: RowReader
    knowledge: Any
    seed: int
    losses: list[float]
    rows: int = 0
    dropped: int = 0


class SGDRegressor(PassesModel):
    """Minimises (1/n) Σ sᵢ(xᵢ·w + b − yᵢ)² + alpha‖w‖² by mini-batches, towards the minimiser nearest the start.

    Parameters
    ----------
    alpha : the penalty per row.
    learning_rate : "auto" needs no tuning or scaling: one epoch of preconditioned mini-batch steps reaches
        the level of their own noise, and later epochs remove it with full-batch conjugate steps. A number η
        gives the textbook steps w ← w − η∇L(batch) in every epoch.
    batch_size : the rows to a step, from 1. "auto" is 32 for textbook steps.
    schedule, power_t : for textbook steps: "constant"; "invscaling" for η / t**power_t at step t; or
        "adaptive", which divides η by 5 whenever the loss stalls.
    average : whether to return the average of the iterates; a number starts it after so many rows.
        "auto" averages unless `learning_rate` is a number.
    shuffle, random_state : whether to shuffle partitions and rows, and the seed. One seed gives one
        result, on any number of workers.
    max_iter : the most epochs.
    tol : for "auto", as for `GDRegressor`. Textbook steps stop when five epochs have not lowered the loss
        by this share. With None, a fit that ends at `max_iter` draws no warning.

    The other parameters are those of `LinearRegression`.

    >>> SGDRegressor().fit([[0, 0], [0, 1], [1, 0], [1, 1]], [5, 2, 7, 4]).coef_.round(9)
    array([ 2., -3.])
    """

    command_name = "sgd"
    n_iter_: int
    converged_: bool
    loss_history_: Floats
    _progress: _Progress

    def __init__(
        self,
        alpha: float = 0.0,
        *,
        learning_rate: float | str = "auto",
        batch_size: int | str = "auto",
        schedule: str = "constant",
        power_t: float = 0.25,
        average: bool | int | str = "auto",
        shuffle: bool = True,
        random_state: Any = 0,
        max_iter: int = 100,
        tol: float | None = 1e-4,
        fit_intercept: bool = True,
        features: Any = None,
        formula: str | None = None,
        missing: str = "raise",
    ) -> None:
        self.alpha = alpha
        self.learning_rate = learning_rate
        self.batch_size = batch_size
        self.schedule = schedule
        self.power_t = power_t
        self.average = average
        self.shuffle = shuffle
        self.random_state = random_state
        self.max_iter = max_iter
        self.tol = tol
        self.fit_intercept = fit_intercept
        self.features = features
        self.formula = formula
        self.missing = missing

    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        coef_init: Any = None,
        intercept_init: Any = None,
        checkpoint: Path | None = None,
    ) -> Self:
        """Learn from `coef_init`, or from zero. The other arguments are as for `LinearRegression.fit`.

        An iterator can be read once, so it gets one epoch.
        """
        start, data = Start(coef_init, intercept_init), self._open(X, y, sample_weight)
        lot = self._first_lot(data)
        if lot.read_once and checkpoint is None:
            self._update(lot, None, start, History(), warn=True)
        else:
            self._fit_resumably(data, lot, start, checkpoint, lambda journal: self._fit(lot, start, journal, History()))
        return self

    @one_at_a_time
    def partial_fit(
        self,
        X: Any = None,
        y: Any = None,
        sample_weight: Any = None,
        *,
        keep_deleted: bool = False,
        unreadable: Literal["raise", "skip"] = "raise",
    ) -> Self:
        """One epoch over what is new, carrying on the schedule and the averages.

        The arguments, and the rules for files that were counted before, are those of `LinearRegression`.
        """
        require_choice("unreadable", unreadable, "raise", "skip")
        skip = unreadable == "skip"
        if X is not None and not self.__sklearn_is_fitted__():
            first_lot = partial(self._first_lot, self._open(X, y, sample_weight))
            return survey_and_read(first_lot, lambda lot: self._update(lot, None, Start(), History()), skip)
        self._require_fitted()
        design = self._predictor.coding.design
        if X is None:
            sources: Any = self._provenance.remembered()
        else:
            data = self._open(X, y, sample_weight)
            if isinstance(data.source, StoredSource):
                sources = [stored_like(design, data, type(self).__name__)]
            else:
                require_addable(data.source)
                sources, design = [data.source], design_for_rows(design, data, type(self).__name__)
        return survey_and_read(
            lambda mapper: Lot.new_in(sources, design, design.request(), self._provenance, keep_deleted, mapper),
            lambda lot: self._update(lot, self._progress, Start(), self._history),
            skip,
        )

    @one_at_a_time
    def refresh(self, X: Any = None, y: Any = None, sample_weight: Any = None) -> Self:
        """Become a fresh fit of the sources as they are now. SGD cannot unlearn, so any change starts it over."""
        self._require_fitted()
        self._rule(0)
        if lot := self._whole_again(None if X is None else self._open(X, y, sample_weight)):
            self._fit(lot, Start(), Journal(), self._history)
        return self

    def _options(self) -> Options:
        return super()._options()._replace(keep_sparse=True)

    def _solver_for(self, design: Design) -> str:
        return "sgd"

    def _open(self, X: Any, y: Any, sample_weight: Any) -> Data:
        self._rule(0)
        if isinstance(X, Moments):
            raise DataError("SGD learns from rows, and these are sums. Use GDRegressor or Ridge.")
        return open_data(X, y, sample_weight)

    def _first_lot(self, data: Data, mapper: Mapper = map_items) -> Lot:
        design = plan_design(data, self._options())
        request = first_request(design, data, self._options())
        return Lot.new_in([data.source], design, request, Provenance(), mapper=mapper)

    def _rule(self, seed: int) -> Rule:
        check_stopping(self.max_iter, self.tol)
        require_number("alpha", self.alpha)
        names = "constant", "invscaling", "adaptive"
        schedule = schedule_of(self.learning_rate, self.schedule, self.power_t, names)
        size: Any = None if self.batch_size == "auto" else self.batch_size
        if self.batch_size != "auto":
            require_number("batch_size", size, 1, whole=True, also='"auto"')
        average: Any = schedule is None if self.average == "auto" else self.average
        if not isinstance(average, bool | np.bool_):
            require_number("average", average, whole=True, also='"auto", True, False')
        return Rule(schedule, float(self.alpha), size and int(size), bool(self.shuffle), int(average), seed)

    def _beginning(self, lanes: Lanes, start: Start) -> _Progress:
        seed = lanes.journal.once("seed", lambda: int(check_random_state(self.random_state).randint(2**31)))
        coef, intercept = start.checked(lanes.reader.coding)
        coef = lanes.reader.inward(coef)
        point = np.vstack([coef, intercept])
        knowledge = Walk(point, np.zeros_like(point)) if self._rule(seed).schedule else Learned(coef)
        return _Progress(lanes.reader, knowledge, seed, [])

    def _fit(self, lot: Lot, start: Start, journal: Journal, history: History) -> None:
        lanes = lot.first_lanes(self.fit_intercept, journal)
        begun = self._beginning(lanes, start)
        rule = self._rule(begun.seed)
        first: Passed = journal.once("first epoch", lambda: rule.epoch(lanes, begun.knowledge, 0))
        require_rows(first.swept.rows, first.swept.dropped, first.swept.weight, lot.origin)
        knowledge, losses, converged = first.knowledge, [first.loss], False
        if self.max_iter > 1 and rule.schedule is None:
            knowledge, losses, converged = self._polish(lanes, begun.knowledge.coef, first)
        elif self.max_iter > 1:
            epochs = PlainEpochs(rule, lanes, self.tol, self.schedule == "adaptive")
            end, losses, converged = run(epochs, lambda: Course(epochs.begin(first), losses), self.max_iter, journal)
            knowledge = end.walk
            epochs.check_end(end)
        progress = _Progress(lanes.reader, knowledge, begun.seed, losses, first.swept.rows, first.swept.dropped)
        self._become(progress, lot, history, converged, "Raise max_iter")

    def _polish(self, lanes: Lanes, start: Floats, first: Passed) -> tuple[Learned, list[float], bool]:
        learned, penalty = first.knowledge, float(self.alpha)
        objective = Objective(learned.sketch, penalty, lanes.measure(learned.sketch))
        solver = ConjugateGradients(objective, start, self.tol or 0.0)

        def begin() -> Course:
            search = solver.begin(first.swept.rows, learned.coef)
            return Course(search, [solver.loss(search)] * 2)  # the second epoch measures the first

        search, losses, converged = run(solver, begin, self.max_iter, lanes.journal)
        return settled_at(learned, solver.coef(search), penalty), losses, converged

    def _update(self, lot: Lot, progress: _Progress | None, start: Start, history: History, warn: bool = False) -> Self:
        before = self._current() if progress else None
        if progress and isinstance(progress.knowledge, Walk) != bool(self._rule(0).schedule):
            raise ValueError('learning_rate changed between "auto" and a number. Call fit to start again.')
        losses, error, weight = progress.losses if progress else [], 0.0, 0.0
        for piece in lot.pieces():
            if progress is None:
                lanes = piece.first_lanes(self.fit_intercept, Journal())
                progress = self._beginning(lanes, start)
            else:
                progress = _with_levels_of(piece, progress)
                lanes = piece.lanes(progress.reader.coding, Journal())
            knowledge, loss, swept = self._rule(progress.seed).epoch(lanes, progress.knowledge, progress.rows, before)
            rows, dropped = progress.rows + swept.rows, progress.dropped + swept.dropped
            latest = [*losses, loss][-_MOST_LOSSES:] if swept.weight else progress.losses
            progress = _Progress(progress.reader, knowledge, progress.seed, latest, rows, dropped)
            error, weight = error + swept.error_before, weight + swept.weight
        if before and not weight:
            lot.confirm()
            self._provenance = lot.provenance
            return self
        rows, dropped = (progress.rows, progress.dropped) if progress else (0, 0)
        require_rows(rows, dropped, weight, lot.origin)
        assert progress
        remedy = "An iterator allows only one epoch: pass files or a frame" if warn else None
        self._become(progress, lot, history, False, remedy, np.sqrt(error / weight) if before else np.nan)
        return self

    def _become(
        self, progress: _Progress, lot: Lot, history: History, converged: bool, remedy: str | None, rmse: float = np.nan
    ) -> None:
        """Adopt a fit or an update. Given a `remedy`, ending short of `tol` draws a warning."""
        lot.confirm()
        coef, intercept = progress.knowledge.parameters()
        reached = Reached(coef, intercept, progress.losses, converged)
        require_finite(reached.coef, reached.intercept, lot.origin)
        if remedy:
            reached.warn_if_short(self, remedy)
        self._arrive(reached, progress.reader, lot, (progress.rows, progress.dropped), history, rmse)
        self._progress = progress

    def _state(self) -> dict[str, Any]:
        return super()._state() | {"knowledge": flattened(self._progress.knowledge), "seed": self._progress.seed}

    def _restore(self, state: dict[str, Any], credentials: Credentials) -> None:
        super()._restore(state, credentials)
        coding, counts = self._predictor.coding, (self.n_samples_seen_, self.n_samples_dropped_)
        reader, losses = RowReader(coding.design, coding), self.loss_history_.tolist()
        self._progress = _Progress(reader, restored(state["knowledge"]), state["seed"], losses, *counts)


def _with_levels_of(lot: Lot, progress: _Progress) -> _Progress:
    """Give each level that is new in the lot a coefficient of 0."""
    found = find_levels(lot.partitions, lot.request, lot.design, lot.origin, progress.rows)
    coding = with_more_levels(progress.reader.coding, found, lot.origin)
    if coding is progress.reader.coding:
        return progress
    reader = RowReader(coding.design, coding)
    knowledge = progress.knowledge.widened(progress.reader.places_in(reader), coding.layout.size)
    return progress._replace(reader=reader, knowledge=knowledge)
