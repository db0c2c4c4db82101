"""How far to trust a fit: the methods that every estimator has for that."""

from dataclasses import replace
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
from dask.base import is_dask_collection
from scipy import sparse

from streamreg.block import Floats, Mask
from streamreg.design.variables import shown_name
from streamreg.errors import require_choice, some
from streamreg.inference.covariance import Covariance
from streamreg.inference.hypotheses import COLUMNS, WaldTest, critical_value, t_tests, wald
from streamreg.inference.inverse import Inverse
from streamreg.inference.restrictions import parse_restrictions
from streamreg.inference.statistics import LeastSquares, goodness
from streamreg.inference.summary import Summary
from streamreg.moments.normal import NormalEquations, require_memory
from streamreg.passes.intervals import Intervals
from streamreg.passes.predicting import Predictor, RowFunction
from streamreg.passes.rereading import Rereading
from streamreg.passes.sandwiches import LEVERAGE_POWERS, clustered_covariances, robust_covariances
from streamreg.solvers.exact import solve
from streamreg.store.moments import Moments

Weights = Literal["precision", "frequency"]
_MOST_TERMS_IN_ROBUST_F = 2000


class _Errors(NamedTuple):
    """The covariance for each target, where there is one, and a sentence on what it is."""

    fit: LeastSquares | None
    covariances: list[Covariance] | None
    note: str

    def required(self) -> tuple[LeastSquares, list[Covariance]]:
        if self.fit is None or self.covariances is None:
            raise ValueError(self.note)
        return self.fit, self.covariances


