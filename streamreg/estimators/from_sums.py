"""Estimators that are a function of the sums, and so update exactly."""

from typing import Any, Literal, NamedTuple, Self

import numpy as np

from streamreg.block import Floats
from streamreg.design.choice import Options
from streamreg.design.coding import Coding
from streamreg.design.design import Design
from streamreg.design.narrowing import narrowed
from streamreg.errors import DataError, require_choice, some
from streamreg.estimators.accumulate import count_all, forgetting_of
from streamreg.estimators.base import LinearModel, one_at_a_time, require_finite
from streamreg.estimators.checkpoint import Checkpoint, resumable_call
from streamreg.filesystem import Path
from streamreg.moments.normal import NormalEquations, normal_equations
from streamreg.passes.counting import Counted, add_new_files, add_rows, follow, remembered_sources
from streamreg.passes.designing import design_for_rows, plan_design
from streamreg.passes.predicting import Predictor
from streamreg.passes.summing import check_sums, require_rows
from streamreg.sources.resolve import Data, open_data, require_addable
from streamreg.sources.stored import StoredSource
from streamreg.store.history import History
from streamreg.store.ledger import Credentials
from streamreg.store.moments import Moments, Tally

_SHAPE_THE_SUMS = ("features", "formula", "missing", "half_life", "time_column", "cv", "groups")


class Solved(NamedTuple):
    coef: Floats  # targets × features
    intercept: Floats
    results: dict[str, Any]  # further fitted attributes


