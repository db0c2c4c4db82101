import numpy as np
import pandas as pd
import patsy
import pytest

import streamreg as sr
from streamreg.moments import levels
from tests.formula_support import assert_same_terms, mixed_frame, named, oracle, peak_bytes, write_cut
from tests.support import assert_close, exact_fit, record_reads, write_parts

FRAME = mixed_frame()


def fit(formula, data=FRAME, weights=None, **options):
    return sr.LinearRegression(formula=formula, **options).fit(data, None, weights)


def exact(terms, frame, weights):
    X = patsy.dmatrix(terms, frame, return_type="dataframe")
    return pd.Series(exact_fit(X.to_numpy()[:, 1:], frame.y, weights and frame[weights]), X.columns)


@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize("terms", ["g*h*x", "g:h", "g:h + x:g - 1", "C(k) + g + h + z", "x:g + z:h + g:h:flag"])
def test_levels_that_first_appear_in_a_later_file(tmp_path, monkeypatch, terms, weights):
    monkeypatch.setattr(levels, "_PENDING_SUMS", 0)
    folder = write_cut(FRAME.sort_values(["g", "h"], ascending=False), tmp_path, 0, files=9)
    assert_same_terms(fit(f"y ~ {terms}", folder, weights), oracle(f"y ~ {terms}", FRAME, weights).params)


def test_many_blocks_of_few_and_of_many_levels(monkeypatch):
    monkeypatch.setattr(levels, "_PENDING_SUMS", 0)
    frame = mixed_frame(3000).sort_values("k")
    batches = np.split(np.arange(3000), [*range(20, 400, 20), *range(400, 3000, 200)])
    model = fit("y ~ g*x + h + C(k)", (frame.iloc[rows] for rows in batches), "w")
    assert_same_terms(model, oracle("y ~ g*x + h + C(k)", frame, "w").params)


def test_a_level_in_a_later_update_can_become_the_baseline(tmp_path):
    fit("y ~ g*x + h", FRAME[FRAME.g != "a"]).save(tmp_path / "model")
    model = sr.load(tmp_path / "model")
    assert model.terms_[0] == "g[T.c]"
    assert_same_terms(model.partial_fit(FRAME[FRAME.g == "a"]), oracle("y ~ g*x + h", FRAME).params)


def test_declared_levels_without_rows_are_left_out():
    frame = pd.DataFrame({"g": pd.Categorical(list("bcbc"), categories=list("cab")), "y": [2.0, 5, 2, 5]})
    assert named(fit("y ~ g", frame)).to_dict() == {"Intercept": 2, "g[T.c]": 3}


def test_levels_match_by_value_whatever_type_each_file_gives_them(tmp_path):
    FRAME[FRAME.k < 4].to_parquet(tmp_path / "a.parquet")
    FRAME[FRAME.k >= 3].astype({"k": float, "g": "category"}).to_parquet(tmp_path / "b.parquet")
    both = pd.concat([FRAME[FRAME.k < 4], FRAME[FRAME.k >= 3]])
    assert_same_terms(fit("y ~ C(k) + g", tmp_path), oracle("y ~ C(k) + g", both).params)


@pytest.mark.parametrize(
    ("term", "reason"),
    [("C(g, Treatment('d'))", "baseline 'd'.*no rows"), ("C(g, levels=['b', 'a'])", "level 'c' too")],
)
def test_levels_that_the_formula_gets_wrong(term, reason):
    with pytest.raises(sr.DataError, match=reason):
        fit(f"y ~ {term}")


def test_an_unseen_level_is_never_the_baseline():
    model = fit("y ~ x:g", FRAME[FRAME.g != "c"])
    with pytest.raises(sr.DataError, match="'g' has the level 'c'"):
        model.predict(FRAME)
    assert (np.isnan(model.predict(FRAME, unseen="nan")) == (FRAME.g == "c")).all()


