import dask
import dask.array as da
import dask.dataframe as dd
import numcodecs
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import zarr

import streamreg as sr
from tests.support import assert_close, frame_fit, make_frame, record_reads, write_parts


def spoiled(column, value, rows=(150,)):
    frame = make_frame().assign(w=1.0)
    frame.loc[list(rows), column] = value
    return frame


@pytest.mark.parametrize("column", ["b", "y", "w"])
@pytest.mark.parametrize(
    ("value", "words"),
    [(np.nan, "2 missing"), (np.inf, "infinite"), (1e200, "overflow"), (-np.inf, "infinite|negative")],
)
def test_bad_values_name_the_file_and_column_and_change_nothing(tmp_path, column, value, words):
    write_parts(spoiled(column, value, (150, 160)), tmp_path, write_statistics=False)
    model = sr.LinearRegression().fit(make_frame(), "y")
    with pytest.raises(sr.DataError, match=f"'{column}' has .*({words}).*part-002.parquet"):
        model.fit(tmp_path, "y", "w")
    assert_close(model, frame_fit(make_frame()))


def test_huge_values_that_cancel_and_tiny_ones_are_caught():
    with pytest.raises(sr.DataError, match="'x0'.*overflow"):
        sr.LinearRegression().fit([[1e200], [-1e200], [1]], [1, 2, 3])
    with pytest.raises(sr.DataError, match="'x0'.*underflow"):
        sr.LinearRegression().fit([[1e-200], [2e-200], [0]], [1, 2, 3])


def test_negative_weights():
    with pytest.raises(sr.DataError, match="'w' has negative weights"):
        sr.LinearRegression().fit(spoiled("w", -1), "y", "w")


def test_dropped_rows_are_counted_and_predicted_as_nan(tmp_path):
    frame = spoiled("a", np.nan, (3, 150))
    frame.loc[7, "y"] = frame.loc[8, "w"] = np.nan
    frame.loc[3, "b"] = np.inf
    model = sr.LinearRegression(missing="drop").fit(write_parts(frame, tmp_path), "y", "w")
    assert_close(model, frame_fit(frame.dropna()))
    assert (model.n_samples_seen_, model.n_samples_dropped_) == (196, 4)
    assert np.flatnonzero(np.isnan(model.predict(tmp_path).compute())).tolist() == [3, 150]
    with pytest.raises(sr.DataError, match="no rows.*all 200 have missing"):
        model.fit(frame.assign(a=np.nan), "y")


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda path: spoiled("b", np.nan).drop(columns="w").to_parquet(path), "'b' has 1 missing value .*part-002"),
        (lambda path: make_frame().drop(columns="c").to_parquet(path), "'c' is absent from .*part-002"),
        (lambda path: make_frame().assign(extra=1).to_parquet(path), "'extra' is in .*part-002"),
        (lambda path: make_frame().assign(a="text").to_parquet(path), "'a' holds text values in .*part-002"),
        (lambda path: path.write_bytes(path.read_bytes()[:-30]), "part-002.parquet.*truncated"),
        (lambda path: path.write_bytes(b""), "part-002.parquet.*truncated"),
    ],
)
def test_what_metadata_shows_is_refused_before_the_pass(tmp_path, monkeypatch, spoil, words):
    spoil(write_parts(make_frame(), tmp_path)[-1])
    reads = record_reads(monkeypatch)
    with pytest.raises(sr.DataError, match=words):
        sr.LinearRegression().fit(tmp_path, "y")
    assert not reads


def test_a_flipped_bit_fails_the_page_checksum(tmp_path):
    (path,) = write_parts(make_frame(), tmp_path, 1, write_page_checksum=True, compression=None)
    data = bytearray(path.read_bytes())
    data[500] ^= 1
    path.write_bytes(data)
    with pytest.raises(sr.DataError, match="part-000.parquet.*corrupt"):
        sr.LinearRegression().fit(path, "y")


