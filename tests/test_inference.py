"""Statistics that come from the sums alone."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from statsmodels.stats.outliers_influence import variance_inflation_factor

import streamreg as sr
from tests.support import correct_digits, make_frame, nist_set, record_reads, write_parts

NIST = ["Norris", "Pontius", "NoInt1", "NoInt2", "Filip", "Longley", *(f"Wampler{i}" for i in range(1, 6))]
FLIGHT_TERMS = ["dep_delay", "distance", "air_time", "carrier", "origin"]


def their_table(result, level=0.95):
    low, high = np.asarray(result.conf_int(1 - level)).T
    columns = {
        "coef": result.params,
        "se": result.bse,
        "t": result.tvalues,
        "p": result.pvalues,
        "ci_low": low,
        "ci_high": high,
    }
    return pd.DataFrame(columns)


def assert_same_table(ours, result, tolerance=1e-8, level=0.95):
    theirs = their_table(result, level)
    assert sorted(ours.index) == sorted(theirs.index)
    theirs = theirs.loc[ours.index]
    assert_allclose(ours[["coef", "se", "t"]], theirs[["coef", "se", "t"]], rtol=tolerance)
    assert_allclose(ours["p"], theirs["p"], atol=tolerance)
    for end in ("ci_low", "ci_high"):
        assert_allclose(ours[end] - ours["coef"], theirs[end] - theirs["coef"], rtol=tolerance)


def assert_same_statistics(ours, result):
    names = {
        "r2": "rsquared", "adj_r2": "rsquared_adj", "observations": "nobs", "df_model": "df_model",
        "df_resid": "df_resid", "sigma2": "scale", "log_likelihood": "llf", "aic": "aic", "bic": "bic",
        "f": "fvalue", "f_p": "f_pvalue", "condition_number": "condition_number",
    }  # fmt: skip
    assert_allclose(ours[list(names)], [getattr(result, name) for name in names.values()], rtol=1e-8, atol=1e-300)
    assert ours["sigma2_ml"] == pytest.approx(result.ssr / result.nobs, rel=1e-8)


def panel(rows=300, seed=0):
    """Unequal variances, two categories, and weights."""
    rng = np.random.default_rng(seed)
    frame = make_frame(rows, seed).assign(
        g=rng.choice(list("pqrstuv"), rows),
        h=rng.choice(["x", "y", "z"], rows),
        firm=rng.integers(0, 40, rows),
        year=rng.integers(2000, 2012, rows),
        s=rng.integers(1, 5, rows),
    )
    frame["y"] += frame["a"] * rng.normal(size=rows) + 2 * rng.normal(size=40)[frame["firm"]] + (frame["g"] == "q")
    return frame


@pytest.mark.parametrize("name", NIST)
@pytest.mark.parametrize("pieces", [1, 3])
def test_nist(reference, name, pieces):
    X, y, certified = nist_set(reference, name)
    parts = zip(np.array_split(X, pieces), np.array_split(y, pieces), strict=True)
    model = sr.LinearRegression(fit_intercept=certified["intercept"]).fit(sum(sr.accumulate(*p) for p in parts))
    se, statistics = model.coef_table()["se"], model.fit_statistics()
    digits = 7 if name == "Filip" else 12
    assert correct_digits(statistics["r2"], certified["r2"]) >= digits
    if name in ("Wampler1", "Wampler2"):  # certified as exactly 0
        assert max(*se, statistics["sigma"]) < 1e-12
    else:
        assert correct_digits(se, certified["se"]) >= digits
        assert correct_digits(statistics["sigma"], certified["residual_sd"]) >= digits


def test_flights_agree_with_statsmodels(flights):
    model = sr.LinearRegression(features=FLIGHT_TERMS, missing="drop").fit(flights, "arr_delay")
    result = smf.ols(f"arr_delay ~ {' + '.join(FLIGHT_TERMS)}", flights).fit()
    assert_same_table(model.coef_table(), result)
    assert_same_statistics(model.fit_statistics(), result)
    assert model.fit_statistics()[["rows", "rows_dropped"]].tolist() == [327_346, 9_430]


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("terms", ["a + b + c", "0 + a + b", "a + g + h", "0 + g + a"])
def test_everything_agrees_with_statsmodels(terms, weighted):
    frame, features = panel(), terms.removeprefix("0 + ").split(" + ")
    model = sr.LinearRegression(features=features, fit_intercept=terms[0] != "0")
    model.fit(frame, "y", "s" if weighted else None)
    result = smf.wls(f"y ~ {terms}", frame, weights=frame["s"] if weighted else 1.0).fit()
    assert_same_table(model.coef_table(level=0.9), result, level=0.9)
    assert_same_statistics(model.fit_statistics(), result)
    covariance = model.covariance()
    assert_allclose(covariance, result.cov_params().loc[covariance.index, covariance.columns], rtol=1e-8)
    theirs = result.get_prediction(frame[:20]).summary_frame(alpha=0.2)
    for interval, prefix in (("confidence", "mean"), ("prediction", "obs")):
        expected = theirs[["mean", f"{prefix}_ci_lower", f"{prefix}_ci_upper"]]
        assert_allclose(model.predict(frame[:20], interval=interval, level=0.8), expected, rtol=1e-8)


def test_variance_inflation():
    frame = panel().assign(c=lambda f: f["a"] + 0.1 * f["c"])
    exog = smf.ols("y ~ a + c + g", frame).exog
    expected = [variance_inflation_factor(exog, i) for i in (7, 8, *range(1, 7))]
    assert_allclose(sr.Ridge(features=["a", "c", "g"]).fit(frame, "y").variance_inflation(), expected, rtol=1e-8)


@pytest.mark.parametrize("text", ["a = 2", "a = -2 * b + 1, g[T.q] = g[T.r]", "Intercept + 3 * a = 7"])
def test_wald_tests(text):
    frame = panel()
    theirs = smf.ols("y ~ a + b + g", frame).fit().f_test(text)
    ours = sr.LinearRegression(features=["a", "b", "g"]).fit(frame, "y").wald_test(text)
    assert_allclose(ours, [theirs.fvalue, theirs.pvalue, theirs.df_num, theirs.df_denom], rtol=1e-8)


def test_forms_of_restrictions():
    model = sr.LinearRegression().fit(make_frame().rename(columns={"a": "km / h"}), "y")
    expected = model.wald_test("km / h = 0, c = 0")
    assert model.wald_test(["km / h", "c"]) == model.wald_test([[0, 1, 0, 0], [0, 0, 0, 1]]) == expected
    assert model.wald_test(([0, 0, 1, 0], -3)) == model.wald_test("b = -3")
    for bad, message in [("d = 0", "cannot read"), ("b * c = 1", "cannot read"), ("b = 0, 2 * b = 1", "contradict")]:
        with pytest.raises(ValueError, match=message):
            model.wald_test(bad)
    with pytest.raises(ValueError, match="a column for each"):
        model.wald_test([[1, 0]])


def test_frequency_weights_equal_repeated_rows():
    frame = panel().assign(s=lambda f: f["s"] - 1)
    weighted = sr.LinearRegression(features=["a", "g"]).fit(frame, "y", "s")
    result = smf.ols("y ~ a + g", frame.loc[frame.index.repeat(frame["s"])]).fit()
    assert_same_table(weighted.coef_table(weights="frequency"), result)
    assert_same_statistics(weighted.fit_statistics(weights="frequency"), result)
    assert weighted.fit_statistics()["observations"] == (frame["s"] > 0).sum()


def test_right_after_updates_and_loading_without_a_pass(tmp_path, monkeypatch):
    frame = panel()
    write_parts(frame[:200], tmp_path / "data")
    sr.LinearRegression(features=["a", "g"]).fit(tmp_path / "data", "y").save(tmp_path / "model")
    model = sr.load(tmp_path / "model").partial_fit(frame[200:])
    reads = record_reads(monkeypatch)
    assert_same_table(model.coef_table(), smf.ols("y ~ a + g", frame).fit())
    assert "Rows used" in str(model.summary())
    assert not reads


@pytest.mark.filterwarnings("ignore::streamreg.errors.RankWarning")
def test_only_unidentified_coefficients_lose_their_errors():
    frame = make_frame().assign(b=lambda f: 2 * f["a"])
    model, result = sr.LinearRegression().fit(frame, "y"), smf.ols("y ~ a + c", frame).fit()
    table = model.coef_table()
    assert table.loc[["a", "b"]].drop(columns="coef").isna().all(axis=None)
    assert_allclose(table.loc[["Intercept", "c"]], their_table(result).drop("a"), rtol=1e-8)
    assert model.covariance().notna().sum().tolist() == [2, 0, 0, 2]
    assert model.wald_test("a + 2 * b = 2").f == pytest.approx(result.f_test("a = 2").fvalue)
    with pytest.raises(ValueError, match="does not identify"):
        model.wald_test("a = 2")
    new = pd.DataFrame({"a": [1.0, 1.0], "b": [2.0, 3.0], "c": [0.0, 0.0]})
    intervals = model.predict(new, interval="confidence")
    assert_allclose(intervals[0, 1:], result.get_prediction(new[:1]).conf_int()[0])
    assert np.isnan(intervals[1, 1:]).all()
    assert "Not identified" in str(model.summary())
    assert model.fit_statistics()["condition_number"] == np.inf


def test_no_degrees_of_freedom_give_no_errors():
    model = sr.LinearRegression().fit([[0], [1]], [1, 3])
    assert model.coef_table()["se"].isna().all()
    assert model.coef_table("HC0", data=([[0], [1]], [1, 3]))["se"].isna().all()
    assert "cannot be estimated" in " ".join(model.summary().notes)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(
    "make",
    [
        lambda frame: sr.Ridge(1e-12).fit(frame, "y"),
        lambda frame: sr.Ridge(10).fit(frame, "y").set_params(alpha=0),
        lambda frame: sr.Lasso(0.01).fit(frame, "y"),
        lambda frame: sr.RidgeCV().fit(frame, "y"),
        lambda frame: sr.ElasticNetCV(l1_ratio=[0.5, 1]).fit(frame, "y"),
        lambda frame: sr.GDRegressor(learning_rate=1e-3, max_iter=2).fit(frame, "y"),
        lambda frame: sr.SGDRegressor(random_state=0).fit(frame, "y"),
        lambda frame: sr.LinearRegression(solver="cg").fit(frame, "y"),
        lambda frame: sr.LinearRegression(half_life=1).fit(frame, "y").partial_fit(frame),
    ],
)
def test_no_p_values_where_they_do_not_hold(make):
    frame = make_frame()
    model = make(frame)
    table = model.coef_table()
    assert_allclose(table.pop("coef"), [model.intercept_, *model.coef_])
    assert table.isna().all(axis=None)
    assert "standard errors" in str(model.summary())
    assert "f_p" not in model.fit_statistics()
    for call in (model.covariance, lambda: model.wald_test("a"), lambda: model.predict(frame, interval="prediction")):
        with pytest.raises(ValueError, match="standard errors"):
            call()


def test_ridge_without_a_penalty_is_least_squares():
    frame = make_frame()
    assert_same_table(sr.Ridge(0).fit(frame, "y").coef_table(), smf.ols("y ~ a + b + c", frame).fit())


def test_several_targets():
    frame = panel()
    model = sr.LinearRegression(features=["a", "g"]).fit(frame, ["y", "b"])
    intervals = model.predict(dd.from_pandas(frame, npartitions=2), interval="prediction").compute()
    for i, target in enumerate(["y", "b"]):
        alone = sr.LinearRegression(features=["a", "g"]).fit(frame, target)
        assert_allclose(model.coef_table().loc[target], alone.coef_table())
        assert_allclose(model.covariance().loc[target], alone.covariance())
        assert_allclose(model.fit_statistics()[target], alone.fit_statistics())
        assert_allclose(model.wald_test("a = 1")[target], alone.wald_test("a = 1"))
        assert_allclose(intervals[:, i], alone.predict(frame, interval="prediction"))
        assert f"LinearRegression of {target}" in str(model.summary())


def test_many_levels_need_no_square_matrix():
    rng, levels = np.random.default_rng(0), 60_000  # the matrix would take 29 GB
    codes = np.repeat(np.arange(levels), 3)
    frame = pd.DataFrame({"x": rng.normal(size=len(codes)), "id": pd.Categorical(codes)})
    frame["y"] = frame["x"] + codes % 7 + rng.normal(size=len(codes))
    model = sr.LinearRegression().fit(frame, "y")
    within = frame[["x", "y"]] - frame[["x", "y"]].groupby(codes).transform("mean")
    result = sm.OLS(within["y"], within[["x"]]).fit()
    correction = np.sqrt((len(frame) - 1) / (len(frame) - 1 - levels))
    assert model.coef_table().loc["x", "se"] == pytest.approx(result.bse["x"] * correction, rel=1e-9)
    summary = model.summary("HC0", data=frame)
    assert summary.tables["y"].loc["x", "se"] == pytest.approx(result.HC0_se["x"], rel=1e-9)
    assert summary.tables["y"]["se"].notna().all()
    assert "59,801 more in coef_table" in str(summary)


def test_summary_keeps_users_text_as_text():
    frame = make_frame().rename(columns={"a": "<script>alert(1)</script>", "b": "\x1b[2J{0}", "y": "<b>y"})
    summary = sr.LinearRegression().fit(frame, "<b>y").summary()
    assert "<script>" not in summary._repr_html_()
    assert "<b>" not in summary._repr_html_()
    assert "&lt;script&gt;alert(1)" in summary._repr_html_()
    assert "\\x1b[2J{0}" in str(summary)
    assert "\x1b" not in str(summary)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"cov_type": "HC9"}, "must be one of"),
        ({"cov_type": "cluster"}, "go together"),
        ({"cluster": "a"}, "go together"),
        ({"cov_type": "cluster", "cluster": ["a", "b", "c"]}, "two-way"),
        ({"level": 95}, "between 0 and 1"),
        ({"weights": "s"}, "precision"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(ValueError, match=message):
        sr.LinearRegression().fit(make_frame(), "y").coef_table(**arguments)


def test_angle_brackets_in_the_names_of_targets_are_kept():
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(50, 3)), columns=["x", "<5", ">5"])
    table = sr.LinearRegression().fit(frame, ["<5", ">5"]).coef_table()
    for target in ("<5", ">5"):
        assert_allclose(table.loc[target, "se"], sm.OLS(frame[target], sm.add_constant(frame["x"])).fit().bse)
