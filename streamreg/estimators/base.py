"""What every estimator does once it has coefficients: predict, score, save."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import wraps
from typing import Any, ClassVar, Literal, Self, TypeVar, cast
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.exceptions import NotFittedError

from streamreg.block import Floats
from streamreg.design.choice import Options
from streamreg.design.coding import Coding
from streamreg.design.design import Design
from streamreg.errors import DataError, require_choice
from streamreg.estimators.inference import Weights
from streamreg.estimators.plotting import Plotting
from streamreg.filesystem import Path
from streamreg.output.predictions import write_predictions
from streamreg.passes.designing import design_for_features, design_for_rows
from streamreg.passes.predicting import Predictor, RowFunction, map_rows, r_squared
from streamreg.sources.resolve import Data, open_data
from streamreg.store.history import MOST_COEFFICIENTS, History
from streamreg.store.ledger import Credentials
from streamreg.store.modelfile import Revisions, write_model

Method = TypeVar("Method", bound=Callable[..., Any])
_LOCKS: WeakKeyDictionary[Any, Any] = WeakKeyDictionary()  # not on the models, which must pickle


def one_at_a_time(update: Method) -> Method:
    """Updates of one model from several threads take turns, so that none is lost."""

    @wraps(update)
    def locked(model: Any, *args: Any, **kwargs: Any) -> Any:
        with _LOCKS.setdefault(model, threading.RLock()):
            return update(model, *args, **kwargs)

    return cast(Method, locked)


class LinearModel(Plotting, RegressorMixin, BaseEstimator):  # type: ignore[misc]
    """A subclass computes a whole fit first and then calls `_adopt`, so that a failure changes nothing."""

    command_name: ClassVar[str]  # for `--model`; a class that sets it is public
    fit_intercept: bool
    features: Any
    formula: str | None
    missing: str

    coef_: Floats
    intercept_: Any
    n_samples_seen_: int
    n_samples_dropped_: int
    n_features_in_: int
    _predictor: Predictor
    _history: History
    _results: dict[str, Any]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        tags.input_tags.sparse = True
        tags.input_tags.allow_nan = self.missing == "drop"
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return "_predictor" in self.__dict__

    def _require_fitted(self) -> None:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")

    def _options(self) -> Options:
        return Options(self.features, self.formula, self.missing)

    def _solver_for(self, design: Design) -> str:
        """The method that a fit takes. "direct" is one pass into sums; the others take several."""
        return "direct"

    def _adopt(self, predictor: Predictor, results: dict[str, Any], history: History) -> None:
        """Become this fit. `results` are further fitted attributes, plain data all, and are saved too."""
        for name in self.__dict__.get("_results", ()):
            self.__dict__.pop(name, None)
        design = predictor.coding.design
        inputs = dict.fromkeys(name for variable in design.feature_variables() for name in variable.inputs)
        self.__dict__.update(results, _predictor=predictor, _results=results, _history=history)
        self._fitted_with = self._settings()
        self.coef_ = predictor.coef[0] if design.flat_target else predictor.coef
        self.intercept_ = float(predictor.intercept[0]) if design.flat_target else predictor.intercept
        self.n_features_in_ = sum(design.schema[name].width or 1 for name in inputs)

    def _recorded(self, history: History, predictor: Predictor, rows: int, rmse_before: float = np.nan) -> History:
        """The history with this fit added. Of a very wide model it keeps the intercept alone."""
        coding = predictor.coding
        shown = predictor.coef.size <= MOST_COEFFICIENTS
        names = ["Intercept", *(coding.names() if shown else [])]
        if len(predictor.coef) > 1:
            names = [f"{target}: {name}" for target in coding.design.target_labels() for name in names]
        values = np.concatenate([predictor.intercept[:, None], predictor.coef[:, : None if shown else 0]], axis=1)
        return history.extended(rows, rmse_before, names, values.ravel())

    @property
    def terms_(self) -> list[str]:
        """The name of each coefficient in `coef_`."""
        self._require_fitted()
        return self._predictor.coding.names()

    @property
    def target_names_(self) -> list[str]:
        """The name of each target, in the order of the rows of `coef_`."""
        self._require_fitted()
        return self._predictor.coding.design.target_labels()

    @property
    def feature_names_in_(self) -> Any:
        """The columns that the features are made from. As in scikit-learn, a fit on an array has none."""
        self._require_fitted()
        design = self._predictor.coding.design
        if not design.named:
            raise AttributeError("feature_names_in_")
        names = (
            v.labels() if v.inputs == (v.column,) and design.schema[v.column].width else v.inputs
            for v in design.feature_variables()
        )
        return np.array(list(dict.fromkeys(name for some in names for name in some)), object)

    @property
    def history_(self) -> pd.DataFrame:
        """A row for each update: its time, its rows, the error on them beforehand, and the coefficients."""
        self._require_fitted()
        return self._history.frame()

    def _current(self) -> Predictor:
        """The predictor, with `coef_` and `intercept_` as they are now: users may assign to them."""
        self._require_fitted()
        coef = np.array(self.coef_, float, ndmin=2)
        return Predictor(self._predictor.coding, coef, np.full(len(coef), self.intercept_, float))

    def _prediction(self, data: Data, unseen: str) -> RowFunction:
        require_choice("unseen", unseen, "raise", "nan")
        predictor = self._current()
        design = predictor.coding.design
        shape = () if design.flat_target else (len(predictor.coef),)
        reading = design_for_features(design, data, type(self).__name__)
        return RowFunction(reading, predictor.coding, predictor, shape, unseen == "nan")

    def predict(
        self,
        X: Any,
        *,
        unseen: Literal["raise", "nan"] = "raise",
        interval: Literal["confidence", "prediction"] | None = None,
        level: float = 0.95,
        weights: Weights = "precision",
    ) -> Any:
        """One prediction for each row: a numpy array for data in memory, and a lazy dask array otherwise.

        With `missing="drop"`, incomplete rows get NaN. A category level that the fit did not see is an
        error, or gives NaN with `unseen="nan"`. An `interval`, for the mean or for a new row, adds a last
        axis of [prediction, low, high]; `level` and `weights` are as for `coef_table`.
        """
        self._require_fitted()
        data = open_data(X)
        prediction = self._prediction(data, unseen)
        if interval is not None:
            prediction = self._with_intervals(prediction, interval, level, weights)
        return map_rows(data.source, prediction)

    def predict_to(
        self,
        X: Any,
        destination: Path,
        *,
        keys: str | Sequence[str] = (),
        overwrite: bool = False,
        unseen: Literal["raise", "nan"] = "raise",
        storage_options: dict[str, Any] | None = None,
    ) -> int:
        """Write the columns `keys` of X and a column `prediction`, and return the number of rows.

        There is one row for each row of X, in order. Several targets give `prediction_<target>` for each.
        `destination`, `overwrite` and `storage_options` are as for `sr.convert`, and the rest as for `predict`.
        """
        self._require_fitted()
        data = open_data(X)
        prediction = self._prediction(data, unseen)
        return write_predictions(data.source, prediction, keys, destination, overwrite, storage_options)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None, *, compute: bool = False) -> Any:
        """R², averaged over targets: a float for data in memory or with `compute`, and otherwise a lazy dask scalar.

        For a table, `y` defaults to the target of the fit. Rows count equally unless weights are given.
        """
        predictor = self._current()
        data = open_data(X, y, sample_weight)
        unweighted = replace(predictor.coding.design, weight=None, forgetting=None, folds=None)
        return r_squared(data.source, design_for_rows(unweighted, data, type(self).__name__), predictor, compute)

    @property
    def _revisions(self) -> Revisions:
        revisions: Revisions = self.__dict__.setdefault("_known_revisions", {})
        return revisions

    def save(self, path: Path, storage_options: dict[str, Any] | None = None) -> None:
        """Write the model to a local path or an object store, atomically. `sr.load` reads it back.

        If this model was loaded from the file or saved to it, and someone else has saved there since,
        it raises `ConflictError` and leaves their work in place.
        """
        predictor = self._current()
        fit = {
            "coding": predictor.coding.state(),
            "coef": predictor.coef,
            "intercept": predictor.intercept,
            "earlier": {
                k: self._fitted_with.get(k) for k, v in self._settings().items() if v != self._fitted_with.get(k)
            },
            "results": self._results,
            "history": self._history.state(),
        }
        write_model(path, self._identity() | {"fit": fit} | self._state(), self._revisions, storage_options)

    def _identity(self) -> dict[str, Any]:
        """The class and its parameters, as plain data."""
        return {"class": type(self).__name__, "params": {k: _plain(v) for k, v in self.get_params().items()}}

    def _settings(self) -> dict[str, Any]:
        """The parameters as plain data. Unlike `get_params`, it is cheap enough for every fit."""
        return {name: _plain(value) for name, value in self.__dict__.items() if "_" not in (name[0], name[-1])}

    def _state(self) -> dict[str, Any]:
        """What a subclass needs in order to carry on after loading."""
        raise NotImplementedError

    def _restore(self, state: dict[str, Any], credentials: Credentials) -> None:
        raise NotImplementedError

    @classmethod
    def _from_state(cls, state: dict[str, Any], revisions: Revisions, credentials: Credentials) -> Self:
        model, fit = cls(**state["params"]), state["fit"]
        predictor = Predictor(Coding.from_state(fit["coding"]), fit["coef"], fit["intercept"])
        model._adopt(predictor, fit["results"], History.from_state(fit["history"]))
        model._fitted_with |= fit["earlier"]
        model._restore(state, credentials)
        model._revisions.update(revisions)
        return model


def require_finite(coef: Floats, intercept: Floats, origin: object) -> None:
    if not (np.isfinite(coef).all() and np.isfinite(intercept).all()):
        raise DataError(f"the coefficients for {origin} overflow. Rescale its columns.")


def _plain(value: Any) -> Any:
    if value is None or type(value) in (bool, int, float, str):
        return value
    if isinstance(value, np.timedelta64) or hasattr(value, "total_seconds"):
        return str(pd.Timedelta(value))
    if hasattr(value, "tolist"):
        return value.tolist()
    return [_plain(item) for item in value] if isinstance(value, list | tuple | range) else value
