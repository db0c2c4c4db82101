import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st

import streamreg as sr
from tests.formula_support import assert_same_terms, mixed_frame, named, oracle, peak_bytes, write_cut
from tests.support import assert_close, exact_fit

FRAME = mixed_frame()


def fit(formula, data=FRAME, *arguments, **options):
    return sr.LinearRegression(formula=formula, **options).fit(data, *arguments)


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ x + g",
        "y ~ 1",
        "y~-1+x",
        "y ~ x + g + h + 0",
        "y ~ x - 1 + 1",
        "y ~ x*z - x",
        "y ~ (x + z + g)**2",
        "y ~ g/x",
        "y ~ (g + h)/x",
        "y ~ (x + z):g",
        "y ~ z:x:g + x:z",
        "y ~ I(x**2) + I( x*z+1 ) + I(-x/2.50) + I(z ** -1) + I((x+1)*(z-1e-3)**3)",
        "y ~ np.log(z) + np.sqrt(z) + np.exp(-x) + np.abs(x) + np.sin(2*np.pi*z) + np.maximum(x, 0.5)",
        "y ~ np.where(x > 0, np.log(z), -1) + np.clip(z, 2, None) + np.round(x, 1) + np.floor(z)",
        "y ~ flag*x + I(z > 3) + I((x>0)&~(k==2)) + I(x * flag * z)",
        "y ~ I(g == 'a') + I(x * (h != \"u\")) + np.isin(k, [1, 4])",
        "y ~ C(k) + C(flag)",
        "y ~ C(k // 2) + C(np.floor(z)) + C(x > 0)",
        'y ~ C(g, Treatment("b"))*x + C(k, Treatment(reference=3))',
        "y ~ C(g, Treatment(-1)) + C(h, Treatment)",
        "y ~ C(g, levels=['c', 'a', 'b'])",
        'y ~ Q("x") + np.log(Q(\'z\')) + Q("g")',
        "np.log(y) ~ x + g",
        "I(y - x) ~ x",
    ],
)
def test_names_coefficients_and_predictions_are_statsmodels(formula):
    model, expected = fit(formula), oracle(formula, FRAME)
    assert_same_terms(model, expected.params)
    np.testing.assert_allclose(model.predict(FRAME.drop(columns="y")), expected.fittedvalues, atol=1e-9)


TERMS = st.lists(st.sampled_from(["x", "z", "g", "h", "flag"]), min_size=1, max_size=3, unique=True).map(":".join)


@pytest.mark.filterwarnings("ignore::streamreg.errors.RankWarning")
@given(st.lists(TERMS, min_size=1, max_size=4), st.booleans(), st.sampled_from([None, "w"]))
def test_any_mix_of_interactions_is_coded_as_in_statsmodels(terms, intercept, weights):
    formula = f"y ~ {' + '.join(terms)} + {int(intercept)}"
    assert_same_terms(fit(formula, FRAME, None, weights), oracle(formula, FRAME, weights).params)


def test_flights_agree_with_statsmodels_however_they_are_cut(flights, tmp_path):
    formula = "arr_delay ~ dep_delay + np.log(distance) + C(carrier) + origin*hour"
    table = flights[["arr_delay", "dep_delay", "distance", "carrier", "origin", "hour"]]
    expected = oracle(formula, table)
    orders = [table, table.sort_values("carrier", ascending=False), table.sample(frac=1, random_state=0)]
    for seed, rows in enumerate(orders):
        model = fit(formula, write_cut(rows, tmp_path / str(seed), seed, files=3 + 5 * seed), missing="drop")
        assert model.n_samples_seen_ == expected.nobs
        assert_same_terms(model, expected.params)


def test_terms_keep_their_written_order_with_main_effects_first():
    assert fit("y ~ z:h + z + g + x").terms_ == ["z", "g[T.b]", "g[T.c]", "x", "z:h[T.v]"]


def test_unusual_names_and_labels():
    labels = FRAME.g.map({"a": "(0, 5]", "b": "(5, 9]", "c": "it's ~ `c`"})
    frame = pd.DataFrame(
        {"net y": FRAME.y, "size (m": FRAME.z, "class": labels, "Sepal.Length": FRAME.x, "µg": FRAME.w, "0": FRAME.k}
    )
    model = fit(
        '`net y` ~ np.log(`size (m`) + C(Q("class"), Treatment("(5, 9]")) + Sepal.Length + I(Sepal.Length*µg) + `0`',
        frame,
    )
    assert_close(model, fit('y ~ np.log(z) + C(g, Treatment("b")) + x + I(x*w) + k'))
    assert model.terms_[:2] == ["np.log(`size (m`)", 'C(Q("class"), Treatment("(5, 9]"))[T.(0, 5]]']
    assert list(model.feature_names_in_) == ["size (m", "class", "Sepal.Length", "µg", "0"]