class Inference:
    """A mixin of `LinearModel`."""

    moments_: Moments
    n_samples_seen_: int
    n_samples_dropped_: int

    def _current(self) -> Predictor:
        raise NotImplementedError

    def _equations(self) -> NormalEquations:
        raise NotImplementedError

    def _is_least_squares(self) -> bool:
        """Whether the parameters ask for the exact solution without a penalty."""
        return False

    def coef_table(
        self,
        cov_type: str = "nonrobust",
        cluster: Any = None,
        data: Any = None,
        *,
        level: float = 0.95,
        weights: Weights = "precision",
    ) -> pd.DataFrame:
        """`coef, se, t, p, ci_low, ci_high` by term, or by target and term. What does not hold is NaN.

        Parameters
        ----------
        cov_type : "nonrobust" reads no data. "HC0" to "HC3" and "cluster" take one more pass.
        cluster : a column name or an array of labels, or a list of two of them.
        data : the rows that were fitted from memory: a frame, (X, y) or (X, y, sample_weight).
        level : the coverage of the intervals.
        weights : "precision" counts a weighted row as one observation, and "frequency" as many as its weight.
        """
        critical_value(level, 1)
        return self._by_target(self._tables(self._errors(cov_type, cluster, data, weights), level))

    def summary(
        self,
        cov_type: str = "nonrobust",
        cluster: Any = None,
        data: Any = None,
        *,
        level: float = 0.95,
        weights: Weights = "precision",
    ) -> Summary:
        """`coef_table` with the fit statistics, for printing or for a notebook."""
        critical_value(level, 1)
        terms = len(self._term_names())
        errors = self._errors(cov_type, cluster, data, weights, terms <= _MOST_TERMS_IN_ROBUST_F)
        fit, tables, statistics = errors.fit, self._tables(errors, level), self._statistics(errors)
        notes = [errors.note]
        if fit and errors.covariances:
            for table in tables.values():
                table["vif"] = np.append([np.nan] * fit.intercept, fit.variance_inflation())
            if cov_type != "nonrobust":
                tests = self._overall_tests(fit, errors.covariances)
                statistics.loc["f"], statistics.loc["f_p"] = [t.f for t in tests], [t.p for t in tests]
            notes += self._remarks(fit, any(table["se"].isna().any() for table in tables.values()))
        if not getattr(self, "converged_", True):
            notes.insert(0, "The fit did not converge.")
        for name in ("alpha", "lam", "l1_ratio"):
            value = getattr(self, f"{name}_", getattr(self, name, None))
            if value is not None and np.any(value):
                statistics.loc[name] = np.full(len(tables), value, float)
        if hasattr(self, "loss_history_"):
            statistics.loc["iterations"] = vars(self)["n_iter_"]
        return Summary(type(self).__name__, tables, statistics, level, notes)

    def fit_statistics(self, *, weights: Weights = "precision") -> Any:
        """R², σ², the likelihood, F and so on: a series, or a frame with a column for each of several targets."""
        statistics = self._statistics(self._errors("nonrobust", None, None, weights))
        return statistics.iloc[:, 0] if self._current().coding.design.flat_target else statistics

    def variance_inflation(self) -> pd.Series:
        """For each term, 1 / (1 − R²) of its regression on the others. Any fit with sums has them."""
        coding = self._current().coding
        if not hasattr(self, "moments_"):
            raise ValueError('variance inflation needs the sums: fit LinearRegression(solver="direct").')
        return pd.Series(self._least_squares(False)[0].variance_inflation(), coding.names(), name="vif")

    def covariance(
        self, cov_type: str = "nonrobust", cluster: Any = None, data: Any = None, *, weights: Weights = "precision"
    ) -> pd.DataFrame:
        """The covariance matrix of the coefficients; for several targets, each one's below the other."""
        names, shown = self._term_names(), self._shown()
        require_memory(40 * len(names) ** 2, len(names), "coef_table and wald_test need no such matrix.")
        fit, covariances = self._errors(cov_type, cluster, data, weights, True).required()
        units = sparse.eye_array(len(names), format="csr")[shown]
        known = np.where(fit.inverse.identified[shown], 1, np.nan)
        index = pd.Index(names[shown], name="term")
        frames = [pd.DataFrame(c.of(units) * np.outer(known, known), index, names[shown]) for c in covariances]
        return self._by_target(dict(zip(self._target_names(), frames, strict=True)))

    def wald_test(
        self,
        restrictions: Any,
        cov_type: str = "nonrobust",
        cluster: Any = None,
        data: Any = None,
        *,
        weights: Weights = "precision",
    ) -> WaldTest | dict[str, WaldTest]:
        """Test linear restrictions jointly. Several targets give a dict with a test for each.

        They are text such as "a = 2 * b, c = 0", a list of terms that are all zero, or R or (R, r) for
        Rβ = r, with a column of R for each row of `coef_table`.
        """
        names, shown = self._term_names(), self._shown()
        matrix, values = parse_restrictions(restrictions, names[shown])
        matrix = matrix @ sparse.eye_array(len(names), format="csr")[shown]
        fit, covariances = self._errors(cov_type, cluster, data, weights, abs(matrix).sum(axis=0) > 0).required()
        if not fit.inverse.estimable(matrix).all():
            raise ValueError("these restrictions are on coefficients that the data does not identify.")
        tests = [wald(coef, c, matrix, values) for coef, c in zip(self._parameters(), covariances, strict=True)]
        flat = self._current().coding.design.flat_target
        return tests[0] if flat else dict(zip(self._target_names(), tests, strict=True))

    def _with_intervals(self, prediction: RowFunction, interval: str, level: float, weights: str) -> RowFunction:
        require_choice("interval", interval, "confidence", "prediction")
        fit, _ = self._errors("nonrobust", None, None, weights).required()
        margins = critical_value(level, fit.df) * np.sqrt(fit.sigma2)
        intervals = Intervals(self._current(), fit.inverse, margins, interval == "prediction")
        return replace(prediction, function=intervals, shape=(*prediction.shape, 3))

    def _least_squares(self, frequency: bool) -> tuple[LeastSquares, Floats]:
        """The least-squares fit of the sums, and its [intercept, coefficients] for each target."""
        equations, intercept = self._equations(), self._current().coding.intercept
        solution = solve(equations, 0.0, intercept)
        squares = equations.squared_errors(solution.coef, solution.intercept)
        fit = LeastSquares(
            equations, self.moments_.sums, Inverse.of(equations, solution), squares, intercept, frequency
        )
        return fit, np.column_stack([solution.intercept, solution.coef])

    def _errors(self, cov_type: str, cluster: Any, data: Any, weights: str, jointly: Mask | bool = False) -> _Errors:
        """`jointly` marks the terms whose covariances with one another are wanted."""
        predictor, columns = self._current(), _cluster_columns(cov_type, cluster)
        require_choice("weights", weights, "precision", "frequency")
        if not (hasattr(self, "moments_") and self._is_least_squares()):
            why = 'hold only for the exact fit without a penalty, which LinearRegression(solver="direct") gives'
            return _Errors(None, None, f"There are no standard errors: they {why}.")
        fit, exact = self._least_squares(weights == "frequency")
        sizes = np.sqrt(fit.equations.squares()[: exact.shape[1]])
        if (np.abs(self._parameters() - exact) @ sizes > 1e-10 * np.abs(exact) @ sizes).any():
            return _Errors(None, None, "There are no standard errors: the coefficients are not those of least squares.")
        if cov_type == "nonrobust":
            if self.moments_.design.forgetting:
                why = 'weights that fade with age are no precisions. With a time_column, cov_type="HC1" holds'
                return _Errors(None, None, f"There are no classical standard errors: {why}.")
            return _Errors(fit, fit.covariances(), "Standard errors assume independent errors of equal variance.")
        rows = Rereading(self.moments_, predictor, fit.equations, data, columns)
        if not columns:
            note = f"Standard errors and F are robust to unequal variances ({cov_type})."
            return _Errors(fit, robust_covariances(fit, rows, cov_type), note)
        covariances, counts = clustered_covariances(fit, rows, np.full(len(sizes), jointly))
        ways = (f"{shown_name(name)} ({count:,} clusters)" for name, count in zip(columns, counts, strict=True))
        return _Errors(fit, covariances, f"Standard errors and F are clustered by {' and '.join(ways)}.")

    def _tables(self, errors: _Errors, level: float) -> dict[str, pd.DataFrame]:
        shown, parameters = self._shown(), self._parameters()
        index = pd.Index(self._term_names()[shown], name="term")
        identified = errors.fit.inverse.identified if errors.fit else True
        tests = (
            t_tests(coef, errors.covariances[i] if errors.covariances else None, identified, level)
            for i, coef in enumerate(parameters)
        )
        return {
            name: pd.DataFrame(t[shown], index, COLUMNS) for name, t in zip(self._target_names(), tests, strict=True)
        }

    def _statistics(self, errors: _Errors) -> pd.DataFrame:
        predictor = self._current()
        values: dict[str, Any] = {"rows": self.n_samples_seen_, "rows_dropped": self.n_samples_dropped_}
        if errors.fit and not self.moments_.design.forgetting:
            values |= errors.fit.statistics()
        elif hasattr(self, "moments_"):
            equations = self._equations()
            squares = equations.squared_errors(predictor.coef, predictor.intercept)
            values |= goodness(equations, squares, predictor.coding.intercept)
        return pd.DataFrame(values, self._target_names(), dtype=float).T

    def _overall_tests(self, fit: LeastSquares, covariances: list[Covariance]) -> list[WaldTest]:
        """That all slopes are zero."""
        terms = len(fit.inverse.own)
        if terms > _MOST_TERMS_IN_ROBUST_F or fit.has_constant != fit.intercept or not fit.inverse.identified[1:].all():
            return [WaldTest(np.nan, np.nan, 0, np.nan)] * len(covariances)
        slopes = sparse.eye_array(terms, format="csr")[1:]
        return [wald(coef, c, slopes, 0.0) for coef, c in zip(self._parameters(), covariances, strict=True)]

    def _remarks(self, fit: LeastSquares, gaps: bool) -> list[str]:
        remarks = []
        if self.moments_.design.weight:
            meaning = "counts of equal rows" if fit.frequency else "precisions: each row is one observation"
            remarks.append(f"Weights are {meaning}.")
        if not fit.has_constant:
            remarks.append("There is no intercept, so R² is about zero and not about the mean.")
        if unknown := [n for n, known in zip(self._term_names(), fit.inverse.identified, strict=True) if not known]:
            remarks.append(f"Not identified, being constant or dependent on other terms: {some(unknown, 20)}.")
        if np.isnan(fit.df):
            remarks.append("There are no more observations than parameters, so the noise cannot be estimated.")
        elif gaps and not unknown:
            remarks.append("Some variances came out negative, as they can with few clusters, and are left out.")
        return remarks

    def _parameters(self) -> Floats:
        predictor = self._current()
        return np.column_stack([predictor.intercept, predictor.coef])

    def _term_names(self) -> list[str]:
        return ["Intercept", *self._current().coding.names()]

    def _shown(self) -> slice:
        return slice(0 if self._current().coding.intercept else 1, None)

    def _target_names(self) -> list[str]:
        return [shown_name(label) for label in self._current().coding.design.target_labels()]

    def _by_target(self, frames: dict[str, pd.DataFrame]) -> pd.DataFrame:
        flat = self._current().coding.design.flat_target
        return next(iter(frames.values())) if flat else pd.concat(frames, names=["target"])


