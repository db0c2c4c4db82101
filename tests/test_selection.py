"""The lasso, the elastic net, and cross-validation."""

import shutil

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import zarr
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn import linear_model as sk
from sklearn.model_selection import KFold, PredefinedSplit, TimeSeriesSplit, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import streamreg as sr
from streamreg.batch import Batch
from streamreg.design.folds import Folds, assign_folds
from streamreg.solvers import ridge_path
from tests.support import assert_close, record_reads, write_parts

TIGHT = {"tol": 1e-14, "max_iter": 100_000}
NAMES = list("abcdef")


def sparse_truth(rows=240, seed=0):
    rng = np.random.default_rng(seed)
    X = (rng.normal(size=(rows, 6)) + rng.normal(size=(rows, 1)) + 3) * [1, 10, 0.1, 1, 1, 3]
    return X, X @ [2, 0.1, -5, 0, 0, 0] + 3 * rng.normal(size=rows)


def as_frame(X, y):
    return pd.DataFrame(X, columns=NAMES).assign(y=y)


def folds_in_memory(rows, size=5, seed=0):
    return PredefinedSplit(assign_folds(Folds(size, seed), Batch({}, rows, "X")))


def fold_rows(model):
    return [sums.rows for sums in model.moments_.tally]


@pytest.mark.parametrize("options", [{}, {"fit_intercept": False}, {"positive": True}])
@pytest.mark.parametrize(("alpha", "l1_ratio"), [(0.05, 1), (1, 1), (0.3, 0.4), (1e4, 1)])
def test_elastic_net_agrees_with_scikit_learn(alpha, l1_ratio, options):
    X, y = sparse_truth()
    weights = np.arange(len(y)) % 4
    ours = sr.ElasticNet(alpha, l1_ratio=l1_ratio, **options).fit(X, y, weights)
    theirs = sk.ElasticNet(alpha, l1_ratio=l1_ratio, **options, **TIGHT).fit(X, y, weights)
    assert_close(ours, theirs, 1e-9)
    assert ((ours.coef_ == 0) == (theirs.coef_ == 0)).all()


@given(st.integers(0, 10_000), st.integers(3, 40), st.floats(-6, 0), st.sampled_from([1.0, 0.99, 0.1]))
def test_the_optimality_conditions_hold_on_awkward_data(seed, rows, power, l1_ratio):
    rng, alpha = np.random.default_rng(seed), 10**power
    X = rng.normal(size=(rows, 12)) * 10.0 ** rng.integers(-2, 3, 12)
    X[:, 1], X[:, 2], X[:, 3], X[:, 4] = X[:, 0], 7, X[:, 5] + X[:, 6], X[:, 7] * (1 + 1e-4 * rng.normal(size=rows))
    y = X[:, 0] / X[:, 0].std() + rng.normal(size=rows)
    model = sr.ElasticNet(alpha, l1_ratio=l1_ratio).fit(X, y)
    pull = X.T @ (y - model.predict(X)) / rows - alpha * (1 - l1_ratio) * model.coef_
    excess = np.where(
        model.coef_, np.abs(pull - alpha * l1_ratio * np.sign(model.coef_)), np.abs(pull) - alpha * l1_ratio
    )
    assert model.converged_
    assert (excess <= 1e-8 * np.abs(X).max(axis=0)).all()


@pytest.mark.parametrize(("name", "alpha"), [("Ridge", 30.0), ("Lasso", 0.2), ("ElasticNet", 0.2)])
def test_standardised_penalties_give_coefficients_in_the_users_units(name, alpha):
    X, y = sparse_truth()
    X[:, 4] = 0.1
    scaler = StandardScaler().fit(X)
    theirs = getattr(sk, name)(alpha, **TIGHT).fit(scaler.transform(X), y)
    ours = getattr(sr, name)(alpha, standardize=True).fit(X, y)
    assert_close(ours.coef_, theirs.coef_ / scaler.scale_, 1e-9)
    assert_close(ours.predict(X), theirs.predict(scaler.transform(X)), 1e-9)