class SumsModel(LinearModel):
    """A subclass has a constructor and `_solve`."""

    half_life: Any = None
    time_column: str | None = None
    moments_: Moments
    _call: dict[str, Any] | None = None  # the arguments of a checkpointed fit

    def _solve(self, equations: NormalEquations, coding: Coding, moments: Moments) -> Solved:
        raise NotImplementedError

    def _check_parameters(self) -> None:
        """Refuse bad parameters before the pass, not after it."""

    def _options(self) -> Options:
        self._check_parameters()
        return super()._options()._replace(forgetting=forgetting_of(self.half_life, self.time_column))

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None, *, checkpoint: Path | None = None) -> Self:
        """Fit in one pass, forgetting any earlier fit.

        X is a table, with `y` and `sample_weight` naming its columns; an array, with arrays beside it; or
        `Moments`. With `checkpoint`, the work is saved to that path as it goes, the same call resumes from
        it, and the finished model is left there.
        """
        options = self._options()
        if isinstance(X, Moments):
            self._learn(X, self._design_within(X, y, sample_weight), History(), "these sums")
            self._call = None
            return self
        return self._fit_data(open_data(X, y, sample_weight), options, checkpoint)

    def _fit_data(self, data: Data, options: Options, checkpoint: Path | None) -> Self:
        return self._fit_sums(data, options, checkpoint)

    def _fit_sums(self, data: Data, options: Options, checkpoint: Path | None, design: Design | None = None) -> Self:
        """`design` spares planning it again, which can take a pass."""
        resumed = Moments(design) if design else None
        if checkpoint is None:
            moments = count_all(data, options, resumed)
            self._learn(moments, moments.design, History(), data.source)
            self._call = None
            return self
        with Checkpoint(checkpoint, self._identity(), data, self._revisions) as saved:
            state = saved.saved_state() or {}
            resumed = (
                Moments.from_state(state["moments"], Credentials()).as_first_fit() if "moments" in state else resumed
            )
            moments = count_all(
                data, options, resumed, lambda so_far: saved.offer(lambda: {"moments": so_far().state()})
            )
            self._learn(moments, moments.design, History(), data.source)
        self._call = saved.call
        self.save(checkpoint, saved.storage_options)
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
        """Add what is new, giving the model that a fit of everything would give.

        Files and zarr rows that were counted before are skipped; arrays and frames are simply added.
        Without X, it looks at the sources of earlier fits. It refuses if a counted file has changed, or has
        vanished while others appeared: `refresh` follows such changes, and `keep_deleted=True` says that
        vanished files were deleted for good and their rows should stay. `unreadable="skip"` leaves new files
        that are corrupt or hold bad values for a later update, with a warning.
        """
        require_choice("unreadable", unreadable, "raise", "skip")
        if X is not None and not self.__sklearn_is_fitted__():
            return self._first_update(X, y, sample_weight) if unreadable == "skip" else self.fit(X, y, sample_weight)
        moments = self._updatable()
        if isinstance(X, Moments):
            if moments.design.forgetting and not moments.design.forgetting.column:
                raise DataError("sums carry no date for a half_life that counts updates. Pass their rows instead.")
            added = moments.with_segments(X.segments_in(moments.design))
            return self._update((moments + X, added.tally), "these sums")
        if X is None:
            sources = remembered_sources(moments.sources, moments.credentials)
        else:
            data = self._more_data(X, y, sample_weight)
            if not isinstance(data.source, StoredSource):
                require_addable(data.source)
                design = design_for_rows(moments.design, data, type(self).__name__)
                return self._update(add_rows(moments, data.source, design, design.request()), data.source)
            sources = [self._stored(data)]
        return self._update(add_new_files(moments, sources, keep_deleted, unreadable == "skip"), sources[0])

    def _first_update(self, X: Any, y: Any, sample_weight: Any) -> Self:
        """A fit that leaves unreadable files for later."""
        if isinstance(X, Moments):
            return self.fit(X, y, sample_weight)
        options, data = self._options(), open_data(X, y, sample_weight)
        if not isinstance(data.source, StoredSource):
            return self._fit_data(data, options, None)
        moments, _ = add_new_files(Moments(plan_design(data, options)), [data.source], False, True)
        require_rows(moments.n_samples, moments.n_dropped, 1, data.source)
        return self._learn(moments, moments.design, History(), data.source)

    @one_at_a_time
    def refresh(self, X: Any = None, y: Any = None, sample_weight: Any = None) -> Self:
        """Become a fresh fit of the sources as they are now, re-reading only what that takes.

        X replaces the sources of earlier fits: with a newer filter, it makes a rolling window. Rows that
        were added from memory stay.
        """
        moments = self._updatable()
        if X is None:
            sources = remembered_sources(moments.sources, moments.credentials)
        else:
            sources = [self._stored(self._more_data(X, y, sample_weight))]
        return self._update(follow(moments, sources, moments.design.request()), sources[0])

    def _updatable(self) -> Moments:
        self._require_fitted()
        self._check_parameters()
        now = self._settings()
        if changed := [name for name in _SHAPE_THE_SUMS if now.get(name) != self._fitted_with.get(name)]:
            raise ValueError(
                f"{some(changed)} changed after the fit, and the sums depend on it. Call fit to start again."
            )
        return self.moments_

    def _more_data(self, X: Any, y: Any, sample_weight: Any) -> Data:
        """A model of one of the sums' targets still updates them all."""
        data, own = open_data(X, y, sample_weight), self._predictor.coding.design.target_labels()
        chosen = own != self.moments_.design.target_labels() and own in (data.targets, [data.targets])
        return data._replace(targets=None) if chosen else data

    def _stored(self, data: Data) -> StoredSource:
        return stored_like(self.moments_.design, data, type(self).__name__)

    def _design_within(self, moments: Moments, y: Any, sample_weight: Any) -> Design:
        """The design for the features and target that this estimator asks of existing sums."""
        whole = moments.design
        if sample_weight is not None or not (y is None or isinstance(y, str | list)):
            raise DataError("sums already hold their targets and weights: pass them to sr.accumulate instead.")
        if self._options().forgetting not in (None, whole.forgetting):
            raise DataError("these sums were made without this half_life: pass it to sr.accumulate too.")
        return narrowed(whole, self.features, self.formula, y, self.missing)

    def _update(self, counted: Counted, origin: object) -> Self:
        moments, added = counted
        same_rows = [id(s.tally) for s in moments.segments] == [id(s.tally) for s in self.moments_.segments]
        if same_rows and self._fitted_with == self._settings():
            self.moments_ = moments
            return self
        require_rows(moments.n_samples, moments.n_dropped, 1, origin)
        return self._learn(moments, self._predictor.coding.design, self._history, origin, self._rmse_on(added))

    def _rmse_on(self, added: Tally | None) -> float:
        if not added or not sum(sums.weight for sums in added):
            return np.nan
        predictor, sums = self._predictor, sum(added[1:], added[0])
        equations = normal_equations(sums, predictor.coding.layout_in(self.moments_.design))
        return float(np.sqrt(equations.squared_errors(predictor.coef, predictor.intercept).mean() / sums.weight))

    def _learn(self, moments: Moments, design: Design, history: History, origin: object, rmse: float = np.nan) -> Self:
        sums = moments.sums
        check_sums(design, sums, origin)
        coding = Coding.of(design, sums.levels, self.fit_intercept)
        solved = self._solve(normal_equations(sums, coding.layout_in(moments.design)), coding, moments)
        require_finite(solved.coef, solved.intercept, origin)
        predictor = Predictor(coding, solved.coef, solved.intercept)
        results = {"n_samples_seen_": sums.rows, "n_samples_dropped_": sums.dropped} | solved.results
        self._adopt(predictor, results, self._recorded(history, predictor, sums.rows, rmse))
        self.moments_ = moments
        return self

    def _equations(self) -> NormalEquations:
        self._require_fitted()
        return normal_equations(self.moments_.sums, self._predictor.coding.layout_in(self.moments_.design))

    def _state(self) -> dict[str, Any]:
        moments = self.moments_
        from_memory = not all(segment.entries for segment in moments.segments)
        call = resumable_call(self._call, moments.ledger, moments.sources, from_memory)
        return {"moments": moments.state(), "call": call}

    def _restore(self, state: dict[str, Any], credentials: Credentials) -> None:
        self.moments_, self._call = Moments.from_state(state["moments"], credentials), state["call"]


def stored_like(design: Design, data: Data, owner: str) -> StoredSource:
    """The source, if it can be read just as a model's own were, now and at any later refresh."""
    if not isinstance(data.source, StoredSource):
        raise DataError("refresh needs data in files. To fit arrays or frames afresh, call fit.")
    if data.targets is not None or data.weight is not None or not (design.named and data.source.named):
        reading = design_for_rows(design, data, owner)
        if (reading.targets, reading.weight, reading.terms) != (
            design.targets,
            design.weight,
            design.terms,
        ):
            raise DataError(
                f"the target, weights or columns of {data.source} are not given as they were in the first fit. "
                "Give them the same way, or call fit to start again."
            )
    return data.source