def _cluster_columns(cov_type: str, cluster: Any) -> dict[str, Any]:
    """The name of each way of clustering, and its array where it is no column of the data."""
    if cov_type not in (kinds := ("nonrobust", *LEVERAGE_POWERS, "cluster")):
        raise ValueError(f"cov_type must be one of {some(kinds)}, not {cov_type!r}.")
    if (cov_type == "cluster") != (cluster is not None):
        raise ValueError('cov_type="cluster" and cluster= go together: pass both, or neither.')
    if cluster is None:
        return {}
    if getattr(cluster, "ndim", 1) == 2:
        cluster = [cluster[name] for name in cluster.columns] if hasattr(cluster, "columns") else list(cluster.T)
    listed = isinstance(cluster, list | tuple) and len(cluster) <= 3
    ways = cluster if listed and all(isinstance(way, str) or np.ndim(way) for way in cluster) else [cluster]
    if len(ways) not in (1, 2):
        raise ValueError(f"clustering is one-way or two-way, and cluster has {len(ways)} columns.")
    labels = ["<cluster>"] if len(ways) == 1 else ["<cluster 1>", "<cluster 2>"]
    return dict((w, None) if isinstance(w, str) else (label, _coded(w)) for label, w in zip(labels, ways, strict=True))


def _coded(labels: Any) -> Any:
    """Labels in memory as numbers, which can go beside any kind of data."""
    if is_dask_collection(labels):
        return labels
    codes = pd.factorize(pd.Series(labels))[0]
    return np.where(codes < 0, np.nan, codes)
