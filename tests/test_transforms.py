"""center, scale, poly and bs: terms that depend on the whole of a column."""

from fractions import Fraction

import formulaic
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import streamreg as sr
from streamreg.moments import ranks
from streamreg.moments.powers import PowerSums
from tests.formula_support import assert_same_terms, mixed_frame, oracle, write_cut
from tests.support import assert_close, exact_fit, make_frame, record_reads

FRAME = mixed_frame()


def fit(formula, data=FRAME, **options):
    return sr.LinearRegression(formula=formula, **options).fit(data)


def learned(model):
    return [getattr(variable, "learned", None) for variable in model.moments_.design.variables.values()]


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ center(x)*g + scale(z) + I(center(x)**2)",
        "scale(y) ~ standardize(np.log(z), ddof=1) + standardize(x, center=False)",
        "y ~ bs(x, df=6) + bs(k, df=4, degree=2)",
        "y ~ bs(x, 4):h",
        "y ~ bs(z, knots=[3, 2], degree=1, lower_bound=0, upper_bound=9)",
        "y ~ bs(z, df=5, include_intercept=True) - 1",
        "y ~ bs(z, df=3, degree=0)",
    ],
)
def test_they_are_statsmodels_on_sorted_files(tmp_path, formula):
    model, expected = fit(formula, write_cut(FRAME.sort_values("x"), tmp_path, 0)), oracle(formula, FRAME)
    assert_same_terms(model, expected.params)
    assert_close(model.predict(FRAME.head(3)), expected.fittedvalues[:3])


@pytest.mark.parametrize(
    "terms", ["poly(x, 3)*h", "poly(np.exp(x), degree=8)", "poly(z + 1000000, 4)", "poly(z, 2, raw=True)"]
)
def test_poly_is_formulaics(tmp_path, terms):
    X = pd.DataFrame(formulaic.model_matrix(terms, FRAME))
    expected = pd.Series(np.linalg.lstsq(X, FRAME.y)[0], X.columns)
    assert_same_terms(fit(f"y ~ {terms}", write_cut(FRAME.sort_values("x"), tmp_path, 0)), expected, 1e-7)


def test_one_inside_another():
    frame = FRAME.assign(square=((FRAME.x - FRAME.x.mean()) / FRAME.x.std(ddof=0)) ** 2)
    assert_close(fit("y ~ bs(scale(x)**2, df=4)"), fit("y ~ bs(square, df=4)", frame))


def test_what_they_learn_is_the_same_to_the_last_bit_however_rows_are_cut(tmp_path):
    formula = "y ~ scale(x) + poly(z, 4) + bs(w, df=7) + center(np.exp(5*x))"
    expected = learned(fit(formula))
    for seed in range(3):
        assert (
            learned(fit(formula, write_cut(FRAME.sample(frac=1, random_state=seed), tmp_path / str(seed), seed)))
            == expected
        )


def test_they_skip_their_own_nulls_but_count_rows_dropped_for_other_columns():
    frame = FRAME.assign(x=FRAME.x.mask(FRAME.k == 1), y=FRAME.y.mask(FRAME.x > 1))
    expected = oracle("y ~ c", frame.assign(c=frame.x - frame.x.mean())).params
    assert_close(fit("y ~ center(x)", frame, missing="drop"), expected)


def test_they_share_their_passes(monkeypatch):
    reads = record_reads(monkeypatch)
    fit("y ~ center(x) + scale(z) + bs(w, df=5)")
    assert sum(rows for _, rows in reads) == 2 * len(FRAME)


def test_they_are_frozen_for_updates_and_in_the_model_file(tmp_path):
    first, later = FRAME[:200], FRAME[200:].assign(x=FRAME.x + 5)
    folder = write_cut(first, tmp_path / "data", 0)
    fit("y ~ scale(x)*h", folder).save(tmp_path / "model")
    later.to_parquet(folder / "later.parquet", index=False)
    both = pd.concat([first, later])
    expected = oracle("y ~ s*h", both.assign(s=(both.x - first.x.mean()) / first.x.std(ddof=0))).params
    for update in ("partial_fit", "refresh"):
        model = getattr(sr.load(tmp_path / "model"), update)()
        assert_same_terms(model, expected.rename(lambda name: name.replace("s", "scale(x)")))


