"""Ordinary least squares and ridge regression, exact in one pass."""

import warnings
from typing import Any

import numpy as np

from streamreg.design.coding import Coding
from streamreg.errors import RankWarning, some
from streamreg.estimators.from_sums import Solved, SumsModel
from streamreg.moments.normal import NormalEquations
from streamreg.solvers.exact import Solution, solve
from streamreg.store.moments import Moments


class LinearRegression(SumsModel):
    """Minimises Σ sᵢ(xᵢ·w + b − yᵢ)², taking the smallest ‖w‖ where columns are dependent.

    Parameters
    ----------
    fit_intercept : whether to fit b.
    features : the columns to use; by default all but the target and the weights.
    formula : a Wilkinson formula such as "fare ~ km + C(zone)", in place of `features` and `y`.
    missing : "raise", or "drop" to leave out rows with nulls or NaN and count them in `n_samples_dropped_`.
    half_life, time_column : halve a row's weight for each `half_life` (such as "30D") by which its time
        lies before the newest. Without `time_column`, the half-life is a number of updates.

    >>> model = LinearRegression().fit([[0, 0], [0, 1], [1, 0], [1, 1]], [5, 2, 7, 4])
    >>> model.coef_, model.intercept_
    (array([ 2., -3.]), 5.0)
    """

    rank_: int

    def __init__(
        self,
        *,
        fit_intercept: bool = True,
        features: Any = None,
        formula: str | None = None,
        missing: str = "raise",
        half_life: Any = None,
        time_column: str | None = None,
    ) -> None:
        self.fit_intercept = fit_intercept
        self.features = features
        self.formula = formula
        self.missing = missing
        self.half_life = half_life
        self.time_column = time_column

    def _solve(self, equations: NormalEquations, coding: Coding, moments: Moments) -> Solved:
        solution = solve(equations, 0.0, coding.intercept)
        warn_of_dependence(solution, coding, moments.n_samples)
        return Solved(solution.coef, solution.intercept, {"rank_": solution.rank})


class Ridge(SumsModel):
    """Minimises Σ sᵢ(xᵢ·w + b − yᵢ)² + alpha‖w‖².

    Give `alpha`, as in scikit-learn, or `lam`, the penalty per row: alpha = lam · Σ sᵢ, so it keeps its
    strength as the data grows. With neither, alpha is 1. Either may hold one value for each target.
    The other parameters are those of `LinearRegression`.

    >>> Ridge(alpha=2).fit([[-1], [0], [1]], [99, 100, 101]).coef_
    array([0.5])
    """

    def __init__(
        self,
        alpha: Any = None,
        *,
        lam: Any = None,
        fit_intercept: bool = True,
        features: Any = None,
        formula: str | None = None,
        missing: str = "raise",
        half_life: Any = None,
        time_column: str | None = None,
    ) -> None:
        self.alpha = alpha
        self.lam = lam
        self.fit_intercept = fit_intercept
        self.features = features
        self.formula = formula
        self.missing = missing
        self.half_life = half_life
        self.time_column = time_column

    def _check_parameters(self) -> None:
        if self.alpha is not None and self.lam is not None:
            raise ValueError("give alpha or lam, not both: alpha is lam times the number of rows.")
        alphas = self._alphas(1.0)
        if alphas.ndim > 1 or not (np.isfinite(alphas) & (alphas >= 0)).all():
            raise ValueError(f"the penalty must be finite and zero or more, not {alphas}.")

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
        for alpha in set(alphas.tolist()):
            solution, mine = solve(equations, alpha, coding.intercept), alphas == alpha
            coef[mine], intercept[mine] = solution.coef[mine], solution.intercept[mine]
            if not alpha:
                warn_of_dependence(solution, coding, moments.n_samples)
        return Solved(coef, intercept, {})

    @property
    def rank_(self) -> int:
        """The rank of the centred features. A ridge fit does not need it, so it is worked out when asked."""
        return solve(self._equations(), 0.0, self._predictor.coding.intercept).rank


def warn_of_dependence(solution: Solution, coding: Coding, rows: int) -> None:
    features = coding.layout.size
    if solution.rank < features:
        names = [name for name, known in zip(coding.names(), solution.identified[1:], strict=True) if not known]
        cause = f"there are only {rows:,} rows" if rows <= features else "they are constant or depend on one another"
        warnings.warn(
            f"The {features:,} features have rank {solution.rank:,}. The coefficients of {some(names, 20)} are not "
            f"identified, as {cause}; the fit with the smallest norm is returned.",
            RankWarning,
            stacklevel=6,
        )
