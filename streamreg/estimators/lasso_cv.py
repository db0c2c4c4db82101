"""The lasso and the elastic net that choose their penalty."""

from typing import Any

import numpy as np

from streamreg.block import Floats
from streamreg.design.coding import Coding
from streamreg.estimators.from_sums import Solved
from streamreg.estimators.iterative import check_stopping
from streamreg.estimators.lasso import check_l1_ratio, descent_of, solve_elastic_net, warn_unconverged
from streamreg.estimators.validated import ValidatedModel
from streamreg.inference.validation import mean_squared_errors
from streamreg.moments.normal import NormalEquations
from streamreg.solvers.lasso import elastic_net_path, largest_penalty
from streamreg.solvers.penalised import Problem
from streamreg.store.moments import Moments


class ElasticNetCV(ValidatedModel):
    """`ElasticNet` with the alpha and l1_ratio of least cross-validated squared error, all in one pass.

    Parameters
    ----------
    l1_ratio : one value, or a list to choose from.
    alphas : the penalties to try, or how many to spread from the one that zeroes every coefficient down
        to `eps` times that.

    The others are those of `RidgeCV` (but for "gcv") and `ElasticNet`. Fitted, it has `alpha_`, `l1_ratio_`,
    `alphas_` and `mse_path_`, shaped as in scikit-learn.
    """

    command_name = "elastic-net-cv"
    l1_ratio_: float

    def __init__(
        self,
        *,
        l1_ratio: Any = 0.5,
        alphas: Any = 100,
        eps: float = 1e-3,
        cv: Any = 5,
        groups: str | None = None,
        random_state: int = 0,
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
        self.l1_ratio = l1_ratio
        self.alphas = alphas
        self.eps = eps
        self.cv = cv
        self.groups = groups
        self.random_state = random_state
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

    def _ratios(self) -> list[float]:
        ratios: list[float] = np.atleast_1d(self.l1_ratio).tolist()
        return ratios

    def _check_parameters(self) -> None:
        check_stopping(self.max_iter, self.tol)
        for ratio in self._ratios() or [self.l1_ratio]:
            check_l1_ratio(ratio)
        if not 0 < self.eps <= 1:
            raise ValueError(f"eps is the smallest alpha over the largest, so it lies in (0, 1], not {self.eps}.")
        if 0 in self._ratios() and self._given_alphas() is None:
            raise ValueError("with l1_ratio=0 no penalty zeroes the coefficients: list the alphas, or use RidgeCV.")

    def _grid(self, problem: Problem, l1_ratio: float) -> Floats:
        if (given := self._given_alphas()) is not None:
            return given
        largest = largest_penalty(problem, l1_ratio, self.positive) or 1.0  # with nothing to explain, any will do
        return np.geomspace(largest, largest * self.eps, self.alphas)

    def _solve(self, equations: NormalEquations, coding: Coding, moments: Moments) -> Solved:
        whole, ratios, descent = (
            Problem.of(equations, coding.intercept, self.standardize),
            self._ratios(),
            descent_of(self),
        )
        grids, by_fold, converged = np.array([self._grid(whole, ratio) for ratio in ratios]), [], True
        for train, test in self._splits(coding, moments):
            problem = Problem.of(train, coding.intercept, self.standardize)
            paths = [elastic_net_path(problem, grid, r, descent) for grid, r in zip(grids, ratios, strict=True)]
            by_fold.append([mean_squared_errors(test, path.parameters) for path in paths])
            converged &= all(path.converged for path in paths)
        if not converged:
            warn_unconverged("Some of the cross-validation")
        errors = np.stack(by_fold, axis=-1)
        row, column = np.unravel_index(errors.mean(axis=-1).argmin(), grids.shape)
        alpha, ratio, single = float(grids[row, column]), float(ratios[row]), len(ratios) == 1
        solved = solve_elastic_net(whole, alpha, ratio, descent)
        results = {
            "alpha_": alpha,
            "l1_ratio_": ratio,
            "alphas_": grids[0] if single or self._given_alphas() is not None else grids,
            "mse_path_": errors[0] if single else errors,
        }
        return solved._replace(results=solved.results | results)

    def _path(self) -> tuple[Floats, Floats, Floats]:
        row = self._ratios().index(self.l1_ratio_)
        alphas = self.alphas_[row] if self.alphas_.ndim == 2 else self.alphas_
        errors = self.mse_path_[row] if self.mse_path_.ndim == 3 else self.mse_path_
        problem = Problem.of(self._equations(), self._predictor.coding.intercept, self.standardize)
        return alphas, errors, elastic_net_path(problem, alphas, self.l1_ratio_, descent_of(self)).parameters


class LassoCV(ElasticNetCV):
    """`Lasso` with the alpha of least cross-validated squared error. The parameters are those of `ElasticNetCV`."""

    command_name = "lasso-cv"

    def __init__(
        self,
        *,
        alphas: Any = 100,
        eps: float = 1e-3,
        cv: Any = 5,
        groups: str | None = None,
        random_state: int = 0,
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
            l1_ratio=1.0,
            alphas=alphas,
            eps=eps,
            cv=cv,
            groups=groups,
            random_state=random_state,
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