@pytest.mark.parametrize("weights", [None, "w", "tenth"])
@pytest.mark.parametrize(
    "terms",
    [
        "C(k) + C(k // 2) + x",  # nested
        "C(k // 2)/C(k)",
        "C(k) + np.log(k + 0.3) + x",  # constant within levels
        "C(k) + g + I(np.sqrt(k) + (g == 'a')/3)",
        "C(k) + x + I(3*x + np.log(k))",
        "g + x + I(3.3*x)",
        "C(k)*np.log(k + 0.3)",
        "C(k)*x + C(k // 2):x",
        "I(k > 2)*I(k > 4)",  # an empty cell
    ],
)
def test_redundant_terms_give_the_rank_and_the_fit_of_the_svd(terms, weights):
    frame = mixed_frame(20_000).assign(tenth=0.1)
    with pytest.warns(sr.RankWarning):
        model = fit(f"y ~ {terms}", frame, weights)
    X = patsy.dmatrix(terms, frame, return_type="dataframe")[model.terms_].to_numpy()
    shares = frame[weights].to_numpy() if weights else np.ones(len(frame))
    centred = (X - np.average(X, axis=0, weights=shares)) * np.sqrt(shares)[:, None]
    coef, _, rank, _ = np.linalg.lstsq(centred, frame.y * np.sqrt(shares), rcond=1e-10)
    assert model.rank_ == rank
    assert_close(model.coef_, coef, 1e-9)


@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize("terms", ["t*g", "t:g", "g/t", "t + I(t**2) + g", "year + I(year**2) + I(year**3) + g"])
def test_times_and_other_columns_far_from_zero(terms, weights):
    frame = mixed_frame(12_000)
    frame = frame.assign(t=1.7e9 + np.round(frame.z * 20_000), year=2000.0 + frame.k)
    model = fit(f"y ~ {terms}", frame.assign(t=pd.to_datetime(frame.t, unit="s")), weights)
    expected = exact(terms, frame, weights)
    np.testing.assert_allclose(named(model)[expected.index], expected, rtol=1e-8)


def test_fifty_thousand_levels_cost_counts_and_sums():
    rng = np.random.default_rng(0)
    shop = rng.integers(50_000, size=300_000)
    frame = pd.DataFrame({"shop": shop, "x": rng.normal(size=len(shop)) + shop % 7})
    frame["y"] = 2 * frame.x + shop % 11 + rng.normal(size=len(shop))
    model, peak = peak_bytes(lambda: fit("y ~ x + C(shop)", frame))
    means = frame.groupby("shop").transform("mean")
    slope = np.polyfit(frame.x - means.x, frame.y - means.y, 1)[0]
    assert model.coef_[0] == pytest.approx(slope, rel=1e-11)
    assert_close(model.predict(frame), means.y + slope * (frame.x - means.x))
    assert peak < 150e6  # dense dummies would be 120 GB, and their sums 20 GB


def test_an_id_is_refused_by_name_long_before_the_end(tmp_path, monkeypatch):
    rows = 1_200_000
    write_parts(pd.DataFrame({"order": pd.RangeIndex(rows).astype(str) + "x", "y": 1.0}), tmp_path, 4)
    reads = record_reads(monkeypatch)
    with pytest.raises(sr.DataError, match="'order'.*looks like an id"):
        sr.LinearRegression().fit(tmp_path, "y")
    assert sum(count for _, count in reads) <= rows / 2


def test_an_id_in_a_small_table_is_refused_too():
    with pytest.raises(sr.DataError, match="'order'.*looks like an id"):
        fit("y ~ x + order", FRAME.assign(order=[f"A{i}" for i in range(len(FRAME))]))


def test_text_that_is_mostly_numbers_needs_c():
    frame = FRAME.assign(size=FRAME.k.astype(str).replace("6", "n/a"))
    with pytest.raises(sr.DataError, match=r"'size'.*mostly numbers.*'n/a'.*C\(size\)"):
        fit("y ~ size", frame)
    assert_close(fit("y ~ C(size)", frame), fit("y ~ C(k)"))
