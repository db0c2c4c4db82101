"""`sr.accumulate`: one pass, giving sums that any estimator can fit."""

from collections.abc import Callable
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from streamreg.design.choice import Options
from streamreg.design.design import Forgetting
from streamreg.design.folds import folds_of
from streamreg.passes.counting import add_rows, follow
from streamreg.passes.designing import first_request, plan_design
from streamreg.passes.summing import require_rows
from streamreg.sources.resolve import Data, open_data
from streamreg.sources.stored import StoredSource
from streamreg.store.moments import Moments


def accumulate(
    X: Any,
    y: Any = None,
    sample_weight: Any = None,
    *,
    features: Any = None,
    formula: str | None = None,
    missing: str = "raise",
    half_life: Any = None,
    time_column: str | None = None,
    cv: int | None = None,
    groups: str | None = None,
    random_state: int = 0,
) -> Moments:
    """Read the data once and return its sums. The arguments mean what they do for `LinearRegression`.

    With `cv`, the sums are kept by fold, for `RidgeCV` and its kin with the same `cv`, `groups` and `random_state`.

    >>> sums = accumulate([[0], [1]], [1, 3]) + accumulate([[2]], [5])
    >>> sums.n_samples
    3
    """
    folds = None if cv is None and groups is None else folds_of(cv, groups, random_state)
    options = Options(features, formula, missing, forgetting_of(half_life, time_column), folds)
    return count_all(open_data(X, y, sample_weight), options)


def count_all(
    data: Data,
    options: Options,
    resumed: Moments | None = None,
    on_progress: Callable[[Callable[[], Moments]], None] | None = None,
) -> Moments:
    moments = resumed or Moments(plan_design(data, options))
    request = first_request(moments.design, data, options)
    if isinstance(data.source, StoredSource):
        moments, _ = follow(moments, [data.source], request, on_progress)
    else:
        moments, _ = add_rows(moments, data.source, moments.design, request)
    require_rows(moments.n_samples, moments.n_dropped, 1, data.source)
    return moments


def forgetting_of(half_life: Any, time_column: str | None) -> Forgetting | None:
    if half_life is None:
        if time_column is not None:
            raise ValueError("time_column has a use only together with half_life.")
        return None
    if isinstance(half_life, str) and not any(map(str.isalpha, half_life)) and ":" not in half_life:
        raise ValueError(f'half_life={half_life!r} has no unit. Pass a number, or a duration such as "30D".')
    if not isinstance(half_life, Real) or isinstance(half_life, np.timedelta64):
        if time_column is None:
            raise ValueError("a half_life that is a duration needs time_column; a plain number counts updates.")
        half_life = pd.Timedelta(half_life).total_seconds()
    if not 0 < half_life < float("inf"):
        raise ValueError(f"half_life must be positive and finite, not {half_life}.")
    return Forgetting(float(half_life), time_column)