@pytest.mark.parametrize("listed", [False, True])
@pytest.mark.parametrize(("name", "options"), [("LassoCV", {}), ("ElasticNetCV", {"l1_ratio": [0.3, 1.0]})])
def test_lasso_cv_agrees_with_scikit_learn(name, options, listed):
    X, y = sparse_truth()
    weights, splitter = 1 + np.arange(len(y)) % 3, KFold(4) if listed else folds_in_memory(len(y))
    ours = getattr(sr, name)(alphas=20, cv=splitter if listed else 5, **options).fit(X, y, weights)
    theirs = getattr(sk, name)(alphas=20, cv=splitter, **options, **TIGHT).fit(X, y, weights)
    assert_allclose(ours.alphas_, theirs.alphas_, rtol=1e-10)
    assert_allclose(ours.mse_path_, theirs.mse_path_, rtol=1e-9)
    assert ours.alpha_ == pytest.approx(theirs.alpha_)
    assert_close(ours, theirs, 1e-9)


@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize("intercept", [False, True])
def test_ridge_cv_agrees_with_scikit_learn_on_each_fold(standardize, intercept):
    X, y = sparse_truth()
    Y = np.column_stack([y, y[::-1]])
    ours = sr.RidgeCV(np.logspace(-4, 8, 7), standardize=standardize, fit_intercept=intercept).fit(X, Y)
    for alpha, errors in zip(ours.alphas_, ours.mse_path_, strict=True):
        theirs = make_pipeline(
            StandardScaler(with_mean=False, with_std=standardize), sk.Ridge(alpha, fit_intercept=intercept)
        )
        scores = cross_val_score(theirs, X, Y, cv=folds_in_memory(len(y)), scoring="neg_mean_squared_error")
        assert_allclose(errors, -scores, rtol=1e-9)
    assert ours.alpha_ == ours.alphas_[ours.mse_path_.mean(axis=1).argmin()]
    assert_close(ours.coef_, sr.Ridge(ours.alpha_, standardize=standardize, fit_intercept=intercept).fit(X, Y).coef_)


def test_the_ridge_path_copes_with_scales_and_copies():
    X, y = sparse_truth()
    X *= [1e-6, 1e-3, 1, 1e3, 1e6, 1e8]
    X = np.column_stack([X, X[:, 2]])
    model = sr.RidgeCV(25).fit(X, y)
    train, test = next(folds_in_memory(len(y)).split())
    exact = [
        np.mean((sr.Ridge(alpha).fit(X[train], y[train]).predict(X[test]) - y[test]) ** 2) for alpha in model.alphas_
    ]
    assert_allclose(model.mse_path_[:, 0], exact, rtol=1e-7)
    assert model.mse_path_[0].mean() > 0.95 * y.var()


@pytest.mark.parametrize("many_levels", [0, 1000])
def test_generalised_cross_validation(monkeypatch, many_levels):
    monkeypatch.setattr(ridge_path, "_MANY_LEVELS", many_levels)
    X, y = sparse_truth()
    frame = pd.DataFrame({"a": X[:, 0], "g": pd.Categorical(np.arange(len(y)) % 60), "y": y})
    model = sr.RidgeCV([0.1, 10, 1000], cv="gcv").fit(frame, "y")
    Z = np.column_stack([np.ones(len(y)), frame["a"], pd.get_dummies(frame["g"], drop_first=True)])
    for alpha, (error,) in zip(model.alphas_, model.mse_path_, strict=True):
        hat = Z @ np.linalg.solve(Z.T @ Z + alpha * np.diag(np.arange(61) > 0), Z.T)
        assert error == pytest.approx(np.mean((y - hat @ y) ** 2) / (1 - np.trace(hat) / len(y)) ** 2, rel=1e-9)


def test_flights_agree_with_scikit_learn(flights):
    frame = flights[["dep_delay", "distance", "air_time", "hour", "origin", "arr_delay"]].dropna()
    X, y = (
        pd.get_dummies(frame.drop(columns="arr_delay"), drop_first=True).to_numpy(float),
        frame["arr_delay"].to_numpy(),
    )
    splitter, alphas = folds_in_memory(len(y), 3), [1e2, 1e5, 1e8]
    ours = sr.LassoCV(alphas=8, eps=1e-5, cv=3).fit(frame, "arr_delay")
    theirs = sk.LassoCV(alphas=8, eps=1e-5, cv=splitter, **TIGHT).fit(X, y)
    assert_allclose(ours.mse_path_, theirs.mse_path_, rtol=1e-8)
    assert_close(ours, theirs, 1e-8)
    ours = sr.RidgeCV(alphas, cv=3).fit(frame, "arr_delay")
    theirs = sk.RidgeCV(alphas, cv=splitter, scoring="neg_mean_squared_error").fit(X, y)
    assert ours.best_score_ == pytest.approx(theirs.best_score_, rel=1e-8)
    assert_close(ours, theirs, 1e-8)


