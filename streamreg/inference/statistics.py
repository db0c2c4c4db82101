"""What the sums say about a fit as a whole."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.sparse.linalg import LinearOperator, eigsh
from scipy.special import fdtrc

from streamreg.block import Floats
from streamreg.inference.covariance import Covariance, classical
from streamreg.inference.inverse import Inverse
from streamreg.moments.doubled import Doubled
from streamreg.moments.normal import NormalEquations
from streamreg.moments.sums import Sums

_DENSE_EIGENVALUES = 32


def goodness(equations: NormalEquations, residual_squares: Floats, centred: bool) -> dict[str, Any]:
    """What holds for any coefficients. Without a constant, R² is about zero and not about the mean."""
    total = (equations.centred_squares() if centred else equations.squares())[-equations.targets :]
    unexplained = residual_squares / np.where(total > 0, total, np.nan)
    return {"r2": 1 - unexplained, "rmse": np.sqrt(residual_squares / equations.weight)}


@dataclass(frozen=True, repr=False)
class LeastSquares:
    """An exact, unpenalised fit. Its statistics have one value for each target, or one for all."""

    equations: NormalEquations
    sums: Sums
    inverse: Inverse
    residual_squares: Floats
    intercept: bool
    frequency: bool  # whether a weight is a count of equal rows, and not a precision

    @property
    def observations(self) -> float:
        return self.sums.weight if self.frequency else self.sums.rows_with_weight

    @property
    def df(self) -> float:
        """The residual degrees of freedom, or NaN where none is left: nothing that divides by it is known."""
        df = self.observations - self.inverse.rank
        return df if df > 0 else np.nan

    @property
    def sigma2(self) -> Floats:
        return self.residual_squares / self.df

    @cached_property
    def has_constant(self) -> bool:
        """Whether there is an intercept, or columns that add up to one, as a full set of dummies does."""
        totals = self.equations.totals()[: len(self.inverse.own)]
        return self.intercept or bool(totals @ self.inverse.times(totals) > (1 - 1e-13) * self.equations.weight)

    def covariances(self) -> list[Covariance]:
        unscaled = classical(self.inverse)
        return [unscaled.scaled(sigma2, self.df) for sigma2 in self.sigma2]

    def statistics(self) -> dict[str, Any]:
        n, rank, constant = self.observations, self.inverse.rank, self.has_constant
        fit, df_model = goodness(self.equations, self.residual_squares, constant), rank - constant
        total = self._squares()[-self.equations.targets :]
        with np.errstate(divide="ignore", invalid="ignore"):  # a perfect fit has an infinite F and likelihood
            likelihood = -n / 2 * (np.log(2 * np.pi * self.residual_squares / n) + 1)
            f = np.maximum(total - self.residual_squares, 0) / (df_model or np.nan) / self.sigma2
        likelihood += 0 if self.frequency else self.sums.log_weights / 2
        return fit | {
            "adj_r2": 1 - (1 - fit["r2"]) * (n - constant) / self.df,
            "observations": n,
            "df_model": df_model,
            "df_resid": max(n - rank, 0),
            "sigma": np.sqrt(self.sigma2),
            "sigma2": self.sigma2,
            "sigma2_ml": self.residual_squares / n,
            "log_likelihood": likelihood,
            "aic": 2 * rank - 2 * likelihood,
            "bic": np.log(n) * rank - 2 * likelihood,
            "f": f,
            "f_p": fdtrc(df_model, self.df, f),
            "condition_number": self.condition_number(),
        }

    def _squares(self) -> Floats:
        return self.equations.centred_squares() if self.has_constant else self.equations.squares()

    def variance_inflation(self) -> Floats:
        """1 / (1 − R²) of each feature regressed on the other terms; R² is centred if there is an intercept."""
        squares = self.equations.centred_squares() if self.intercept else self.equations.squares()
        inflation = self.inverse.diagonal() * squares[: len(self.inverse.own)]
        return np.where(self.inverse.identified, inflation, np.inf)[1:]

    def condition_number(self) -> float:
        """The ratio of the extreme singular values of the weighted [1, X], in the user's units."""
        terms = len(self.inverse.own)
        if self.inverse.rank < terms - (not self.intercept):
            return np.inf
        used = np.append(self.intercept, np.ones(terms - 1))

        def sums_times(vector: Floats) -> Floats:
            padded = np.append(used * vector, np.zeros(self.equations.targets))
            product: Floats = used * self.equations.times(Doubled(padded[:, None])).hi[:terms, 0]
            return product

        # The smallest eigenvalue is lost to rounding in the sums, and plain to see in their inverse.
        return float(np.sqrt(_largest_eigenvalue(sums_times, terms) * _largest_eigenvalue(self.inverse.times, terms)))


def _largest_eigenvalue(times: Callable[[Floats], Floats], size: int) -> float:
    if size <= _DENSE_EIGENVALUES:
        return float(np.linalg.eigvalsh([times(unit) for unit in np.eye(size)])[-1])
    start = np.random.default_rng(0).normal(size=size)
    return float(eigsh(LinearOperator((size, size), times, dtype=float), 1, v0=start, tol=1e-9)[0][0])
