"""What the estimators that choose their own penalty share: folds, and the grid of penalties."""

from collections.abc import Iterator
from numbers import Integral
from typing import Any, Self

import numpy as np

from streamreg.batch import Request
from streamreg.block import Floats
from streamreg.design.choice import Options
from streamreg.design.coding import Coding
from streamreg.design.design import Design
from streamreg.design.folds import MOST_FOLDS, Folds, folds_of
from streamreg.engine.scan import plan
from streamreg.errors import DataError
from streamreg.estimators.from_sums import SumsModel
from streamreg.filesystem import Path
from streamreg.inference.validation import splits
from streamreg.moments.normal import NormalEquations
from streamreg.plots.path import plot_path
from streamreg.solvers.penalised import penalty_units
from streamreg.sources.base import Source
from streamreg.sources.resolve import Data, with_columns
from streamreg.store.moments import Moments

_FOLD = "<fold>"  # the column that holds folds which the user listed
_MOST_ALPHAS = 10_000


class ValidatedModel(SumsModel):
    """A subclass adds `_path` to what `SumsModel` asks for."""

    alphas: Any
    cv: Any
    groups: str | None
    random_state: int
    standardize: bool

    alpha_: float
    alphas_: Floats
    mse_path_: Floats

    def _path(self) -> tuple[Floats, Floats, Floats]:
        """The penalties among which `alpha_` was best, their errors by fold, and the fit of all rows at each."""
        raise NotImplementedError

    def _listed_splits(self) -> bool:
        return not (self.cv is None or isinstance(self.cv, str)) and (
            hasattr(self.cv, "split") or hasattr(self.cv, "__iter__")
        )

    def _folds(self) -> Folds | None:
        """None where the rows themselves are needed to tell, or there are no folds."""
        if self._listed_splits():
            if self.groups is not None:
                raise ValueError("groups needs a number for cv: listed splits already say where each row goes.")
            return None
        return folds_of(5 if self.cv is None else self.cv, self.groups, self.random_state)

    def _given_alphas(self) -> Floats | None:
        """In falling order, or None where only their number is given."""
        if isinstance(self.alphas, Integral):
            if not 1 <= int(self.alphas) <= _MOST_ALPHAS:
                raise ValueError(f"alphas must be a list of penalties, or a count from 1 to {_MOST_ALPHAS:,}.")
            return None
        alphas = np.atleast_1d(np.asarray(self.alphas, float))
        if alphas.ndim > 1 or not alphas.size or not (np.isfinite(alphas) & (alphas > 0)).all():
            raise ValueError(f"alphas must be a count, or a list of finite penalties above zero, not {self.alphas}.")
        return np.sort(alphas)[::-1].copy()

    def _options(self) -> Options:
        self._given_alphas()
        return super()._options()._replace(folds=self._folds())

    def _fit_data(self, data: Data, options: Options, checkpoint: Path | None) -> Self:
        if self._listed_splits():
            numbers = _fold_numbers(self.cv, data)
            data = with_columns(data, {_FOLD: numbers})
            options = options._replace(folds=folds_of(numbers.max() + 1, _FOLD, 0))
        return super()._fit_data(data, options, checkpoint)

    def _design_within(self, moments: Moments, y: Any, sample_weight: Any) -> Design:
        if self._listed_splits() or self._folds() not in (None, moments.design.folds):
            raise DataError(
                "these sums were not split into these folds: pass cv, groups and random_state to sr.accumulate too."
            )
        return super()._design_within(moments, y, sample_weight)

    def _updatable(self) -> Moments:
        moments = super()._updatable()
        if self._listed_splits() or (moments.design.folds and moments.design.folds.group == _FOLD):
            raise DataError("listed splits say nothing of new rows. Fit with a number for cv to be able to update.")
        if self._folds() not in (None, moments.design.folds):
            raise ValueError("cv, groups or random_state differs from that of the fit. Call fit to start again.")
        return moments

    def _identity(self) -> dict[str, Any]:
        identity = super()._identity()
        if self._listed_splits() and self.__sklearn_is_fitted__():  # a splitter is code: save its number of folds
            identity["params"]["cv"] = len(self.moments_.tally)
        return identity

    def _splits(self, coding: Coding, moments: Moments) -> Iterator[tuple[NormalEquations, NormalEquations]]:
        return splits(moments.tally, coding.layout_in(moments.design))

    def plot_path(self) -> Any:
        """A figure of the coefficients along the penalties, above the curve of their errors. It reads no data."""
        self._require_fitted()
        alphas, errors, path = self._path()
        names, coef = self.terms_, path[:, :, 1:].reshape(len(alphas), -1)
        if path.shape[1] > 1:
            names = [f"{target}: {name}" for target in self._target_names() for name in names]
        deviations = np.tile(penalty_units(self._equations(), True), path.shape[1])
        return plot_path(alphas, errors, coef * deviations, names, self.alpha_)


def _fold_numbers(cv: Any, data: Data) -> Any:
    """Each row's fold, from a scikit-learn splitter or a list of (train, test) indices."""
    rows = _rows_in_memory(data.source)
    if rows is None:
        raise DataError("a splitter or a list of splits needs data in memory. Pass a number for cv, and any groups.")
    numbers, complementary = np.full(rows, -1), True
    for fold, (train, test) in enumerate(cv.split(np.empty((rows, 0))) if hasattr(cv, "split") else cv):
        complementary = (numbers[test] < 0).all() and (np.bincount(np.append(train, test), minlength=rows) == 1).all()
        if not complementary or fold >= MOST_FOLDS:
            break
        numbers[test] = fold
    if not complementary or (numbers < 0).any():
        raise ValueError(
            f"cv must hold out every row once, in at most {MOST_FOLDS} folds, and train on the rest, as KFold does."
        )
    return numbers


def _rows_in_memory(source: Source) -> int | None:
    if not source.in_memory:
        return None
    partitions = plan(source, Request(dict([next(iter(source.schema().items()))])))
    return None if any(part.rows is None for part in partitions) else sum(part.rows or 0 for part in partitions)