@given(st.integers(2, 12), st.integers(0, 2**32 - 1), st.integers(0, 10**12), st.integers(1, 999))
def test_folds_are_balanced_and_do_not_depend_on_batches(size, seed, start, cut):
    def deal(first, rows):
        return assign_folds(Folds(size, seed), Batch({}, rows, "/data/day=3/part-0.parquet", start + first))

    assert (deal(0, 1000) == np.append(deal(0, cut), deal(cut, 1000 - cut))).all()
    assert np.ptp(np.bincount(deal(0, cut), minlength=size)) <= 2


@pytest.mark.parametrize("period", [5, 7, 10, 25])
def test_folds_do_not_fall_in_step_with_periodic_data(period):
    folds = folds_in_memory(100_000).test_fold
    shares = pd.crosstab(np.arange(len(folds)) % period, folds, normalize="index")
    assert np.abs(shares - 0.2).max(axis=None) < 0.03


def test_tiny_files_partitions_and_updates_are_spread_over_the_folds(tmp_path):
    frame = as_frame(*sparse_truth(40))
    for day in range(40):
        write_parts(frame[day : day + 1], tmp_path / f"day={day}", 1)
    streamed = sr.RidgeCV(2).fit(frame[:10], "y")
    for row in range(10, 40):
        streamed.partial_fit(frame[row : row + 1])
    assert fold_rows(streamed) == [8] * 5
    assert min(fold_rows(sr.RidgeCV(2, features=NAMES).fit(tmp_path, "y"))) >= 3
    assert min(fold_rows(sr.RidgeCV(2).fit(dd.from_pandas(frame, npartitions=40), "y"))) >= 3


def test_arrays_have_the_same_folds_however_they_arrive():
    X, y = sparse_truth()
    expected = sr.LassoCV(alphas=5).fit(X, y).mse_path_
    for model in (
        sr.LassoCV(alphas=5).fit(da.from_array(X, (37, 6)), da.from_array(y, 37)),
        sr.LassoCV(alphas=5).fit(X[:101], y[:101]).partial_fit(X[101:], y[101:]),
        sr.LassoCV(alphas=5).fit(iter([(X[:13], y[:13]), (X[13:], y[13:])])),
        sr.LassoCV(alphas=5).fit(sr.accumulate(X, y, cv=5)),
    ):
        assert_allclose(model.mse_path_, expected, rtol=1e-10)
    assert not np.allclose(sr.LassoCV(alphas=5, random_state=1).fit(X, y).mse_path_, expected)


@pytest.mark.parametrize("name", ["RidgeCV", "LassoCV", "ElasticNetCV", "Lasso", "ElasticNet"])
def test_updates_equal_a_fresh_fit_in_one_pass(tmp_path, monkeypatch, name):
    frame, make = as_frame(*sparse_truth()).assign(g=["p", "q"] * 100 + ["r"] * 40), getattr(sr, name)
    paths = write_parts(frame, tmp_path / "data", 4)
    last = paths[3].rename(tmp_path / "later")
    reads = record_reads(monkeypatch)
    make().fit(tmp_path / "data", "y", checkpoint=tmp_path / "model")
    last.rename(paths[3])
    model = sr.load(tmp_path / "model").partial_fit()
    assert sum(rows for _, rows in reads) == len(frame)
    frame[:30].to_parquet(paths[0], row_group_size=7)
    model.refresh()
    fresh = make().fit(shutil.copytree(tmp_path / "data", tmp_path / "moved"), "y")
    assert_close(model, fresh)
    if name.endswith("CV"):
        assert_allclose(model.mse_path_, fresh.mse_path_, rtol=1e-9)


def test_zarr_folds_survive_appends_and_other_chunks(tmp_path):
    X, y = sparse_truth()
    groups = [zarr.create_group(tmp_path / folder / "data.zarr") for folder in ("grown", "whole")]
    for group, rows, chunk in zip(groups, (103, 240), (50, 31), strict=True):
        group.create_array("X", data=X[:rows], chunks=(chunk, 6))
        group.create_array("y", data=y[:rows], chunks=(chunk,))
    model = sr.RidgeCV(3).fit(groups[0], "y")
    groups[0]["X"].append(X[103:])
    groups[0]["y"].append(y[103:])
    assert_allclose(model.partial_fit().mse_path_, sr.RidgeCV(3).fit(groups[1], "y").mse_path_, rtol=1e-10)