def test_a_dot_is_every_column_that_has_no_other_role():
    model = fit('np.log(y) ~ . - Q("k") - h', FRAME, None, "w")
    assert_same_terms(model, oracle("np.log(y) ~ x + z + g + flag", FRAME, "w").params)


def test_several_targets():
    model = fit("y + np.log(z) + I(g == 'a') ~ x + h")
    frame = FRAME.assign(a=1.0 * (FRAME.g == "a"))
    for row, target in enumerate(["y", "np.log(z)", "a"]):
        assert_close(model.coef_[row], oracle(f"{target} ~ x + h", frame).params[model.terms_])
    assert model.score(FRAME) == pytest.approx(
        np.mean([oracle(f"{target} ~ x + h", frame).rsquared for target in ("y", "np.log(z)", "a")])
    )


@pytest.mark.parametrize("formula", ["x*g", "~ x*g"])
@pytest.mark.parametrize("y", ["y", FRAME.y.to_numpy()], ids=["name", "array"])
def test_without_a_left_side_y_is_the_target(formula, y):
    assert_same_terms(fit(formula, FRAME, y), oracle("y ~ x*g", FRAME).params)


@pytest.mark.parametrize("method", ["partial_fit", "score"])
def test_raw_values_never_stand_in_for_a_transformed_target(method):
    with pytest.raises(sr.DataError, match="Leave y out"):
        getattr(fit("np.log(y) ~ x"), method)(FRAME, FRAME.y)


@pytest.mark.parametrize("container", [np.asarray, scipy.sparse.csr_array])
def test_the_columns_of_an_array_are_x0_and_x1(container):
    X = container(FRAME[["x", "z", "k"]].to_numpy())
    model = fit("x0*np.log(x1) + C(x2)", X, FRAME.y)
    assert model.terms_[:3] == ["x0", "np.log(x1)", "C(x2)[T.2.0]"]
    assert_close(model.predict(X), oracle("y ~ x*np.log(z) + C(k)", FRAME).fittedvalues)


def test_a_list_column_is_used_whole_or_by_position():
    frame = FRAME.assign(pair=list(FRAME[["x", "z"]].to_numpy()))
    model = fit("y ~ pair*h + np.log(pair[1])", frame)
    assert model.terms_[-2:] == ["pair[0]:h[T.v]", "pair[1]:h[T.v]"]
    assert_close(model, fit("y ~ (x + z)*h + np.log(z)"))


@pytest.mark.parametrize("term", ["I(x > 0)", "np.where(x > 0, z, 0)", "I(x**0 * z)", "C(np.sign(x))", "I(g == 'a')"])
def test_a_null_input_makes_the_result_missing(term):
    holes = FRAME.index % 9 == 0
    frame = FRAME.assign(x=FRAME.x.mask(holes), g=FRAME.g.mask(holes))
    model = fit(f"y ~ {term}", frame, missing="drop")
    assert_same_terms(model, oracle(f"y ~ {term}", FRAME[~holes]).params)
    assert (np.isnan(model.predict(frame)) == holes).all()
    with pytest.raises(sr.DataError, match="67 missing values"):
        fit(f"y ~ {term}", frame)


def test_values_outside_a_functions_domain():
    assert_same_terms(fit("y ~ np.log(x)", missing="drop"), oracle("y ~ np.log(x)", FRAME).params)
    with pytest.raises(sr.DataError, match=r"np.log\(x\).*NaN"):
        fit("y ~ np.log(x)")
    with pytest.raises(sr.DataError, match=r"np.log\(k - 1\).*infinite"):
        fit("y ~ np.log(k - 1)", missing="drop")


def test_integers_do_not_wrap_around():
    frame = pd.DataFrame({"a": (FRAME.k * 20).astype("int8"), "b": (FRAME.z * 50).astype("uint8"), "y": FRAME.y})
    frame["c"] = FRAME.k.astype("int64") * 4 * 10**9
    a, b, c = (frame[name].to_numpy(float) for name in "abc")
    model = fit("y ~ I(a**2) + I(-b) + I(c*c*c) + a:b", frame)
    np.testing.assert_allclose(named(model), exact_fit(np.column_stack([a**2, -b, c * c * c, a * b]), frame.y), 1e-10)


def test_categories_are_not_computed_from_rounded_integers():
    with pytest.raises(sr.DataError, match="too large"):
        fit("y ~ C(key % 2)", FRAME.assign(key=2**60 + FRAME.k))


def test_times_compare_with_quoted_dates_in_their_own_zone():
    when = pd.Timestamp("2024-03-01", tz="Asia/Tokyo") + pd.to_timedelta(FRAME.z - 3, "D")
    assert_close(fit('y ~ I(when >= "2024-03-01")', FRAME.assign(when=when)), fit("y ~ I(z >= 3)"))