def test_sums_that_learned_from_different_rows_do_not_add():
    with pytest.raises(sr.DataError, match="different data"):
        sr.accumulate(FRAME[:200], formula="y ~ center(x)") + sr.accumulate(FRAME[200:], formula="y ~ center(x)")


def test_sums_whose_targets_learned_from_different_rows_do_not_add():
    with pytest.raises(sr.DataError, match="different data"):
        sr.accumulate(FRAME[:200], formula="center(y) ~ x") + sr.accumulate(FRAME[200:], formula="center(y) ~ x")


def test_beyond_a_splines_bounds():
    beyond, edge = pd.DataFrame({"z": [9.0]}), pd.DataFrame({"z": [FRAME.z.max()]})
    with pytest.raises(sr.DataError, match="9 is outside its bounds.*upper_bound"):
        fit("y ~ bs(z, df=4)").predict(beyond)
    assert_close(fit("y ~ bs(z, df=4, extrapolation='clip')").predict(beyond), fit("y ~ bs(z, df=4)").predict(edge))
    cubic = np.polyval(np.polyfit(FRAME.z, FRAME.y, 3), beyond.z)
    assert_close(fit("y ~ bs(z, df=3, extrapolation='extend')").predict(beyond), cubic)


@pytest.mark.filterwarnings("ignore::streamreg.errors.RankWarning")
def test_knots_that_fall_on_the_bounds():
    frame = FRAME.assign(c=FRAME.z.clip(2.5, 3.5))
    expected = oracle("y ~ c + I(c**2) + I(c**3) + I(np.maximum(c - c.median(), 0)**3)", frame).fittedvalues
    assert_close(fit("y ~ bs(c, df=6)", frame).predict(frame), expected, 1e-8)


@pytest.mark.parametrize(
    ("term", "reason"),
    [
        ("scale(x * 0)", "do not vary"),
        ("poly(k, 6)", "too few distinct"),
        ("bs(z, knots=[7])", "within its bounds"),
        ("bs(x * 0, df=4)", "not below"),
        ("center(x * np.nan)", "no rows with a value"),
        ("center(1 / (k - 1))", "size inf"),
    ],
)
def test_columns_that_they_cannot_learn_from(term, reason):
    with pytest.raises(sr.DataError, match=reason):
        fit(f"y ~ {term}")


def test_an_iterator_cannot_be_read_twice():
    with pytest.raises(sr.DataError, match="only once"):
        fit("y ~ center(x)", iter([FRAME]))


@given(st.lists(st.floats(-1e100, 1e100).filter(lambda x: not 0 < abs(x) < 1e-100), min_size=1, max_size=40))
def test_sums_and_squares_are_exact(values):
    sums = PowerSums.of(np.array(values[::2]), 2) + PowerSums.of(np.array(values[1::2]), 2)
    assert list(sums.sums) == [sum(Fraction(value) ** power for value in values) for power in range(3)]


@pytest.mark.parametrize("draw", ["standard_normal", "standard_cauchy", "poisson"])
def test_knots_are_exact_quantiles_when_the_values_do_not_fit_in_the_bins(tmp_path, monkeypatch, draw):
    monkeypatch.setattr(ranks, "MOST_BINS", 64)
    x = getattr(np.random.default_rng(0), draw)(size=3001, **({"lam": 500} if draw == "poisson" else {})) * 1.0
    assert len(ranks.Histogram.of(x).bins) <= 64
    model = fit("y ~ bs(x, df=7, degree=1)", write_cut(pd.DataFrame({"x": x, "y": np.sin(x)}), tmp_path, 0))
    np.testing.assert_allclose(learned(model)[0][0], np.quantile(x, np.linspace(0, 1, 8)), rtol=1e-13)


def test_a_transform_that_serves_only_a_condition():
    frame = make_frame()
    model = sr.LinearRegression(formula="y ~ a + I(center(b) > 0)").fit(frame)
    assert_close(model, exact_fit(np.c_[frame["a"], frame["b"] > frame["b"].mean()], frame["y"]))
