import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn import linear_model
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import streamreg as sr
from tests.support import assert_close, exact_fit, frame_fit, make_frame, record_reads, write_parts


def test_the_intercept_is_not_penalised():
    assert_close(sr.Ridge(alpha=2).fit([[-1], [0], [1]], [99, 100, 101]), [100, 0.5], 1e-15)


def test_lam_is_the_penalty_per_unit_of_weight():
    frame = make_frame().assign(w=2.5)
    assert_close(sr.Ridge(lam=0.1).fit(frame, "y", "w"), frame_fit(frame, alpha=20))
    with pytest.raises(ValueError, match="not both"):
        sr.Ridge(1, lam=1).fit(frame, "y")
    with pytest.raises(ValueError, match="zero or more"):
        sr.Ridge(-1).fit(frame, "y")


def test_weights_equal_repeated_rows():
    frame = make_frame().assign(w=np.arange(200) % 4)
    repeated = frame.loc[frame.index.repeat(frame["w"])].drop(columns="w")
    assert_close(sr.Ridge(3).fit(frame, "y", "w"), sr.Ridge(3).fit(repeated, "y"), 1e-14)


@pytest.mark.parametrize("intercept", [True, False])
def test_several_targets_each_with_its_penalty(intercept):
    frame = make_frame().assign(w=np.arange(200) % 4)
    X, y = frame[["a", "b"]], frame[["y", "c"]]
    ours = sr.Ridge([1, 50], fit_intercept=intercept).fit(frame, ["y", "c"], "w")
    theirs = linear_model.Ridge(np.array([1, 50]), fit_intercept=intercept).fit(X, y, frame["w"])
    assert_close(ours.coef_, theirs.coef_)
    assert_close(ours.predict(frame), theirs.predict(X))
    assert ours.score(frame, sample_weight="w") == pytest.approx(theirs.score(X, y, frame["w"]))


def test_in_a_pipeline_and_a_search():
    frame = make_frame()
    X, y = frame[["a", "b", "c"]], frame["y"]
    ours, theirs = (
        GridSearchCV(make_pipeline(StandardScaler(), ridge), {"ridge__alpha": [0.1, 10, 1000]}).fit(X, y)
        for ridge in (sr.Ridge(), linear_model.Ridge())
    )
    assert_close(ours.cv_results_["mean_test_score"], theirs.cv_results_["mean_test_score"])
    assert_close(pickle.loads(pickle.dumps(ours)).predict(X), theirs.predict(X))


def test_moments_add_by_name_and_fit_any_subset_without_reading(tmp_path, monkeypatch):
    frame = make_frame().assign(g=list("uvwx") * 50, h=list("ppqqq") * 40)
    first, second = write_parts(frame[:90], tmp_path / "1"), write_parts(frame[90:].iloc[:, ::-1], tmp_path / "2")
    sums = sr.accumulate(first, "y") + sr.accumulate(second, "y")
    choices = [{}, {"features": ["c", "a"]}, {"features": ["h", "b"], "fit_intercept": False}]
    expected = [sr.Ridge(10, **options).fit(frame, "y") for options in choices]
    reads = record_reads(monkeypatch)
    models = [sr.Ridge(10, **options).fit(sums) for options in choices]
    assert not reads
    assert_close(models[1], exact_fit(frame[["c", "a"]], frame["y"], alpha=10))
    for model, direct in zip(models, expected, strict=True):
        assert_close(model, direct, 1e-12)
        assert_close(model.predict(frame[model.feature_names_in_]), direct.predict(frame))


def test_moments_of_arrays_fit_chosen_positions_and_targets():
    frame = make_frame()
    sums = sr.accumulate(frame[["a", "b", "c"]].to_numpy(), frame["y"].to_numpy())
    assert_close(sr.LinearRegression(features=[2, 0]).fit(sums), exact_fit(frame[["c", "a"]], frame["y"]))
    both = sr.accumulate(frame, ["y", "c"])
    assert_close(sr.LinearRegression().fit(both, "c"), exact_fit(frame[["a", "b"]], frame["c"]))


def test_moments_that_do_not_belong_together(tmp_path):
    frame = make_frame()
    sums = sr.accumulate(write_parts(frame, tmp_path), "y")
    with pytest.raises(sr.DataError, match="cannot be added"):
        sums + sr.accumulate(frame, "y", features=["a"])
    with pytest.raises(sr.DataError, match="part-001.parquet.*twice"):
        sums + sr.accumulate(tmp_path / "part-001.parquet", "y")


def test_text_columns_are_categories_with_the_first_present_level_as_baseline():
    frame = pd.DataFrame({"g": pd.Categorical(list("cbcb"), categories=list("abc")), "y": [5, 2, 5, 2]})
    model = sr.LinearRegression().fit(frame, "y")
    assert (model.terms_, model.coef_.tolist(), model.intercept_) == (["g[T.c]"], [3], 2)
    with pytest.raises(sr.DataError, match="'g' has the level 'a'"):
        model.predict(pd.DataFrame({"g": ["a"]}))
    np.testing.assert_array_equal(model.predict(pd.DataFrame({"g": ["a", "c"]}), unseen="nan"), [np.nan, 5])


def test_a_feature_of_the_sums_can_be_the_target_but_not_both():
    frame = make_frame()
    sums = sr.accumulate(frame, "y")
    assert_close(sr.LinearRegression(features=["b"]).fit(sums, "a"), exact_fit(frame[["b"]], frame["a"]))
    with pytest.raises(sr.DataError, match="'a' is a feature"):
        sr.LinearRegression().fit(sums, "a")


@pytest.mark.parametrize("form", [np.array, np.asfortranarray, pd.DataFrame, lambda X: X[:, ::-1].copy()[:, ::-1]])
@pytest.mark.parametrize("unused", [False, True])
def test_predictions_for_one_array_still_notice_a_missing_value(form, unused):
    X = np.random.default_rng(0).normal(size=(300, 3))
    model = sr.LinearRegression().fit(form(X), np.column_stack([X @ [1, 2, 3] + 4, X @ [3, 2, 1]]))
    model.coef_[:, 1] *= not unused
    expected = X @ model.coef_.T + model.intercept_
    np.testing.assert_allclose(model.predict(form(X)), expected, atol=1e-13)
    X[7, 1] = np.nan
    with pytest.raises(sr.DataError, match="missing"):
        model.predict(form(X))
