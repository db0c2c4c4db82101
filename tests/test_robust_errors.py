"""Robust and clustered standard errors, which read the data again."""

import json

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import statsmodels.formula.api as smf
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import streamreg as sr
from streamreg.design.keys import keys_of
from streamreg.passes import cluster_scores, sandwiches
from tests.support import record_reads, write_parts
from tests.test_inference import FLIGHT_TERMS, assert_same_table, panel

KINDS = [("HC0", None), ("HC1", None), ("HC2", None), ("HC3", None), ("cluster", "firm"), ("cluster", ["firm", "year"])]


def theirs(formula, frame, cov_type, cluster=None, weights=1.0):
    groups = {}
    if cluster:
        codes = frame[[cluster] if isinstance(cluster, str) else cluster].apply(lambda c: pd.factorize(c)[0])
        groups = {"groups": codes.to_numpy().squeeze()}
    # Scaled by hand, as statsmodels' WLS leaves the weights out of the leverages.
    model = smf.ols(formula, frame)
    root = np.sqrt(np.broadcast_to(weights, len(frame)))
    exog = pd.DataFrame(model.exog * root[:, None], columns=model.exog_names)
    return type(model)(model.endog * root, exog).fit(cov_type=cov_type, cov_kwds=groups, use_t=True)


@pytest.mark.parametrize(("files", "shuffled"), [(1, False), (7, False), (23, True)])
def test_petersen(reference, tmp_path, files, shuffled):
    published = json.loads((reference / "panel" / "petersen.json").read_text())
    frame = pd.read_csv(reference / "panel" / "petersen.csv")
    write_parts(frame.sample(frac=1, random_state=0) if shuffled else frame, tmp_path, files, row_group_size=97)
    model = sr.LinearRegression(features=["x"]).fit(tmp_path, "y")
    assert f"{model.fit_statistics()['r2']:.4f}" == published["r2"]
    calls = {
        "ols": ["nonrobust"],
        "white": ["HC1"],
        "cluster_firm": ["cluster", "firmid"],
        "cluster_year": ["cluster", "year"],
        "cluster_firm_year": ["cluster", ["firmid", "year"]],
    }
    for name in published["se"]:
        table = model.coef_table(*calls[name])
        assert [f"{value:.4f}" for value in table["coef"]] == published["coef"]
        assert [f"{value:.4f}" for value in table["se"]] == published["se"][name]
        assert [f"{value:.2f}" for value in table["t"]] == published["t"][name]


@pytest.mark.parametrize(("cov_type", "cluster"), [("HC1", None), ("HC3", None), ("cluster", ["tailnum", "dest"])])
def test_flights_agree_with_statsmodels(flights, tmp_path, cov_type, cluster):
    frame = flights[[*FLIGHT_TERMS, "arr_delay", "tailnum", "dest"]]
    frame = frame[::10] if cov_type == "HC3" else frame  # statsmodels' leverages are slow
    write_parts(frame, tmp_path, 5)
    model = sr.LinearRegression(features=FLIGHT_TERMS, missing="drop").fit(tmp_path, "arr_delay")
    result = theirs(f"arr_delay ~ {' + '.join(FLIGHT_TERMS)}", frame.dropna(), cov_type, cluster)
    assert_same_table(model.coef_table(cov_type, cluster), result)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("features", [["a", "b"], ["a", "g", "h"]])
@pytest.mark.parametrize(("cov_type", "cluster"), KINDS)
def test_agreement_with_statsmodels(cov_type, cluster, features, weighted):
    frame = panel()
    model = sr.LinearRegression(features=features).fit(frame, "y", "s" if weighted else None)
    result = theirs(f"y ~ {' + '.join(features)}", frame, cov_type, cluster, frame["s"] if weighted else 1.0)
    assert_same_table(model.coef_table(cov_type, cluster, frame), result)
    covariance = model.covariance(cov_type, cluster, frame)
    assert_allclose(covariance, result.cov_params().loc[covariance.index, covariance.columns], rtol=1e-7)
    text = "a = 2, g[T.q] = g[T.s]" if "g" in features else "a = 2"
    test = result.f_test(text)
    assert_allclose(model.wald_test(text, cov_type, cluster, frame)[:2], [test.fvalue, test.pvalue], rtol=1e-8)
    if not isinstance(cluster, list):  # a two-way covariance need not be positive definite
        slopes = result.f_test(np.eye(len(covariance))[1:])
        assert model.summary(cov_type, cluster, frame).statistics.loc["f", "y"] == pytest.approx(slopes.fvalue)


@pytest.mark.parametrize(("cov_type", "cluster"), KINDS)
def test_frequency_weights_equal_repeated_rows(cov_type, cluster):
    frame = panel().assign(s=lambda f: (f["s"] - 1) * (f["firm"] != 3))
    model = sr.LinearRegression(features=["a", "g"]).fit(frame, "y", "s")
    result = theirs("y ~ a + g", frame.loc[frame.index.repeat(frame["s"])], cov_type, cluster)
    assert_same_table(model.coef_table(cov_type, cluster, frame, weights="frequency"), result)