FORMULA = 'np.log(y) ~ scale(x)*C(g, Treatment("b")) + bs(z, df=4) + I(k > 2) - 1'


@pytest.mark.parametrize(
    ("name", "options", "tolerance"),
    [
        ("LinearRegression", {}, 1e-9),
        ("LinearRegression", {"solver": "cg"}, 1e-6),
        ("Ridge", {"alpha": 1e-9}, 1e-6),
        ("RidgeCV", {"alphas": [1e-9, 1e-8]}, 1e-6),
        ("Lasso", {"alpha": 1e-10}, 1e-4),
        ("ElasticNet", {"alpha": 1e-10}, 1e-4),
        ("LassoCV", {"alphas": [1e-10, 1e-9]}, 1e-4),
        ("ElasticNetCV", {"alphas": [1e-10, 1e-9]}, 1e-4),
        ("GDRegressor", {}, 1e-4),
        ("SGDRegressor", {"random_state": 0}, 1e-2),
    ],
)
def test_every_estimator_takes_a_formula_and_saves_it(tmp_path, name, options, tolerance):
    expected = oracle(FORMULA, FRAME)
    getattr(sr, name)(formula=FORMULA, **options).fit(write_cut(FRAME, tmp_path / "data", 0)).save(tmp_path / "model")
    model = sr.load(tmp_path / "model")
    assert model.intercept_ == 0
    assert sorted(model.terms_) == sorted(expected.params.index)
    assert_close(model.predict(FRAME.head(50)), expected.fittedvalues[:50], tolerance)


def test_computed_columns_take_memory_for_a_block_and_not_for_a_row_group(tmp_path):
    x = np.random.default_rng(0).random(400_000)
    pd.DataFrame({"x": x, "y": x**2}).to_parquet(tmp_path / "one.parquet")
    model, peak = peak_bytes(lambda: fit("y ~ bs(x, df=40)", tmp_path))
    assert_close(model.predict(pd.DataFrame({"x": [0.5]})), [0.25])
    assert peak < 40 * x.nbytes / 2


def test_on_a_cluster(client, tmp_path):
    model = fit(FORMULA, write_cut(FRAME, tmp_path, 1))
    assert_same_terms(model, oracle(FORMULA, FRAME).params)
    assert_close(model.predict(tmp_path).compute(), oracle(FORMULA, FRAME).fittedvalues)


def test_an_intercept_alone_predicts_a_row_for_each_row_of_any_file(tmp_path):
    model = fit("y ~ 1")
    folder = write_cut(FRAME[["g"]].mask(FRAME.flag), tmp_path, 0)
    assert_close(model.predict(folder).compute(), np.full(len(FRAME), FRAME.y.mean()))


class TestFromSums:
    @pytest.mark.parametrize("formula", ["y ~ x + g", "y ~ C(g, Treatment('c')) + Q('z') - 1", "x ~ z + h", "y ~ 1"])
    def test_of_plain_columns(self, formula):
        model = sr.Ridge(alpha=3, formula=formula).fit(sr.accumulate(FRAME, "y"))
        direct = sr.Ridge(alpha=3, formula=formula).fit(FRAME)
        assert_same_terms(model, direct)
        assert_close(model.predict(FRAME), direct.predict(FRAME))

    @pytest.mark.parametrize(
        ("options", "formula"),
        [
            ({}, "np.log(y) ~ scale(x)*C(g) + bs(z, df=4) + C(k) + w"),
            ({"formula": "np.log(y) ~ scale( x )*g"}, "np.log(y) ~ scale(x)*g"),
            ({"formula": "bs(z, df=4) + C(k, Treatment(2))"}, "np.log(y) ~ bs(z, df=4) + C(k, Treatment(2))"),
            ({"features": ["w", "g", "scale(x)", "C(k)"]}, "np.log(y) ~ w + g + scale(x) + C(k)"),
            ({"features": ["bs(z, df=4)"]}, "np.log(y) ~ bs(z, df=4)"),
        ],
    )
    def test_of_a_formula(self, tmp_path, options, formula):
        sums = sr.accumulate(FRAME, formula="np.log(y) ~ scale(x)*C(g) + bs(z, df=4) + C(k) + w")
        sr.LinearRegression(**options).fit(sums).save(tmp_path / "model")
        model, expected = sr.load(tmp_path / "model"), oracle(formula, FRAME)
        assert_same_terms(model, expected.params)
        assert_close(model.predict(FRAME.head(9)), expected.fittedvalues[:9])

    @pytest.mark.parametrize("formula", ["y ~ np.log(z)", "y ~ x*g", "y ~ g*h", "y ~ x:z", "y ~ C(k)", "np.log(y) ~ x"])
    def test_that_lack_a_term(self, formula):
        with pytest.raises(sr.DataError, match="lack the term"):
            sr.Ridge(formula=formula).fit(sr.accumulate(FRAME, "y"))
