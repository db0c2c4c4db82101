"""Every container gives the same fit."""

import os
from decimal import Decimal

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xarray as xr
import zarr
from scipy import sparse
from zarr.codecs import BloscCodec, BytesCodec, Crc32cCodec

import streamreg as sr
from streamreg.sources.formats import parquet
from tests.support import assert_close, exact_fit, frame_fit, make_frame, record_reads, write_parts


def zarr_group(frame, path, rows=3, **options):
    group = zarr.open_group(path, mode="w", **options)
    for name in frame:
        group.create_array(name, data=frame[name].to_numpy(), chunks=(rows,), fill_value=-99)
    return group


def zarr_pair(X, y, folder, chunks, **options):
    one = {key: value[:1] if key == "shards" else value for key, value in options.items()}
    return (
        zarr.create_array(folder / "X.zarr", data=X, chunks=chunks, fill_value=-99, **options),
        zarr.create_array(folder / "y.zarr", data=y, chunks=chunks[:1], fill_value=-99, **one),
    )


def containers(frame, folder):
    features = [name for name in frame if name != "y"]
    X, y = frame[features].to_numpy(), frame["y"].to_numpy()
    step = max(1, len(frame) // 7)
    lazy = lambda: dd.from_pandas(frame, npartitions=3)  # noqa: E731
    stored = lambda: dd.read_parquet(write_parts(frame, folder / "p")[0].parent)  # noqa: E731
    return {
        "numpy": lambda: (X, y),
        "numpy by column": lambda: (np.asfortranarray(X), y),
        "lists": lambda: (X.tolist(), y.tolist()),
        "sparse": lambda: (sparse.coo_matrix(X), y),
        "pandas": lambda: (frame, "y"),
        "pandas and series": lambda: (frame[features], frame["y"]),
        "pandas nullable": lambda: (frame.convert_dtypes(), "y"),
        "pandas on arrow": lambda: (frame.convert_dtypes(dtype_backend="pyarrow"), "y"),
        "dict": lambda: (frame.to_dict("list"), "y"),
        "records": lambda: (frame.to_records(index=False), "y"),
        "polars": lambda: (pl.from_pandas(frame), "y"),
        "polars and series": lambda: (pl.from_pandas(frame[features]), pl.Series(y)),
        "polars lazy": lambda: (pl.from_pandas(frame).lazy(), "y"),
        "arrow": lambda: (pa.Table.from_batches(pa.table(frame).to_batches(step)), "y"),
        "arrow lists": lambda: (pa.table({"v": X.tolist(), "y": y}), "y"),
        "iterator of frames": lambda: ((frame[i : i + step] for i in range(0, len(y), step)), "y"),
        "iterator of pairs": lambda: (((X[i : i + step], y[i : i + step]) for i in range(0, len(y), step)), None),
        "parquet file": lambda: (write_parts(frame, folder, 1, row_group_size=step)[0], "y"),
        "parquet folder": lambda: (str(write_parts(frame, folder)[0].parent), "y"),
        "parquet glob": lambda: (f"{write_parts(frame, folder)[0].parent}/part-*.parquet", "y"),
        "parquet list": lambda: (write_parts(frame, folder), "y"),
        "parquet reader": lambda: (sr.read_parquet(write_parts(frame, folder)), "y"),
        "parquet and array": lambda: (write_parts(frame[features], folder), y),
        "parquet lists": lambda: (write_parts(pd.DataFrame({"v": X.tolist(), "y": y}), folder), "y"),
        "zarr 3 group": lambda: (zarr_group(frame, folder / "g", step).store.root, "y"),
        "zarr 2 group": lambda: (zarr_group(frame, folder / "g", step, zarr_format=2), "y"),
        "zarr in memory": lambda: (zarr_group(frame, zarr.storage.MemoryStore(), step), "y"),
        "zarr arrays": lambda: zarr_pair(X, y, folder, (step, 2)),
        "zarr 2 by column": lambda: zarr_pair(X, y, folder, (step, 2), zarr_format=2, order="F"),
        "zarr shards": lambda: zarr_pair(X, y, folder, (step, 1), shards=(3 * step, 2)),
        "zarr raw": lambda: zarr_pair(X, y, folder, (step, 2), compressors=None),
        "zarr other codecs": lambda: zarr_pair(
            X, y, folder, (step, 2), serializer=BytesCodec(endian="big"), compressors=[BloscCodec(), Crc32cCodec()]
        ),
        "zarr 2 gzip": lambda: zarr_pair(X, y, folder, (step, 2), zarr_format=2, compressors={"id": "gzip"}),
        "zarr paths": lambda: tuple(str(array.store.root) for array in zarr_pair(X, y, folder, (step, 5))),
        "zarr and numpy": lambda: (zarr_pair(X, y, folder, (step, 2))[0], y),
        "numpy and zarr": lambda: (X, zarr_pair(X, y, folder, (step, 2))[1]),
        "zarr and dask": lambda: (zarr_pair(X, y, folder, (step, 2))[0], da.from_array(y, 3 * step)),
        "dask and zarr": lambda: (da.from_array(X, 3 * step), zarr_pair(X, y, folder, (step, 2))[1]),
        "dask arrays": lambda: (da.from_array(X, (step, 1)), da.from_array(y, step)),
        "dask arrays persisted": lambda: (da.from_array(X, (step, 2)).persist(), da.from_array(y, step).persist()),
        "dask arrays in xarray": lambda: (xr.DataArray(X).chunk(step), xr.DataArray(y).chunk(step)),
        "dask frame persisted": lambda: (lazy()[features].persist(), lazy()["y"].persist()),
        "dask arrays mismatched": lambda: (da.from_array(X, (step, 2)), da.from_array(y, 2 * step + 1)),
        "dask arrays unknown": lambda: (lazy()[features].values, lazy()["y"].values),
        "dask unknown and numpy": lambda: (lazy()[features].values, y),
        "dask frame": lambda: (lazy(), "y"),
        "dask frame and series": lambda: (lazy()[features], lazy()["y"]),
        "dask frame mismatched": lambda: (lazy()[features], dd.from_pandas(frame["y"], npartitions=2)),
        "dask frame and numpy": lambda: (lazy()[features], y),
        "dask parquet": lambda: (stored(), "y"),
        "dask parquet and series": lambda: ((table := stored())[features], table["y"]),
        "dask parquet values": lambda: ((table := stored())[features].values, table["y"].values),
    }


NAMES = list(containers(make_frame(), None))


@pytest.mark.parametrize("name", NAMES)
def test_corners_of_the_unit_square(tmp_path, name):
    frame = pd.DataFrame({"a": [0, 0, 1, 1], "b": [0, 1, 0, 1], "y": [5, 2, 7, 4]})
    model = sr.LinearRegression().fit(*containers(frame, tmp_path)[name]())
    assert_close(model, [5, 2, -3], 1e-15)
    assert (model.n_samples_seen_, model.rank_, model.n_features_in_) == (4, 2, 2)


@pytest.mark.parametrize("name", [name for name in NAMES if "iterator" not in name and name != "polars lazy"])
def test_fit_predict_and_score_on_a_cluster(client, tmp_path, name):
    frame = make_frame()
    X, y = containers(frame, tmp_path)[name]()
    model = sr.LinearRegression().fit(X, y)
    assert_close(model, frame_fit(frame), 1e-14)
    expected = frame[["a", "b", "c"]] @ model.coef_ + model.intercept_
    predicted, score = model.predict(X), model.score(X, y)
    lazy = name.startswith(("parquet", "zarr", "dask")) and "memory" not in name
    assert dask.is_dask_collection(predicted) == dask.is_dask_collection(score) == lazy
    assert_close(dask.compute(predicted)[0], expected)
    assert float(score) == pytest.approx(1 - np.var(frame["y"] - expected) / np.var(frame["y"]))


@pytest.mark.parametrize(
    "kind",
    [pa.bool_(), pa.int8(), pa.uint8(), pa.int16(), pa.uint32(), pa.int64(), pa.uint64(), pa.float16(), pa.float32()],
    ids=str,
)
def test_every_numeric_type_counts_as_its_value(tmp_path, kind):
    pq.write_table(pa.table({"x": pa.array([0, 1, 1, 0]).cast(kind), "y": [1, 3, 5, 1]}), tmp_path / "t.parquet")
    assert_close(sr.LinearRegression().fit(tmp_path, "y"), [1, 3], 1e-15)


@pytest.mark.parametrize("kind", [pa.decimal32(8, 2), pa.decimal128(12, 2), pa.decimal256(50, 30)], ids=str)
def test_decimals_become_the_nearest_float(kind):
    texts = [f"{cents / 100:.2f}" for cents in range(-500, 500, 7)]
    table = pa.table({"x": pa.array(map(Decimal, texts), kind), "y": [float(text) for text in texts]})
    model = sr.LinearRegression().fit(table, "y")
    assert_close(model, [0, 1], 1e-30)


def test_columns_are_matched_by_name_whatever_their_order_and_type(tmp_path):
    pd.DataFrame({"a": [0, 0], "b": [0, 1], "y": [5, 2]}).to_parquet(tmp_path / "1.parquet")
    pd.DataFrame({"y": [8, 4.5], "b": [0, 0.5], "a": [1.5, 0.5]}).to_parquet(tmp_path / "2.parquet")
    model = sr.LinearRegression().fit(tmp_path, "y")
    assert_close(model, [5, 2, -3])
    assert model.feature_names_in_.tolist() == ["a", "b"]
    assert_close(model.predict(pd.DataFrame({"b": [1], "other": ["x"], "a": [0]})), [2])
    assert_close(model.predict([[0, 1]]), [2])


def test_writers_own_files_are_passed_over(tmp_path):
    frame = make_frame()
    write_parts(frame, tmp_path)
    write_parts(make_frame(seed=1), tmp_path / "_temporary" / "0")
    for name in ("_SUCCESS", ".part-000.parquet.crc", "part-000.parquet.crc", "_metadata", "README", "notes.md"):
        (tmp_path / name).write_text("not data")
    os.symlink(tmp_path / "part-000.parquet", tmp_path / "latest.parquet")
    for path in (tmp_path, f"{tmp_path}/**/*.parquet", f"{tmp_path}/*", [tmp_path, tmp_path / "part-001.parquet"]):
        assert_close(sr.LinearRegression().fit(path, "y"), frame_fit(frame))


def test_only_the_needed_columns_are_read(tmp_path):
    frame = make_frame().assign(unused=np.arange(200.0))
    (path,) = write_parts(frame, tmp_path, 1, use_dictionary=False)
    chunk = pq.read_metadata(path).row_group(0).column(4)
    with path.open("r+b") as file:
        file.seek(chunk.data_page_offset)
        file.write(b"\xff" * chunk.total_compressed_size)
    assert_close(sr.LinearRegression(features=["a", "b", "c"]).fit(path, "y"), frame_fit(frame))
    with pytest.raises(sr.DataError, match="part-000.parquet.*corrupt"):
        sr.LinearRegression().fit(path, "y")


def test_a_huge_row_group_is_read_in_bounded_batches(tmp_path, monkeypatch):
    monkeypatch.setattr(parquet, "_WHOLE_GROUP_BYTES", 1000)
    monkeypatch.setattr(parquet, "_PAGE_ROWS", 1)
    monkeypatch.setattr(parquet, "BATCH_BYTES", 1000)
    frame, reads = make_frame(5000), record_reads(monkeypatch)
    assert_close(sr.LinearRegression().fit(write_parts(frame, tmp_path, 1), "y"), frame_fit(frame))
    assert max(rows for _, rows in reads) < 2500


@pytest.mark.parametrize("as_series", [False, True])
def test_a_filtered_dask_frame_is_computed_once(as_series):
    frame, calls = make_frame(), []
    lazy = dd.from_pandas(frame.assign(row=range(200)), npartitions=4)
    lazy = lazy.map_partitions(lambda part: calls.append(1) or part, meta=lazy._meta)
    lazy = lazy[lazy["row"] >= 60].drop(columns="row")
    model = sr.LinearRegression().fit(*((lazy.drop(columns="y"), lazy["y"]) if as_series else (lazy, "y")))
    assert_close(model, frame_fit(frame[60:]))
    assert len(calls) == 4
    with pytest.raises(sr.DataError, match="no rows"):
        sr.LinearRegression().fit(lazy[lazy["a"] > 99], "y")


def test_a_zarr_group_has_runs_of_columns(tmp_path):
    frame = make_frame()
    group = zarr.open_group(tmp_path / "g.zarr", mode="w")
    group.create_array("X", data=frame[["a", "b", "c"]].to_numpy(), chunks=(64, 2))
    group.create_array("y", data=frame["y"].to_numpy(), chunks=(90,))
    model = sr.LinearRegression().fit(tmp_path / "g.zarr", "y")
    assert_close(model, frame_fit(frame))
    assert model.terms_ == model.feature_names_in_.tolist() == ["X[0]", "X[1]", "X[2]"]
    picked = sr.LinearRegression(features=["X[2]", "X[0]"]).fit(tmp_path / "g.zarr", "y")
    assert_close(picked, sr.LinearRegression(features=["c", "a"]).fit(frame, "y"))


@pytest.mark.parametrize("where", ["threads", "cluster"])
@pytest.mark.parametrize("how", ["merge", "shuffle"])
def test_columns_of_a_shuffled_dask_frame_stay_paired(request, where, how):
    if where == "cluster":
        request.getfixturevalue("client")
    frame = make_frame(2000)
    lazy = dd.from_pandas(frame, npartitions=5)
    mixed = lazy.merge(lazy[["a"]], on="a") if how == "merge" else lazy.shuffle("b")
    X = mixed[["a", "b", "c"]]
    assert_close(sr.LinearRegression().fit(X, mixed["y"]), frame_fit(frame))
    for unpaired in ((X.values, mixed["y"].values), (X, frame["y"].to_numpy())):
        with pytest.raises(sr.DataError, match="cannot be paired"):
            sr.LinearRegression().fit(*unpaired)


def test_several_zarr_arrays_do_not_share_one_y(tmp_path):
    (first, y), (second, _) = (zarr_pair(np.eye(3), np.ones(3), tmp_path / name, (3, 3)) for name in "12")
    with pytest.raises(sr.DataError, match="several zarr stores"):
        sr.LinearRegression().fit([first.store.root, second.store.root], y)


def test_a_pattern_works_in_a_folder_with_brackets(tmp_path, monkeypatch):
    write_parts(make_frame(), tmp_path / "run[1]")
    monkeypatch.chdir(tmp_path / "run[1]")
    assert_close(sr.LinearRegression().fit("*.parquet", "y"), frame_fit(make_frame()))


def test_numbers_wider_than_64_bits():
    y = [1, 3, 7]
    for X in (
        pd.DataFrame({"x": np.array([0, 1, 3], np.longdouble) * 2.0**70}),
        pd.DataFrame({"x": [0, 2**70, 3 * 2**70]}),
        pl.DataFrame({"x": pl.Series([0, 2**70, 3 * 2**70], dtype=pl.Int128)}),
    ):
        assert_close(sr.LinearRegression().fit(X, y).coef_, [2.0**-69])


def test_paths_from_a_glob_and_names_from_an_index(tmp_path):
    frame = make_frame()
    write_parts(frame, tmp_path)
    assert_close(sr.LinearRegression().fit(tmp_path.glob("*"), frame.columns[3:]).coef_[0], frame_fit(frame)[1:])


def test_a_row_group_of_many_long_columns(tmp_path, monkeypatch):
    monkeypatch.setattr(parquet, "_MANY_COLUMNS", 1)
    monkeypatch.setattr(parquet, "_WHOLE_GROUP_BYTES", 10_000)
    frame = make_frame().astype({"a": "float32", "b": int})
    frame.loc[5, "c"] = np.nan
    model = sr.LinearRegression(missing="drop").fit(write_parts(frame, tmp_path, 1), "y")
    assert_close(model, frame_fit(frame.dropna()))


@pytest.mark.parametrize("holes", [0, 3])
def test_blocks_that_are_views_of_a_wide_row_group(tmp_path, monkeypatch, holes):
    monkeypatch.setattr(parquet, "_MANY_COLUMNS", 1)
    monkeypatch.setattr(parquet, "_WHOLE_GROUP_BYTES", 4_000_000)
    frame = make_frame(70_000)[["y", "c", "b", "a"]].assign(w=np.arange(70_000) % 3 + 0.5)
    frame["b"] = 1e6 + frame["a"] + frame["b"] / 1024  # shifted, and replaced by its residual
    frame.loc[60_000 : 59_999 + holes, "c"] = np.nan
    pq.write_table(pa.table({name: frame[name].to_numpy() for name in frame}), tmp_path / "0.parquet")
    model = sr.LinearRegression(features=["a", "b", "c"], missing="drop").fit(tmp_path, "y", "w")
    assert model.n_samples_dropped_ == holes
    assert_close(model, frame_fit(frame.dropna(), weights=frame.dropna()["w"]))


def test_weights_that_are_also_a_feature_of_a_wide_row_group(tmp_path, monkeypatch):
    monkeypatch.setattr(parquet, "_MANY_COLUMNS", 1)
    monkeypatch.setattr(parquet, "_WHOLE_GROUP_BYTES", 12_000_000)
    frame = make_frame(250_000).assign(c=np.linspace(100, 110, 250_000))
    frame["y"] += frame["a"] * frame["c"]
    frame.to_parquet(tmp_path / "0.parquet")
    X, root = np.c_[np.ones(len(frame)), frame[["a", "b", "c"]]], np.sqrt(frame[["c"]].to_numpy())
    model = sr.LinearRegression(features=["a", "b", "c"]).fit(tmp_path, "y", "c")
    assert_close(model, np.linalg.lstsq(X * root, frame[["y"]] * root)[0][:, 0])


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("features", ["abcde", "edcba", "ace", "abde"])
def test_columns_of_a_frame_over_one_array(order, features):
    values = np.asarray(np.random.default_rng(0).normal(size=(300, 6)), order=order)
    frame = pd.DataFrame(values, columns=[*"abcdey"], copy=False)[::-2]
    model = sr.LinearRegression(features=[*features]).fit(frame, "y")
    assert_close(model, exact_fit(frame[[*features]], frame["y"]))
