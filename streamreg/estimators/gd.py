"""Full-batch gradient descent."""

from typing import Any, Self

from streamreg.block import Floats
from streamreg.design.coding import Coding
from streamreg.estimators.from_sums import Solved
from streamreg.estimators.iterative import Course, Reached, Start, require_number, run, schedule_of
from streamreg.estimators.wide import WideModel
from streamreg.filesystem import Path
from streamreg.moments.normal import NormalEquations
from streamreg.solvers.conjugate import Objective
from streamreg.solvers.descent import Descent, objective_of
from streamreg.solvers.schedule import Schedule
from streamreg.store.journal import Journal
from streamreg.store.moments import Moments


class GDRegressor(WideModel):
    """Descends on (1/n) Σ sᵢ(xᵢ·w + b − yᵢ)² + alpha‖w‖², to the minimiser nearest the start.

    While the d×d sums fit in memory, any number of steps costs one pass, and updates are exact.

    Parameters
    ----------
    alpha : the penalty per row.
    learning_rate : "auto" preconditions the gradient, adds momentum and finds the best length for each
        step. A number η gives the textbook steps w ← w − η∇L, for the intercept too.
    normalize_gradient : with a number for `learning_rate`, take steps of length η: w ← w − η∇L/‖∇L‖.
    schedule, power_t : "constant", or "invscaling" for η / t**power_t at step t.
    max_iter : the most steps.
    tol : stop once a Newton step would move the predictions by less than this share of the root mean
        squared error. With None, a fit that ends at `max_iter` draws no warning.
    solver : "direct" for one pass into the sums, "passes" for a pass a step with O(d) memory, or "auto".

    The other parameters are those of `LinearRegression`.

    >>> GDRegressor(learning_rate=0.25, max_iter=1, tol=None).fit([[-1], [1]], [-2, 2]).coef_
    array([1.])
    """

    command_name = "gd"
    _by_passes = "passes"
    n_iter_: int
    converged_: bool
    loss_history_: Floats

    def __init__(
        self,
        alpha: float = 0.0,
        *,
        learning_rate: float | str = "auto",
        normalize_gradient: bool = False,
        schedule: str = "constant",
        power_t: float = 0.5,
        max_iter: int = 1000,
        tol: float | None = 1e-10,
        solver: str = "auto",
        fit_intercept: bool = True,
        features: Any = None,
        formula: str | None = None,
        missing: str = "raise",
        half_life: Any = None,
        time_column: str | None = None,
    ) -> None:
        self.alpha = alpha
        self.learning_rate = learning_rate
        self.normalize_gradient = normalize_gradient
        self.schedule = schedule
        self.power_t = power_t
        self.max_iter = max_iter
        self.tol = tol
        self.solver = solver
        self.fit_intercept = fit_intercept
        self.features = features
        self.formula = formula
        self.missing = missing
        self.half_life = half_life
        self.time_column = time_column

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
        """Descend from `coef_init`, or from zero. The other arguments are as for `LinearRegression.fit`."""
        self._start = Start(coef_init, intercept_init)
        try:
            return super().fit(X, y, sample_weight, checkpoint=checkpoint)
        finally:
            del self._start

    def _check_parameters(self) -> None:
        self._check_solver()
        require_number("alpha", self.alpha)
        if self._schedule() is None and self.normalize_gradient:
            raise ValueError("normalize_gradient needs a number for learning_rate: the length of each step.")

    def _schedule(self) -> Schedule | None:
        return schedule_of(self.learning_rate, self.schedule, self.power_t, ("constant", "invscaling"))

    def _penalty(self, weight: float) -> float:
        return float(self.alpha)

    def _descend(self, objective: Objective, coef: Floats, intercept: Floats, rows: int, journal: Journal) -> Reached:
        if (schedule := self._schedule()) is None:
            return super()._descend(objective, coef, intercept, rows, journal)
        solver = Descent(objective, schedule, self.normalize_gradient, self.tol)
        end, losses, converged = run(solver, lambda: Course(solver.begin(coef, intercept), []), self.max_iter, journal)
        solver.check_end(end)
        return Reached(end.coef, end.intercept, losses, converged)

    def _solve(self, equations: NormalEquations, coding: Coding, moments: Moments) -> Solved:
        coef, intercept = self._start.checked(coding)
        objective = objective_of(equations, float(self.alpha), coding.intercept, precise=self._schedule() is None)
        reached = self._descend(objective, coef.T, intercept, moments.n_samples, Journal())
        reached.warn_if_short(self)
        return Solved(reached.coef.T.copy(), reached.intercept, reached.results())
