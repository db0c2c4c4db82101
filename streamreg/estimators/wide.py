"""Estimators that work from the sums while those fit, and from a pass a step when they do not."""

from typing import Any, ClassVar, Literal, Self

from streamreg.block import Floats
from streamreg.design.choice import Options
from streamreg.design.design import Design
from streamreg.errors import DataError, require_choice
from streamreg.estimators.base import require_finite
from streamreg.estimators.by_passes import PassesModel
from streamreg.estimators.from_sums import SumsModel
from streamreg.estimators.iterative import Course, Reached, Start, check_stopping, run
from streamreg.filesystem import Path
from streamreg.moments.normal import machine_memory, solving_bytes
from streamreg.passes.designing import first_request, plan_design
from streamreg.passes.lots import Lot, Provenance
from streamreg.passes.summing import require_rows
from streamreg.solvers.conjugate import ConjugateGradients, Objective
from streamreg.sources.resolve import Data, open_data
from streamreg.store.history import History
from streamreg.store.journal import Journal
from streamreg.store.ledger import Credentials

# The sums treat sparse features as dense. Past this many, that costs more than all the passes together.
_MOST_SPARSE_IN_SUMS = 1000


def _sums_fit(design: Design) -> bool:
    """Whether one pass into d×d sums is the way to fit this design."""
    sparse = design.sparse.size if design.sparse else 0
    return sparse <= _MOST_SPARSE_IN_SUMS and solving_bytes(design.width + sparse) <= machine_memory() / 3


class WideModel(SumsModel, PassesModel):
    """A subclass adds `_penalty` to what `SumsModel` asks for."""

    solver: str
    max_iter: int
    tol: float | None
    standardize = False
    _start = Start()
    _by_passes: ClassVar[str] = "cg"  # what `solver` calls that way

    def _penalty(self, weight: float) -> float:
        """λ, for rows of this total weight."""
        raise NotImplementedError

    def _check_solver(self) -> None:
        passes = self._by_passes
        check_stopping(self.max_iter, self.tol)
        require_choice("solver", self.solver, "auto", "direct", passes)
        if self.solver == passes and self.half_life is not None:
            raise ValueError(f'half_life needs the sums, which solver="{passes}" does not keep.')

    def _descend(self, objective: Objective, coef: Floats, intercept: Floats, rows: int, journal: Journal) -> Reached:
        solver = ConjugateGradients(objective, coef, self.tol or 0.0)
        search, losses, converged = run(solver, lambda: Course(solver.begin(rows), []), self.max_iter, journal)
        coef = solver.coef(search)
        return Reached(coef, objective.sketch.intercept(coef), losses, converged)

    def _solver_for(self, design: Design) -> str:
        if self.solver != "auto":
            return self.solver
        return "direct" if design.forgetting or self.standardize or _sums_fit(design) else self._by_passes

    def _fit_data(self, data: Data, options: Options, checkpoint: Path | None) -> Self:
        design = plan_design(data, options._replace(keep_sparse=True))
        if self._solver_for(design) == "direct":
            return self._fit_sums(data, options, checkpoint, None if design.sparse else design)
        lot = Lot.new_in([data.source], design, first_request(design, data, options), Provenance())
        if lot.read_once:
            raise DataError("an iterator can be read only once, and this needs several passes. Use SGDRegressor.")
        self._fit_resumably(data, lot, self._start, checkpoint, lambda journal: self._fit_by_passes(lot, journal))
        return self

    def _fit_by_passes(self, lot: Lot, journal: Journal, history: History | None = None) -> None:
        lanes = lot.first_lanes(self.fit_intercept, journal)
        coef, intercept = self._start.checked(lanes.reader.coding)
        swept = journal.once("sketch", lanes.sketch)
        require_rows(swept.rows, swept.dropped, swept.weight, lot.origin)
        objective = Objective(swept.result, self._penalty(swept.weight), lanes.measure(swept.result))
        reached = self._descend(objective, lanes.reader.inward(coef), intercept, swept.rows, journal)
        lot.confirm()
        require_finite(reached.coef, reached.intercept, lot.origin)
        reached.warn_if_short(self)
        self._arrive(reached, lanes.reader, lot, (swept.rows, swept.dropped), history or History())
        self.__dict__.pop("moments_", None)

    @property
    def _has_no_sums(self) -> bool:
        return self.__sklearn_is_fitted__() and "moments_" not in vars(self)

    def _require_sums(self, remedy: str) -> None:
        if self._has_no_sums:
            raise DataError(f"this model was fitted by several passes, and keeps no sums. {remedy}")

    def partial_fit(
        self,
        X: Any = None,
        y: Any = None,
        sample_weight: Any = None,
        *,
        keep_deleted: bool = False,
        unreadable: Literal["raise", "skip"] = "raise",
    ) -> Self:
        self._require_sums("Call refresh() to fit its files as they are now, or use SGDRegressor to add rows.")
        return super().partial_fit(X, y, sample_weight, keep_deleted=keep_deleted, unreadable=unreadable)

    partial_fit.__doc__ = SumsModel.partial_fit.__doc__

    def refresh(self, X: Any = None, y: Any = None, sample_weight: Any = None) -> Self:
        """Become a fresh fit of the sources as they are now. X replaces the sources of earlier fits.

        With sums, it re-reads only what that takes. A fit by passes starts over if any file has changed.
        """
        if not self._has_no_sums:
            return super().refresh(X, y, sample_weight)
        self._options()
        if lot := self._whole_again(None if X is None else open_data(X, y, sample_weight)):
            self._fit_by_passes(lot, Journal(), self._history)
        return self

    def _equations(self) -> Any:
        self._require_sums('This needs a fit with solver="direct".')
        return super()._equations()

    def _state(self) -> dict[str, Any]:
        return PassesModel._state(self) if self._has_no_sums else super()._state()

    def _restore(self, state: dict[str, Any], credentials: Credentials) -> None:
        (PassesModel if "provenance" in state else SumsModel)._restore(self, state, credentials)
