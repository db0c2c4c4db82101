"""sr.convert and predict_to."""

from itertools import pairwise

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xarray as xr
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st

import streamreg as sr
from streamreg.output import parquet, tables
from streamreg.output import zarr as zarr_output
from tests.support import assert_close, frame_fit, make_frame, write_parts

FORMATS = pytest.mark.parametrize("name", ["out.parquet", "out.zarr"])


def read_back(path):
    """By other libraries."""
    if path.suffix == ".zarr":
        return xr.open_zarr(path, consolidated=False, chunks=None).to_dataframe().reset_index(drop=True)
    return pd.read_parquet(path)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def small_pieces(monkeypatch):
    monkeypatch.setattr(parquet, "_GROUP_ROWS", 16)
    monkeypatch.setattr(parquet, "_GROUPS_A_FILE", 2)
    monkeypatch.setattr(zarr_output, "_MOST_ROWS", 23)


def mixed_frame(rows=120):
    rng = np.random.default_rng(1)
    frame = make_frame(rows)
    return frame.assign(
        zone=rng.choice(["north", "", "süd", None], rows),
        grade=pd.Categorical(rng.choice(["1", "2", "10"], rows)),
        count=pd.array(np.where(np.arange(rows) == 77, None, rng.integers(0, 9, rows)), "Int64"),
        flag=rng.random(rows) < 0.5,
        when=pd.Timestamp("2026-01-01") + pd.to_timedelta(rng.integers(0, 10**12, rows), "us"),
        single=rng.normal(size=rows).astype("f4"),
    ).set_index(pd.Index(rng.permutation(rows), name=None))


@FORMATS
def test_a_converted_table_gives_the_same_fit(tmp_path, name, small_pieces):
    mixed_frame().to_parquet(tmp_path / "in.parquet")
    assert sr.convert(tmp_path / "in.parquet", tmp_path / name) == 120
    sr.convert(tmp_path / name, tmp_path / "again.parquet")
    expected = sr.LinearRegression(missing="drop").fit(tmp_path / "in.parquet", "y")
    for path in (name, "again.parquet"):
        model = sr.LinearRegression(missing="drop").fit(tmp_path / path, "y")
        assert (model.terms_, model.n_samples_seen_) == (expected.terms_, expected.n_samples_seen_)
        assert_close(model, expected)


@FORMATS
def test_other_libraries_read_the_values(tmp_path, name, small_pieces):
    frame = mixed_frame().reset_index(drop=True)
    sr.convert(frame, tmp_path / name)
    found = read_back(tmp_path / name)
    for column in frame:
        pairs = zip(found[column], frame[column], strict=True)
        assert all(pd.isna(a) if pd.isna(b) else a == b for a, b in pairs), column


@settings(max_examples=8)
@given(sizes=st.lists(st.integers(0, 60), min_size=1, max_size=5).filter(any), zarr_output=st.booleans())
def test_rows_keep_their_order_however_they_are_cut(tmp_path_factory, small_pieces, sizes, zarr_output):
    edges = np.cumsum([0, *sizes])
    batches = (pd.DataFrame({"id": np.arange(a, b)}) for a, b in pairwise(edges))
    path = tmp_path_factory.mktemp("cut") / ("out.zarr" if zarr_output else "out")
    sr.convert(batches, path)
    assert read_back(path)["id"].tolist() == list(range(edges[-1]))


@settings(max_examples=12)
@given(sizes=st.lists(st.integers(1, 70), min_size=1, max_size=8), late_null=st.booleans())
def test_files_of_any_length_fill_whole_chunks(tmp_path_factory, small_pieces, monkeypatch, sizes, late_null):
    monkeypatch.setattr("streamreg.engine.tasks._LEAST_BYTES", 1)
    folder, edges = tmp_path_factory.mktemp("cut"), np.cumsum([0, *sizes])
    ids = [*range(edges[-1] - 1), None if late_null else -1]
    (folder / "in").mkdir()
    for i, (a, b) in enumerate(pairwise(edges)):
        pq.write_table(pa.table({"id": pa.array(ids[a:b], pa.int64())}), folder / f"in/{i}.parquet")
    sr.convert(folder / "in", folder / "out.zarr")
    found = read_back(folder / "out.zarr")["id"]
    np.testing.assert_array_equal(found, np.array(ids, float))
    assert found.dtype == (float if late_null else np.int64)


@FORMATS
def test_arrays_and_chunks_of_zeros(tmp_path, name, small_pieces):
    X = np.random.default_rng(0).normal(size=(100, 3))
    X[:50] = 0
    sr.convert(X, tmp_path / name, y=X @ [1, 2, 3])
    assert_close(sr.LinearRegression().fit(tmp_path / name, "y"), [0, 1, 2, 3])


@FORMATS
def test_drifting_types_become_one(tmp_path, name):
    (tmp_path / "in" / "day=1").mkdir(parents=True)
    (tmp_path / "in" / "day=2").mkdir()
    pq.write_table(pa.table({"x": [1, 2], "z": pa.nulls(2)}), tmp_path / "in/day=1/p.parquet")
    pq.write_table(pa.table({"z": [7, 8], "x": pa.array([0.5, 1.5], "float32")}), tmp_path / "in/day=2/p.parquet")
    sr.convert(tmp_path / "in", tmp_path / name)
    expected = [[1, np.nan, 1], [2, np.nan, 1], [0.5, 7, 2], [1.5, 8, 2]]
    np.testing.assert_array_equal(read_back(tmp_path / name)[["x", "z", "day"]], expected)


