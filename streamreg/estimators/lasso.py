"""The lasso and the elastic net, exact in one pass."""

from numbers import Real
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from streamreg.design.coding import Coding
from streamreg.errors import warn
from streamreg.estimators.from_sums import Solved, SumsModel
from streamreg.estimators.iterative import check_stopping, require_number
from streamreg.moments.normal import NormalEquations
from streamreg.solvers.lasso import CoordinateDescent, elastic_net_path
from streamreg.solvers.penalised import Problem
from streamreg.store.moments import Moments


class ElasticNet(SumsModel):
    """Minimises (1/2n) Σ sᵢ(xᵢ·w + b − yᵢ)² + alpha·l1_ratio·‖w‖₁ + ½alpha·(1 − l1_ratio)‖w‖², with n = Σ sᵢ.

    Parameters
    ----------
    standardize : penalise each coefficient as if its column had unit variance. `coef_` is in the user's units.
    positive : allow no negative coefficient.
    max_iter, tol : for the coordinate descent that starts the solver. Its result is then finished exactly.

    The other parameters are those of `LinearRegression`.

    >>> ElasticNet(alpha=1, l1_ratio=0.5).fit([[-1], [1]], [-2, 2]).coef_.round(12)
    array([1.])
    """

    command_name = "elastic-net"

    def __init__(
        self,
        alpha: float = 1.0,
        *,
        l1_ratio: float = 0.5,
        standardize: bool = False,
        positive: bool = False,
        max_iter: int = 1000,
        tol: float = 1e-4,
        fit_intercept: bool = True,
        features: Any = None,
        formula: str | None = None,
        missing: str = "raise",
        half_life: Any = None,
        time_column: str | None = None,
    ) -> None:
        self.alpha = alpha
        self.l1_ratio = l1_ratio
        self.standardize = standardize
        self.positive = positive
        self.max_iter = max_iter
        self.tol = tol
        self.fit_intercept = fit_intercept
        self.features = features
        self.formula = formula
        self.missing = missing
        self.half_life = half_life
        self.time_column = time_column

    def _check_parameters(self) -> None:
        require_number("alpha", self.alpha)
        check_l1_ratio(self.l1_ratio)
        check_stopping(self.max_iter, self.tol)

    def _solve(self, equations: NormalEquations, coding: Coding, moments: Moments) -> Solved:
        problem = Problem.of(equations, coding.intercept, self.standardize)
        return solve_elastic_net(problem, self.alpha, self.l1_ratio, descent_of(self))


class Lasso(ElasticNet):
    """Minimises (1/2n) Σ sᵢ(xᵢ·w + b − yᵢ)² + alpha‖w‖₁. The parameters are those of `ElasticNet`.

    >>> Lasso(alpha=0.5).fit([[-1, 0], [1, 0.1]], [-2, 2]).coef_.round(12)
    array([1.5, 0. ])
    """

    command_name = "lasso"

    def __init__(
        self,
        alpha: float = 1.0,
        *,
        standardize: bool = False,
        positive: bool = False,
        max_iter: int = 1000,
        tol: float = 1e-4,
        fit_intercept: bool = True,
        features: Any = None,
        formula: str | None = None,
        missing: str = "raise",
        half_life: Any = None,
        time_column: str | None = None,
    ) -> None:
        super().__init__(
            alpha,
            l1_ratio=1.0,
            standardize=standardize,
            positive=positive,
            max_iter=max_iter,
            tol=tol,
            fit_intercept=fit_intercept,
            features=features,
            formula=formula,
            missing=missing,
            half_life=half_life,
            time_column=time_column,
        )


def check_l1_ratio(l1_ratio: Any) -> None:
    if not (isinstance(l1_ratio, Real) and 0 <= float(l1_ratio) <= 1):
        raise ValueError(f"l1_ratio must be a number from 0 to 1, not {l1_ratio!r}.")


def descent_of(model: Any) -> CoordinateDescent:
    return CoordinateDescent(bool(model.positive), model.max_iter, model.tol or 0.0)


def solve_elastic_net(problem: Problem, alpha: float, l1_ratio: float, descent: CoordinateDescent) -> Solved:
    (parameters,), iterations, converged = elastic_net_path(problem, np.array([alpha], float), l1_ratio, descent)
    if not converged:
        warn_unconverged("The fit")
    return Solved(parameters[:, 1:].copy(), parameters[:, 0].copy(), {"n_iter_": iterations, "converged_": converged})


def warn_unconverged(what: str) -> None:
    message = f"{what} did not converge. Raise max_iter or alpha, or leave out columns that nearly repeat others."
    warn(message, ConvergenceWarning)