@pytest.mark.parametrize("wrap", [np.asarray, lambda values: da.from_array(values, 4), zarr.array])
def test_different_lengths(wrap):
    with pytest.raises(sr.DataError, match="10 rows and .* has 9"):
        sr.LinearRegression().fit(wrap(np.ones((10, 2))), wrap(np.ones(9)))


def test_no_rows(tmp_path):
    for path, words in ((tmp_path, "no parquet files"), (tmp_path / "nowhere", "no such file")):
        with pytest.raises(sr.DataError, match=words):
            sr.LinearRegression().fit(path, "y")
    make_frame()[:0].to_parquet(tmp_path / "empty.parquet")
    for empty in (tmp_path, make_frame()[:0]):
        with pytest.raises(sr.DataError, match="no rows"):
            sr.LinearRegression().fit(empty, "y")


def test_a_width_whose_sums_cannot_fit_is_refused_unread():
    with pytest.raises(sr.DataError, match="500,002 columns need about .* GB"):
        sr.accumulate(da.zeros((10**6, 500_000)), da.zeros(10**6))


@pytest.mark.parametrize(
    ("marker", "kind"),
    [("_delta_log/0.json", "Delta"), (".hoodie/hoodie.properties", "Hudi"), ("metadata/v1.metadata.json", "Iceberg")],
)
@pytest.mark.parametrize("path", ["", "t", "t/data", "t/data/day=1", "t/data/*/*.parquet", "*/data/day=1/*"])
def test_table_formats_are_refused(tmp_path, marker, kind, path):
    write_parts(make_frame(), tmp_path / "t" / "data" / "day=1")
    (tmp_path / "t" / marker).parent.mkdir()
    (tmp_path / "t" / marker).write_text("{}")
    with pytest.raises(sr.DataError, match=f"/t is an? {kind}"):
        sr.LinearRegression().fit(tmp_path / path, "y")


@pytest.mark.parametrize("options", [{"zarr_format": 2}, {"zarr_format": 3}])
def test_a_lost_zarr_chunk_is_no_silent_zero(tmp_path, options):
    group = zarr.open_group(tmp_path / "g", mode="w", **options)
    x = np.arange(1.0, 10)
    group.create_array("x", data=x, chunks=(3,))
    group.create_array("y", data=2 * x, chunks=(3,))
    (tmp_path / "g" / "y" / ("1" if options["zarr_format"] == 2 else "c/1")).unlink()
    with pytest.raises(sr.DataError, match="1 of .*g/y is absent.*absent_chunks"):
        sr.LinearRegression().fit(tmp_path / "g", "y")
    filled = sr.LinearRegression().fit(sr.read_zarr(tmp_path / "g", absent_chunks="fill"), "y")
    assert_close(filled, np.polyfit(x, group["y"][:], 1)[::-1])


def test_a_chunk_absent_from_a_shard_or_corrupt(tmp_path):
    X = zarr.create_array(tmp_path / "X", shape=(9, 1), chunks=(3, 1), shards=(9, 1), dtype=float)
    X[:3], X[6:] = 1, 2
    with pytest.raises(sr.DataError, match="is absent"):
        sr.LinearRegression().fit(X, np.ones(9))
    (tmp_path / "X" / "c" / "0" / "0").write_bytes(b"junk" * 40)
    with pytest.raises(sr.DataError, match="cannot read chunk c/0/0"):
        sr.LinearRegression().fit(X, np.ones(9))


def test_a_chunk_that_decodes_short(tmp_path):
    X = zarr.create_array(tmp_path / "X", data=np.arange(1.0, 7)[:, None], chunks=(6, 1))
    (tmp_path / "X" / "c" / "0" / "0").write_bytes(numcodecs.Zstd().encode(np.ones(5)))
    with pytest.raises(sr.DataError, match="cannot read chunk c/0/0"):
        sr.LinearRegression().fit(X, np.ones(6))


