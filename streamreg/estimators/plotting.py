"""The figures that every estimator can draw. Each is a matplotlib figure, to show or to save."""

from dataclasses import replace
from typing import Any

import pandas as pd

from streamreg.engine.scan import plan
from streamreg.errors import DataError, import_extra, some
from streamreg.estimators.inference import Inference, Weights
from streamreg.passes.designing import design_for_rows
from streamreg.passes.diagnostics import axes_from_rows, axes_from_sums, bin_residuals
from streamreg.passes.rereading import Reading, Rereading, ResidualReader, reopen
from streamreg.passes.summing import require_rows
from streamreg.plots.coefficients import plot_coefficients
from streamreg.plots.history import plot_history
from streamreg.plots.residuals import plot_residuals
from streamreg.solvers.penalised import penalty_units


class Plotting(Inference):
    """A mixin of `LinearModel`."""

    def plot_coefficients(
        self,
        cov_type: str = "nonrobust",
        cluster: Any = None,
        data: Any = None,
        *,
        terms: Any = None,
        target: str | None = None,
        level: float = 0.95,
        weights: Weights = "precision",
    ) -> Any:
        """The intervals of `coef_table`, for the listed `terms` or all but the intercept."""
        import_extra("matplotlib", "plot")  # before any pass
        names, targets = self._term_names()[self._shown()], self._target_names()
        terms = (
            (self._term_names()[1:] or names) if terms is None else [terms] if isinstance(terms, str) else list(terms)
        )
        if not terms or not set(terms) <= set(names):
            raise ValueError(f"terms must be among {some(names, 20)}, not {some(terms)}.")
        targets = targets if target is None else [targets[self._target_place(target)]]
        tables = self._tables(self._errors(cov_type, cluster, data, weights), level)
        return plot_coefficients({name: tables[name].loc[terms] for name in targets}, level)

    def plot_residuals(self, data: Any = None, *, target: str | None = None) -> Any:
        """Residuals against fitted values, their spread, distribution and quantiles, binned in one pass.

        It reads the fitted files, or any `data`: a table, (X, y) or (X, y, sample_weight).
        """
        import_extra("matplotlib", "plot")
        predictor, place, fitted = self._current(), self._target_place(target), None
        equations = self._equations() if hasattr(self, "moments_") else None
        if data is not None:
            design = replace(predictor.coding.design, forgetting=None, folds=None)
            opened = reopen(data, design)
            design = design_for_rows(design, opened, type(self).__name__)
            readings = [
                Reading(plan(opened.source, design.request()), design.request(), ResidualReader(design, predictor))
            ]
        elif equations is None:
            raise DataError("this model keeps no sums to check its files against. Pass the rows to plot as data=.")
        else:
            fitted = Rereading(self.moments_, predictor, equations, None, {})
            readings = fitted.readings()
        axes = axes_from_sums(equations, predictor, place) if equations else axes_from_rows(readings[0], place)
        design = readings[0].reader.design
        weighted = bool(design.weight or design.forgetting)
        unit_weight = equations.weight / self.n_samples_seen_ if equations else 1.0
        *binned, scores = bin_residuals(readings, place, axes, unit_weight, fitted is not None)
        if fitted:
            fitted.confirm(scores)
        require_rows(int(binned[0].sum()), 0, 1, "the data")
        return plot_residuals(binned[0], binned[1], binned[2], binned[3], self._target_names()[place], weighted)

    def plot_history(self) -> Any:
        """`history_`: the error on each update's rows before they were learned, and the coefficients' drift."""
        names, targets, history = self._term_names(), self._target_names(), self.history_  # type: ignore[attr-defined]
        coef = history.filter(regex=r"^coef\[").rename(columns=lambda name: name[5:-1])
        prefixes = [f"{target}: " for target in targets] if len(targets) > 1 else [""]
        if not hasattr(self, "moments_") or any(p + name not in coef for p in prefixes for name in names):
            return plot_history(history, coef, scaled=False)
        # On the scale of the target: the intercept is moved to the mean row, and slopes are per deviation.
        equations = self._equations()
        effects: dict[str, pd.Series] = {}
        means, units = equations.totals()[: len(names)] / equations.weight, penalty_units(equations, True)
        for prefix in prefixes:
            own = coef[[prefix + name for name in names]]
            effects |= {f"{prefix}(mean row)": own.fillna(0) @ means, **own.iloc[:, 1:].mul(units)}
        return plot_history(history, pd.DataFrame(effects), scaled=True)

    def _target_place(self, target: str | None) -> int:
        targets = self._target_names()
        if target not in targets and (target is not None or len(targets) > 1):
            raise ValueError(f"target must be one of {some(targets, 20)}, not {target!r}.")
        return 0 if target is None else targets.index(target)
