"""Ordinary least squares and ridge regression, exact in one pass."""

from typing import Any

import numpy as np

from streamreg.design.coding import Coding
from streamreg.errors import RankWarning, some, warn
from streamreg.estimators.from_sums import Solved
from streamreg.estimators.wide import WideModel
from streamreg.moments.normal import NormalEquations
from streamreg.solvers.exact import Solution, solve
from streamreg.solvers.penalised import penalty_units
from streamreg.store.moments import Moments


class LinearRegression(WideModel):
    """Minimises Σ sᵢ(xᵢ·w + b − yᵢ)², taking the smallest ‖w‖ where columns are dependent.

    Parameters
    ----------
    solver : "direct" is one pass into d×d sums. "cg" is conjugate gradients: several passes, with O(d) memory
        and no sums for updates or standard errors. "auto" takes "cg" only where the sums would not fit.
    fit_intercept : whether to fit b.
    features : the columns to use; by default all but the target and the weights.
    formula : a Wilkinson formula such as "fare ~ km + C(zone)", in place of `features` and `y`.
    missing : "raise", or "drop" to leave out rows with nulls or NaN and count them in `n_samples_dropped_`.
    half_life, time_column : halve a row's weight for each `half_life` (such as "30D") by which its time
        lies before the newest. Without `time_column`, the half-life is a number of updates.
    max_iter, tol : for "cg", the most steps, and the share of the root mean squared error by which a further
        Newton step may still move the predictions.

    >>> model = LinearRegression().fit([[0, 0], [0, 1], [1, 0], [1, 1]], [5, 2, 7, 4])
    >>> model.coef_, model.intercept_
    (array([ 2., -3.]), 5.0)
    """

    command_name = "ols"
    rank_: int

    def __init__(
        self,
        *,
        solver: str = "auto",
        fit_intercept: bool = True,
        features: Any = None,
        formula: str | None = None,
        missing: str = "raise",
        half_life: Any = None,
        time_column: str | None = None,
        max_iter: int = 1000,
        tol: float | None = 1e-10,
    ) -> None:
        self.solver = solver
        self.fit_intercept = fit_intercept
        self.features = features
        self.formula = formula
        self.missing = missing
        self.half_life = half_life
        self.time_column = time_column
        self.max_iter = max_iter
        self.tol = tol

    def _check_parameters(self) -> None:
        self._check_solver()

    def _penalty(self, weight: float) -> float:
        return 0.0

    def _is_least_squares(self) -> bool:
        return True

    def _solve(self, equations: NormalEquations, coding: Coding, moments: Moments) -> Solved:
        solution = solve(equations, 0.0, coding.intercept)
        warn_of_dependence(solution, coding, moments.n_samples)
        return Solved(solution.coef, solution.intercept, {"rank_": solution.rank, "n_iter_": 1})


class Ridge(WideModel):
    """Minimises Σ sᵢ(xᵢ·w + b − yᵢ)² + alpha‖w‖².

    Give `alpha`, as in scikit-learn, or `lam`, the penalty per row: alpha = lam · Σ sᵢ, so it keeps its
    strength as the data grows. With neither, alpha is 1. Either may hold one value for each target.
    `standardize` penalises each coefficient as if its column had unit variance; `coef_` stays in the user's units.
    The other parameters are those of `LinearRegression`.

    >>> Ridge(alpha=2).fit([[-1], [0], [1]], [99, 100, 101]).coef_
    array([0.5])
    """

    command_name = "ridge"

    def __init__(
        self,
        alpha: Any = None,
        *,
        lam: Any = None,
        standardize: bool = False,
        solver: str = "auto",
        fit_intercept: bool = True,
        features: Any = None,
        formula: str | None = None,
        missing: str = "raise",
        half_life: Any = None,
        time_column: str | None = None,
        max_iter: int = 1000,
        tol: float | None = 1e-10,
    ) -> None:
        self.alpha = alpha
        self.lam = lam
        self.standardize = standardize
        self.solver = solver
        self.fit_intercept = fit_intercept
        self.features = features
        self.formula = formula
        self.missing = missing
        self.half_life = half_life
        self.time_column = time_column
        self.max_iter = max_iter
        self.tol = tol

    def _check_parameters(self) -> None:
        self._check_solver()
        if self.alpha is not None and self.lam is not None:
            raise ValueError("give alpha or lam, not both: alpha is lam times the number of rows.")
        if self.standardize and self.solver == "cg":
            raise ValueError('standardize needs the sums, which solver="cg" does not keep.')
        alphas = self._alphas(1.0)
        if alphas.ndim > 1 or not (np.isfinite(alphas) & (alphas >= 0)).all():
            raise ValueError(f"the penalty must be finite and zero or more, not {alphas}.")

    def _penalty(self, weight: float) -> float:
        first, *others = np.unique(self._alphas(weight))
        if others:
            raise ValueError('solver="cg" takes one penalty for all targets. Fit each target apart.')
        return float(first / weight)

    def _is_least_squares(self) -> bool:
        return not self._alphas(1.0).any()

    def _alphas(self, weight: float) -> Any:
        if self.lam is not None:
            return np.asarray(self.lam, float) * weight
        return np.asarray(1.0 if self.alpha is None else self.alpha, float)

    def _solve(self, equations: NormalEquations, coding: Coding, moments: Moments) -> Solved:
        alphas = self._alphas(equations.weight)
        if alphas.size not in (1, equations.targets):
            raise ValueError(f"there are {alphas.size} penalties for {equations.targets} targets.")
        alphas = np.full(equations.targets, alphas)
        coef, intercept = np.empty((equations.targets, equations.features)), np.empty(equations.targets)
        shares = penalty_units(equations, True) ** 2 if self.standardize else 1.0
        for alpha in set(alphas.tolist()):
            solution, mine = solve(equations, alpha * shares, coding.intercept), alphas == alpha
            coef[mine], intercept[mine] = solution.coef[mine], solution.intercept[mine]
            if not alpha:
                warn_of_dependence(solution, coding, moments.n_samples)
        return Solved(coef, intercept, {"n_iter_": 1})

    @property
    def rank_(self) -> int:
        """The rank of the centred features. A ridge fit does not need it, so it is worked out when asked."""
        if self._has_no_sums:
            raise AttributeError("a fit by conjugate gradients does not find the rank.")
        return solve(self._equations(), 0.0, self._predictor.coding.intercept).rank


def warn_of_dependence(solution: Solution, coding: Coding, rows: int) -> None:
    features = coding.layout.size
    if solution.rank < features:
        names = [name for name, known in zip(coding.names(), solution.identified[1:], strict=True) if not known]
        cause = f"there are only {rows:,} rows" if rows <= features else "they are constant or depend on one another"
        warn(
            f"The {features:,} features have rank {solution.rank:,}. The coefficients of {some(names, 20)} are not "
            f"identified, as {cause}; the fit with the smallest norm is returned.",
            RankWarning,
        )
