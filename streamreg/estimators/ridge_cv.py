"""Ridge regression that chooses its penalty."""

from typing import Any

import numpy as np

from streamreg.block import Floats
from streamreg.design.coding import Coding
from streamreg.design.folds import Folds
from streamreg.estimators.from_sums import Solved
from streamreg.estimators.validated import ValidatedModel
from streamreg.inference.validation import generalised_errors, mean_squared_errors
from streamreg.moments.normal import NormalEquations
from streamreg.solvers.exact import solve
from streamreg.solvers.penalised import penalty_units
from streamreg.solvers.ridge_path import default_alphas, ridge_path
from streamreg.store.moments import Moments


class RidgeCV(ValidatedModel):
    """`Ridge` with the alpha of least cross-validated squared error, all in one pass.

    Parameters
    ----------
    alphas : the penalties to try, or how many to spread over the range that matters for the data.
    cv : the number of folds; "gcv" (or None) for generalised cross-validation, which needs no folds; or,
        for data in memory, a scikit-learn splitter or a list of (train, test) indices.
    groups : a column whose equal values stay in one fold. It is then no feature unless it is named as one.
    random_state : the seed of the folds.
    standardize : penalise each coefficient as if its column had unit variance. `coef_` is in the user's units.

    The other parameters are those of `LinearRegression`. Fitted, it has `alpha_`, `alphas_` (falling),
    `mse_path_` (penalties × folds, with one column for GCV) and `best_score_` (minus the least mean error).

    >>> RidgeCV([0.01, 100], cv=2).fit([[0], [1], [2], [3]], [0, 1, 2, 3]).alpha_
    0.01
    """

    command_name = "ridge-cv"

    def __init__(
        self,
        alphas: Any = 100,
        *,
        cv: Any = 5,
        groups: str | None = None,
        random_state: int = 0,
        standardize: bool = False,
        fit_intercept: bool = True,
        features: Any = None,
        formula: str | None = None,
        missing: str = "raise",
        half_life: Any = None,
        time_column: str | None = None,
    ) -> None:
        self.alphas = alphas
        self.cv = cv
        self.groups = groups
        self.random_state = random_state
        self.standardize = standardize
        self.fit_intercept = fit_intercept
        self.features = features
        self.formula = formula
        self.missing = missing
        self.half_life = half_life
        self.time_column = time_column

    def _generalised(self) -> bool:
        return self.cv is None or (isinstance(self.cv, str) and self.cv == "gcv")

    def _folds(self) -> Folds | None:
        if not self._generalised():
            return super()._folds()
        if self.groups is not None or self.half_life is not None:
            raise ValueError("generalised cross-validation knows no groups or half_life. Pass a number for cv.")
        return None

    def _solve(self, equations: NormalEquations, coding: Coding, moments: Moments) -> Solved:
        alphas, options = self._given_alphas(), (coding.intercept, self.standardize)
        if alphas is None:
            alphas = default_alphas(equations, self.standardize, self.alphas)
        if self._generalised():
            rows = moments.sums.rows_with_weight
            by_fold = [generalised_errors(equations, *ridge_path(equations, alphas, *options), rows)]
        else:
            splits = self._splits(coding, moments)
            by_fold = [mean_squared_errors(test, ridge_path(train, alphas, *options)[0]) for train, test in splits]
        errors = np.mean(by_fold, axis=0)
        alpha = float(alphas[errors.argmin()])
        solution = solve(equations, alpha * penalty_units(equations, self.standardize) ** 2, coding.intercept)
        results = {"alpha_": alpha, "alphas_": alphas, "mse_path_": np.column_stack(by_fold)}
        return Solved(solution.coef, solution.intercept, results | {"best_score_": -float(errors.min())})

    def _path(self) -> tuple[Floats, Floats, Floats]:
        path, _ = ridge_path(self._equations(), self.alphas_, self._predictor.coding.intercept, self.standardize)
        return self.alphas_, self.mse_path_, path