def test_groups_stay_together_over_any_partitioning(tmp_path, client):
    X, y = sparse_truth()
    frame = as_frame(X, y).assign(shop=[f"shop {i % 37}" for i in range(len(y))])
    write_parts(frame.sample(frac=1, random_state=0), tmp_path, 5)
    folds = assign_folds(Folds(4, 0, "shop"), Batch({"shop": frame["shop"].to_numpy(object).astype(str)}, len(y), "X"))
    assert (pd.Series(folds).groupby(frame["shop"]).nunique() == 1).all()
    model = sr.LassoCV(alphas=5, cv=4, groups="shop").fit(tmp_path, "y")
    assert_allclose(
        model.mse_path_, sk.LassoCV(alphas=5, cv=PredefinedSplit(folds), **TIGHT).fit(X, y).mse_path_, rtol=1e-9
    )
    assert model.terms_ == NAMES


def test_missing_groups_and_fold_numbers():
    frame = as_frame(*sparse_truth()).assign(fold=np.repeat([1.0, 2, 3, np.nan], [100, 80, 50, 10]))
    with pytest.raises(sr.DataError, match="'fold' has 10 missing"):
        sr.RidgeCV(cv=3, groups="fold").fit(frame, "y")
    model = sr.RidgeCV(cv=3, groups="fold", missing="drop").fit(frame, "y")
    assert (fold_rows(model), model.n_samples_dropped_) == ([50, 100, 80], 10)
    with pytest.raises(sr.DataError, match="two folds"):
        sr.RidgeCV(groups="fold").fit(frame[:100], "y")


def test_a_late_nan_is_dropped_from_its_fold_or_refused():
    X, y = sparse_truth(100_000)
    weights = np.ones(len(y))
    weights[[60_000, 99_999]] = 0
    expected = sr.RidgeCV([1, 1e4]).fit(X, y, weights)
    X[60_000, 2] = y[99_999] = np.nan
    model = sr.RidgeCV([1, 1e4], missing="drop").fit(iter([(X, y)]))
    assert_allclose(model.mse_path_, expected.mse_path_, rtol=1e-10)
    assert (model.n_samples_seen_, model.n_samples_dropped_) == (99_998, 2)
    with pytest.raises(sr.DataError, match="missing value"):
        sr.RidgeCV().fit(iter([(X, y)]))


def test_forgetting_equals_the_weighted_fit():
    frame = as_frame(*sparse_truth()).assign(t=np.arange(240))
    weighted = sr.LassoCV(alphas=5).fit(frame[NAMES], frame["y"], 0.5 ** ((239 - frame["t"]) / 60))
    assert_allclose(sr.LassoCV(alphas=5, half_life=60, time_column="t").fit(frame, "y").mse_path_, weighted.mse_path_)


def test_folds_must_be_those_of_the_sums(tmp_path):
    X, y = sparse_truth()
    with pytest.raises(sr.DataError, match="sr.accumulate"):
        sr.LassoCV().fit(sr.accumulate(X, y))
    assert_close(sr.RidgeCV(cv="gcv").fit(sr.accumulate(X, y)), sr.RidgeCV(cv=None).fit(X, y))
    with pytest.raises(ValueError, match="Call fit to start again"):
        sr.RidgeCV().fit(X, y).set_params(cv=3).partial_fit(X, y)
    model = sr.RidgeCV(cv=KFold(3)).fit(X, y)
    model.save(tmp_path / "model")
    assert_close(sr.load(tmp_path / "model").predict(X), model.predict(X))
    with pytest.raises(sr.DataError, match="listed splits"):
        sr.load(tmp_path / "model").partial_fit(X, y)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (sr.Lasso(-1), "alpha must"),
        (sr.ElasticNet(l1_ratio=2), "l1_ratio must"),
        (sr.ElasticNetCV(l1_ratio=0), "list the alphas"),
        (sr.LassoCV(cv=1), "number of folds"),
        (sr.LassoCV(cv="gcv"), "number of folds"),
        (sr.LassoCV(cv=TimeSeriesSplit()), "hold out every row"),
        (sr.LassoCV(alphas=[0.0]), "above zero"),
        (sr.RidgeCV(random_state=None), "random_state"),
        (sr.RidgeCV(cv="gcv", groups="a"), "knows no groups"),
        (sr.Ridge(standardize=True, solver="cg"), "needs the sums"),
    ],
)
def test_bad_parameters(model, message):
    with pytest.raises(ValueError, match=message):
        model.fit(*sparse_truth())