@pytest.mark.parametrize(
    ("options", "y", "words"),
    [
        ({}, "fare", "'fare' .the target. is absent from X, which has 'a'"),
        ({"features": ["a", "z"]}, "y", "'z' .a feature. is absent"),
        ({"features": ["a", "y"]}, "y", "'y' is the target"),
        ({}, "text", "'text' .the target. holds text"),
        ({}, "y", "'mixed' in X holds neither"),
    ],
)
def test_wrong_columns(options, y, words):
    frame = make_frame(4).assign(text=list("abab"), mixed=pd.Series([1, "a", 2, "b"], dtype=object))
    with pytest.raises(sr.DataError, match=words):
        sr.LinearRegression(**options).fit(frame, y)


@pytest.mark.parametrize(("value", "words"), [(np.nan, "1 missing"), (np.inf, "infinite"), (-1e200, "overflow")])
@pytest.mark.parametrize("column", ["b", "y"])
def test_a_bad_value_deep_in_a_large_input(column, value, words):
    frame = make_frame(100_000)
    frame.loc[90_000, column] = value
    with pytest.raises(sr.DataError, match=f"'{column}' has .*{words}"):
        sr.LinearRegression().fit(frame, "y")


def test_nulls_and_nan_are_dropped_together_from_a_large_input():
    frame = make_frame(100_000)
    frame.loc[50_000::7, "a"] = frame.loc[70_000::11, "y"] = np.nan
    table = pa.table({name: pa.array(frame[name], from_pandas=name == "a") for name in frame})[1:]
    model = sr.LinearRegression(missing="drop").fit(table, "y")
    assert_close(model, frame_fit(frame[1:].dropna()))
    assert model.n_samples_dropped_ == frame.isna().any(axis=1).sum()
    np.testing.assert_array_equal(np.isnan(model.predict(table)), frame["a"][1:].isna())


def test_a_lost_chunk_behind_dask(tmp_path):
    x = np.arange(1.0, 10)
    y = zarr.create_array(tmp_path / "y", data=2 * x, chunks=(3,))
    (tmp_path / "y" / "c" / "1").unlink()
    data = da.from_array(x[:, None]), da.from_zarr(tmp_path / "y") + 0
    with pytest.raises(sr.DataError, match="c/1 of .*/y is absent"):
        sr.LinearRegression().fit(*data)
    with dask.config.set({"streamreg.absent-chunks": "fill"}):
        assert_close(sr.LinearRegression().fit(*data), np.polyfit(x, y[:], 1)[::-1])


def test_batches_that_differ_in_their_weights():
    X, y = np.eye(3), np.ones(3)
    with pytest.raises(sr.DataError, match="differ in their target or weights"):
        sr.Ridge().fit(iter([(X, y), (X, y, y)]))


def test_things_that_are_no_arrays_of_numbers():
    with pytest.raises(sr.DataError, match="y is not an array of numbers: it is a generator"):
        sr.Ridge().fit(np.eye(3), (i for i in range(3)))
    with pytest.raises(sr.DataError, match="'x1' has 1 missing"):
        sr.Ridge().fit(np.array([[1, pd.NA], [2, 3]]), [1, 2])
    with pytest.raises(sr.DataError, match="feature -1 is absent"):
        sr.Ridge(features=[-1]).fit(np.eye(3), np.ones(3))


def test_dask_partitions_with_the_same_rows_in_another_order():
    frame = dd.from_pandas(make_frame(), npartitions=2).clear_divisions()
    with pytest.raises(sr.DataError, match="different orders"):
        sr.LinearRegression().fit(frame[["a"]], frame["y"].map_partitions(lambda part: part[::-1]))


def test_a_footer_that_gives_a_column_two_types(tmp_path):
    (path,) = write_parts(make_frame(), tmp_path, 1)
    double_chunk, float_chunk = b"\x1c\x15\x0a\x19", b"\x1c\x15\x08\x19"  # how a column's metadata starts, in thrift
    head, _, tail = path.read_bytes().rpartition(double_chunk)
    path.write_bytes(head + float_chunk + tail)
    with pytest.raises(sr.DataError, match="part-000.parquet is corrupt.*'y' two types"):
        sr.LinearRegression().fit(path, "y")