def test_an_id_is_never_rounded_to_join_it_with_floats(tmp_path):
    batches = iter([pd.DataFrame({"id": [2**60 + 1]}), pd.DataFrame({"id": [0.5]})])
    with pytest.raises(sr.DataError, match="'id'.*would change"):
        sr.convert(batches, tmp_path / "out")
    assert not list(tmp_path.iterdir())


@FORMATS
def test_predictions_have_a_row_for_each_row(tmp_path, name, small_pieces):
    frame = make_frame().assign(id=2**60 + np.arange(200), note=["x", None] * 100)
    frame.loc[5, "a"] = np.nan
    write_parts(frame, tmp_path / "in", 7)
    model = sr.LinearRegression(features=["a", "b", "c"], missing="drop").fit(frame, "y")
    assert model.predict_to(tmp_path / "in", tmp_path / name, keys=["id", "note", "a"]) == 200
    found = read_back(tmp_path / name)
    assert set(found) == {"id", "note", "a", "prediction"}
    assert found["id"].tolist() == frame["id"].tolist()
    np.testing.assert_allclose(found["prediction"], frame[["a", "b", "c"]] @ model.coef_ + model.intercept_)


def test_null_keys_several_targets_and_filters(tmp_path):
    frame = make_frame().assign(note=["x", None] * 100)
    write_parts(frame, tmp_path / "in")
    model = sr.LinearRegression(features=["a", "b"]).fit(frame, ["y", "c"])
    model.predict_to(sr.read_parquet(tmp_path / "in", filters=[("a", ">", 3)]), tmp_path / "out", keys="note")
    found = pd.read_parquet(tmp_path / "out")
    assert list(found) == ["note", "prediction_y", "prediction_c"]
    np.testing.assert_allclose(found.iloc[:, 1:], model.predict(frame[frame.a > 3]))


@FORMATS
def test_on_a_cluster(tmp_path, name, client, monkeypatch):
    monkeypatch.setattr(tables, "_LEAST_FILE_BYTES", 1)
    frame = make_frame(600).assign(id=np.arange(600))
    write_parts(frame, tmp_path / "in", 40)
    model = sr.LinearRegression(features=["a", "b", "c"]).fit(frame, "y")
    lazy = dd.from_pandas(frame, 5)
    for source, rows in ((tmp_path / "in", frame), (lazy[lazy.a > 3], frame[frame.a > 3])):
        model.predict_to(source, tmp_path / name, keys=["id"], overwrite=True)
        found = read_back(tmp_path / name)
        assert found["id"].tolist() == rows["id"].tolist()
        np.testing.assert_allclose(found["prediction"], model.predict(rows))


@FORMATS
def test_overwriting_is_asked_for_and_whole(tmp_path, name, small_pieces):
    sr.convert(make_frame(), tmp_path / name)
    before = contents(tmp_path)

    def failing():
        yield make_frame()
        raise KeyboardInterrupt

    with pytest.raises(FileExistsError, match="overwrite=True"):
        sr.convert(make_frame(), tmp_path / name)
    with pytest.raises(KeyboardInterrupt):
        sr.convert(failing(), tmp_path / name, overwrite=True)
    assert contents(tmp_path) == before
    sr.convert(make_frame(20, seed=3), tmp_path / name, overwrite=True)
    assert_close(sr.LinearRegression().fit(tmp_path / name, "y"), frame_fit(make_frame(20, seed=3)))
    assert [path.name for path in tmp_path.iterdir()] == [name]


def test_the_input_and_other_files_are_safe(tmp_path):
    paths = write_parts(make_frame(), tmp_path / "data" / "in")
    (tmp_path / "link").symlink_to(tmp_path / "data" / "in")
    (tmp_path / "home").mkdir()
    (tmp_path / "home" / "thesis.tex").write_text("years of work")
    before = contents(tmp_path)
    for source, destination, message in (
        ("data/in", "data/in", "destroy the input"),
        ("data/in", "data", "destroy the input"),
        ("data/in", "link", "destroy the input"),
        ("data/in/*.parquet", paths[0], "destroy the input"),
        ("link", "data/in/out.parquet", "inside the input"),
        ("data/in", "home", "thesis.tex"),
        ("data/in", "out.csv", "only parquet and zarr"),
    ):
        with pytest.raises((sr.DataError, FileExistsError), match=message):
            sr.convert(tmp_path / source, tmp_path / destination, overwrite=True)
    with pytest.raises(sr.DataError, match="destroy the input"):
        sr.convert(dd.read_parquet(tmp_path / "data/in")[["a"]], tmp_path / "data/in", overwrite=True)
    assert contents(tmp_path) == before


def test_bad_columns_are_named(tmp_path):
    frame = make_frame().assign(prediction=1.0)
    model = sr.LinearRegression(features=["a"]).fit(frame, "y")
    for keys, message in ((["nope"], "'nope' is absent"), (["prediction"], "name of a column of predictions")):
        with pytest.raises(sr.DataError, match=message):
            model.predict_to(frame, tmp_path / "out", keys=keys)
    with pytest.raises(sr.DataError, match="'km/h'"):
        sr.convert(frame.rename(columns={"a": "km/h"}), tmp_path / "out.zarr")
    assert not list(tmp_path.iterdir())


def test_row_groups_and_chunks_are_large_whatever_came_in(tmp_path):
    write_parts(make_frame(3000), tmp_path / "in", 100)
    sr.convert(tmp_path / "in", tmp_path / "out")
    sr.convert(tmp_path / "in", tmp_path / "out.zarr", columns=["y", "a"])
    assert [pq.read_metadata(path).num_row_groups for path in (tmp_path / "out").iterdir()] == [1]
    assert {name: array.chunks for name, array in zarr.open(tmp_path / "out.zarr").arrays()} == {
        "y": (3000,),
        "a": (3000,),
    }
