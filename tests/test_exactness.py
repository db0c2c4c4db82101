import dask
import dask.array as da
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import streamreg as sr
from streamreg.moments import gram
from tests.support import assert_close, correct_digits, exact_fit, nist_set, parameters, write_parts

EXACT_DIGITS = {
    "Norris": 14.1, "Pontius": 13.5, "NoInt1": 14.7, "NoInt2": 15.0, "Filip": 7.6, "Longley": 14.6,
    "Wampler1": 15.0, "Wampler2": 13.2, "Wampler3": 15.0, "Wampler4": 15.0, "Wampler5": 15.0,
}  # fmt: skip


@pytest.mark.parametrize("name", EXACT_DIGITS)
@pytest.mark.parametrize("how", ["whole", "cut", "repeated", "repeated in turn", "repeated in files"])
def test_nist(reference, tmp_path, name, how):
    X, y, certified = nist_set(reference, name)
    model = sr.LinearRegression(fit_intercept=certified["intercept"])
    if how == "repeated in turn":
        X, y = np.repeat(X, 5000, axis=0), np.repeat(y, 5000)
    elif how.startswith("repeated"):
        X, y = np.tile(X, (5000, 1)), np.tile(y, 5000)
    if how in ("cut", "repeated in files"):
        write_parts(pd.DataFrame(X).rename(columns=str).assign(y=y), tmp_path)
        model.fit(tmp_path, "y")
    else:
        model.fit(X, y)
    found = parameters(model) if certified["intercept"] else model.coef_
    assert correct_digits(found, certified["coef"]) >= EXACT_DIGITS[name] - 1
    assert model.rank_ == X.shape[1]


def awkward(kind, rows, rng):
    X = rng.normal(size=(rows, 6))
    if kind == "timestamps":
        X[:, 0] = 1.7e9 + np.sort(rng.uniform(0, 3600, rows))
        X[:, 1] = 1.7e12 + rng.integers(0, 1000, rows)
    elif kind == "scales":
        X *= [1e-8, 1e-3, 1, 1e4, 1e8, 1e12]
    elif kind == "near pair":
        X[:, 1] = X[:, 0] + 1e-7 * X[:, 1]
    elif kind == "start and end":
        X[:, 0] = 1.7e9 + rng.uniform(0, 3e7, rows)
        X[:, 1] = X[:, 0] + rng.uniform(0, 600, rows)
    elif kind == "common factor":
        X = X[:, :1] + 1e-4 * rng.normal(size=X.shape)
    elif kind == "late mover":
        X[: rows * 9 // 10, 0], X[: rows // 2, 1] = 5, X[: rows // 2, 2]
    elif kind == "outliers":
        X[rng.integers(rows, size=3)] *= 1e7
    spread = X.std(axis=0)
    return X, (X - X.mean(axis=0)) @ (rng.normal(size=6) / spread) + rng.normal(size=rows)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(
    "kind",
    [
        "plain",
        "timestamps",
        "scales",
        "near pair",
        "start and end",
        "common factor",
        "late mover",
        "outliers",
    ],
)
def test_large_data_agrees_with_the_oracle_in_any_order_and_cut(kind, weighted):
    rng = np.random.default_rng(1)
    X, y = awkward(kind, 8000, rng)
    weights = rng.exponential(size=len(y)) if weighted else np.ones(len(y))
    expected = exact_fit(X, y, weights)
    # Repeating rows keeps the oracle quick and makes rounding errors add up instead of cancelling.
    for order in (np.repeat(np.arange(len(y)), 20), rng.permutation(np.tile(np.arange(len(y)), 20))):
        for data, compiled in (X[order], False), (X[order], True), (da.from_array(X[order], chunks=(37_001, 4)), None):
            with dask.config.set({"streamreg.compile": compiled}, num_workers=1 if compiled else None):
                model = sr.LinearRegression().fit(data, y[order], weights[order] if weighted else None)
            assert_close(model.coef_, expected[1:])
            assert_close(model.coef_ * X.std(axis=0), expected[1:] * X.std(axis=0))
            assert model.intercept_ == pytest.approx(expected[0], rel=1e-9)


@given(
    st.integers(0, 2**32),
    st.integers(1, 6),
    st.integers(12, 60),
    st.booleans(),
    st.sampled_from([0, 1e-3, 50]),
)
def test_any_small_problem_in_any_pieces(seed, width, rows, intercept, alpha):
    rng = np.random.default_rng(seed)
    X = (rng.normal(size=(rows, width)) + rng.choice([0, 1e4], width)) * 10.0 ** rng.integers(-8, 12, width)
    y, weights = rng.normal(size=rows), rng.exponential(size=rows)
    pieces = [piece for piece in np.split(rng.permutation(rows), np.sort(rng.integers(rows, size=3))) if len(piece)]
    sums = sum(sr.accumulate(X[piece], y[piece], weights[piece]) for piece in pieces)
    model = sr.Ridge(alpha, fit_intercept=intercept).fit(sums)
    np.testing.assert_allclose(parameters(model), exact_fit(X, y, weights, alpha, intercept), rtol=1e-13)


@pytest.mark.filterwarnings("ignore::streamreg.errors.RankWarning")
def test_everyday_dependent_columns_stay_on_the_fast_path(monkeypatch):
    careful, original = [], gram._careful_gram
    monkeypatch.setattr(gram, "_careful_gram", lambda *args: careful.append(1) or original(*args))
    rng = np.random.default_rng(0)
    free, dummies = rng.normal(3, 1, (200_000, 8)), np.eye(3)[rng.integers(3, size=200_000)]
    X = np.column_stack([free, free[:, 0], np.full(200_000, 0.1), dummies, free[:, 1] + free[:, 2]])
    model = sr.LinearRegression().fit(X, X @ rng.normal(size=14))
    assert model.rank_ == 10
    assert not careful