@settings(max_examples=10)
@given(st.integers(1, 9), st.sampled_from(KINDS), st.integers(0, 1000))
def test_any_partitioning_gives_the_same_errors(partitions, kind, seed):
    frame = panel()
    cut = dd.from_pandas(frame.sample(frac=1, random_state=seed).reset_index(drop=True), npartitions=partitions)
    model = sr.LinearRegression(features=["a", "g"]).fit(frame, "y")
    assert_allclose(model.coef_table(*kind, cut), model.coef_table(*kind, frame), rtol=1e-9)


@pytest.mark.parametrize("kind", KINDS[3:])
def test_several_targets_on_a_cluster(client, tmp_path, kind):
    frame = panel()
    write_parts(frame, tmp_path)
    table = sr.LinearRegression(features=["a", "g"]).fit(tmp_path, ["y", "b"]).coef_table(*kind)
    for target in ("y", "b"):
        assert_same_table(table.loc[target], theirs(f"{target} ~ a + g", frame, *kind))


@pytest.mark.parametrize(("features", "compile_above"), [(["a", "b"], 0), (["a", "g"], np.inf)])
def test_scores_that_outgrow_memory_go_to_disk(tmp_path, monkeypatch, features, compile_above):
    monkeypatch.setattr(sandwiches, "_WORTH_COMPILING", compile_above)
    frame = panel(3000).assign(firm=lambda f: np.arange(len(f)) * 7 % 1100)
    write_parts(frame, tmp_path, 4)
    model = sr.LinearRegression(features=features).fit(tmp_path, "y")
    spills, spill = [], cluster_scores.SpillingScores._spill
    monkeypatch.setattr(cluster_scores.SpillingScores, "_spill", lambda self: spills.append(spill(self)))
    monkeypatch.setattr(cluster_scores, "_LEAST_WAITING", 10)
    monkeypatch.setattr(cluster_scores, "_BUCKETS", 5)
    monkeypatch.setattr(sandwiches, "SCORE_BYTES", 30_000)
    monkeypatch.setattr(sandwiches, "PARTITION_BYTES", 1)
    reads = record_reads(monkeypatch)
    table = model.coef_table("cluster", ["firm", "year"])
    assert_same_table(table, theirs(f"y ~ {' + '.join(features)}", frame, "cluster", ["firm", "year"]))
    assert len(spills) > 4
    assert sum(rows for _, rows in reads) == len(frame)


def test_arrays_with_clusters_beside_them():
    frame = panel()
    X, y, s = frame[["a", "b"]].to_numpy(), frame["y"].to_numpy(), frame["s"].to_numpy()
    model = sr.LinearRegression().fit(X, y, s)
    one, two = (theirs("y ~ a + b", frame, "cluster", c, s).bse for c in ("g", ["g", "firm"]))
    for data in ((X, y, s), (da.from_array(X, (70, 2)), y, s)):
        for cluster, expected in [
            (frame["g"], one),
            (frame["g"].tolist(), one),
            (frame[["g", "firm"]], two),
            ([frame["g"].to_numpy(), da.from_array(frame["firm"].to_numpy(), 50)], two),
        ]:
            assert_allclose(model.coef_table("cluster", cluster, data)["se"], expected)


def test_labels_match_however_they_are_stored():
    numbers = [pa.array([-1, 2**40]), pa.array([-1.0, 2.0**40]), pa.array([-1, 2**40]).dictionary_encode()]
    text = [pa.array(["a", "b"]), np.array(["a", "b"]), pa.array(["a", "b"], pa.large_string()).dictionary_encode()]
    for first, *others in (numbers, text):
        assert all((keys_of(first)[0] == keys_of(other)[0]).all() for other in others)
    assert len(set(keys_of(pa.array([2**62, 2**62 + 1]))[0])) == 2
    assert keys_of(pa.array([0.5, None, np.nan]))[1].tolist() == [False, True, True]


def test_a_loaded_model_reads_what_it_counted_and_no_more(tmp_path):
    frame = panel()
    for year, rows in frame.groupby("year"):
        write_parts(rows.drop(columns="year"), tmp_path / "data" / f"year={year}", 2)
    source = sr.read_parquet(tmp_path / "data", filters=[("a", ">", 2)])
    sr.LinearRegression(features=["a", "b"]).fit(source, "y").save(tmp_path / "model")
    (tmp_path / "data" / "year=2011" / "unfinished.parquet").write_bytes(b"PAR1")
    result = theirs("y ~ a + b", frame[frame["a"] > 2], "cluster", "year")
    assert_same_table(sr.load(tmp_path / "model").coef_table("cluster", "year"), result)


def test_rows_appended_to_zarr_are_left_out(tmp_path):
    frame, group = panel(), zarr.create_group(tmp_path / "data.zarr")
    for name in ("a", "firm", "y"):
        group.create_array(name, data=frame[name].to_numpy()[:250], chunks=(100,))
    model = sr.LinearRegression(features=["a"]).fit(tmp_path / "data.zarr", "y")
    for name in ("a", "firm", "y"):
        group[name].append(frame[name].to_numpy()[250:])
    assert_same_table(model.coef_table("cluster", "firm"), theirs("y ~ a", frame[:250], "cluster", "firm"))
    assert_same_table(model.partial_fit().coef_table("cluster", "firm"), theirs("y ~ a", frame, "cluster", "firm"))


def test_files_and_rows_from_memory_together(tmp_path):
    frame = panel()
    write_parts(frame[:200], tmp_path)
    model = sr.LinearRegression(features=["a"]).fit(tmp_path, "y").partial_fit(frame[200:])
    assert_same_table(model.coef_table("cluster", "firm", frame[200:]), theirs("y ~ a", frame, "cluster", "firm"))
    with pytest.raises(sr.DataError, match="data=frame"):
        model.coef_table("HC1")


def test_a_model_of_some_columns_of_the_sums(tmp_path):
    frame = panel()
    frame.loc[::9, "c"] = np.nan
    write_parts(frame, tmp_path)
    sums = sr.accumulate(tmp_path, "y", features=["c", "h", "a", "g"], missing="drop")
    model = sr.LinearRegression(features=["g", "a"]).fit(sums)
    for kind in KINDS[3:5]:
        assert_same_table(model.coef_table(*kind), theirs("y ~ a + g", frame.dropna(), *kind))


def test_a_forgetting_fit_has_the_robust_errors_of_its_weights():
    frame = panel()
    model = sr.LinearRegression(features=["a"], half_life=4, time_column="year").fit(frame, "y")
    assert_same_table(
        model.coef_table("HC1", data=frame), theirs("y ~ a", frame, "HC1", weights=2 ** (frame["year"] / 4 - 500))
    )


def test_a_large_mean_costs_no_digits():
    frame = panel().assign(b=lambda f: np.rint(1000 * f["b"]))
    shifted = frame.assign(b=frame["b"] + 1.7e9)
    model = sr.LinearRegression(features=["a", "b"]).fit(shifted, "y")
    for kind in KINDS:
        assert_allclose(
            model.coef_table(*kind, shifted)["se"][1:], theirs("y ~ a + b", frame, *kind).bse[1:], rtol=1e-8
        )


@pytest.mark.filterwarnings("ignore::streamreg.errors.RankWarning")
@pytest.mark.parametrize(("cov_type", "cluster"), KINDS)
def test_dependent_columns_leave_the_others_their_errors(cov_type, cluster):
    frame = panel().assign(b=lambda f: 2 * f["a"])
    se = sr.LinearRegression(features=["a", "b", "c"]).fit(frame, "y").coef_table(cov_type, cluster, frame)["se"]
    assert_allclose(
        se, [*theirs("y ~ a + c", frame, cov_type, cluster).bse.to_numpy()[[0, 1, 1, 2]] * [1, np.nan, np.nan, 1]]
    )


@pytest.mark.parametrize("kind", [("HC1", None), ("cluster", "firm")])
@pytest.mark.parametrize("change", ["rewritten", "deleted"])
def test_changed_files_are_an_error(tmp_path, change, kind):
    frame = panel()
    paths = write_parts(frame, tmp_path)
    model = sr.LinearRegression(features=["a"]).fit(tmp_path, "y")
    paths[1].unlink()
    if change == "rewritten":
        frame[100:200].assign(y=0.0).to_parquet(paths[1])
    with pytest.raises(sr.DataError, match="part-001.parquet.*refresh"):
        model.coef_table(*kind)
    assert model.refresh().coef_table(*kind)["se"].notna().all()


@pytest.mark.parametrize("kind", [("HC1", None), ("cluster", "firm")])
@pytest.mark.parametrize(
    "change",
    [
        lambda f: f[:-1],
        lambda f: f[:0],
        lambda f: f.assign(y=f["y"] + 1e-4 * (f.index == 7)),
        lambda f: f.assign(a=f["a"] + 1e-4 * (f.index == 7)),
        lambda f: f.assign(y=f["y"].to_numpy()[::-1]),
        lambda f: f.assign(g=f["g"].mask(f.index == f["g"].eq("p").idxmax(), "q")),
        lambda f: f.assign(s=1),
    ],
)
def test_changed_rows_in_memory_are_an_error(change, kind):
    frame = panel()
    model = sr.LinearRegression(features=["a", "g"]).fit(frame, "y", "s")
    with pytest.raises(sr.DataError, match="not what the model was fitted on"):
        model.coef_table(*kind, change(frame))


def test_unusable_clusters():
    frame = panel().assign(one=1, gaps=lambda f: f["g"].mask(f.index == 5))
    model = sr.LinearRegression(features=["a"]).fit(frame, "y")
    for cluster, message in [("one", "at least two"), ("gaps", "'gaps' has missing"), ("nope", "'nope'.*absent")]:
        with pytest.raises(sr.DataError, match=message):
            model.coef_table("cluster", cluster, frame)
    with pytest.raises(sr.DataError, match="inconsistent numbers"):
        model.coef_table("cluster", np.arange(10), frame)
