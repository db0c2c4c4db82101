"""Parquet and zarr as they are found: partition folders, filters, drift, times, and xarray's conventions."""

import operator
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal

import duckdb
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
from streamreg.batch import Field, Request
from streamreg.engine.scan import plan
from streamreg.sources.resolve import open_data
from streamreg.values import as_numbers
from tests.support import assert_close, frame_fit, make_frame, record_reads, write_parts

pytestmark = pytest.mark.filterwarnings(
    "ignore::zarr.errors.ZarrUserWarning", "ignore::zarr.errors.UnstableSpecificationWarning"
)


def fit(source, **options):
    return sr.LinearRegression(**options).fit(source, "y")


def values(source, column):
    """The numbers that a model sees in a column."""
    like = open_data(source).source.schema()[column].kind
    x = pd.to_datetime([0, 1], unit="s") if like == "time" else [0, 1]
    identity = sr.LinearRegression(missing="drop").fit(pd.DataFrame({column: x, "<target>": [0, 1]}), "<target>")
    identity.coef_, identity.intercept_ = np.ones(1), 0.0
    return identity.predict(source).compute()


def put(path, columns, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), path, **options)
    return path


def test_folder_names_are_features(tmp_path):
    rng = np.random.default_rng(0)
    frame = make_frame().assign(
        year=rng.choice([2025, 2026], 200),
        zone=rng.choice(["a/b", "süd 1", None], 200),
        day=rng.choice([date(2026, 1, 1), date(2026, 3, 9)], 200),
    )
    pq.write_to_dataset(pa.Table.from_pandas(frame), tmp_path, partition_cols=["year", "zone", "day"])
    model, expected = fit(tmp_path, missing="drop"), fit(frame, missing="drop")
    assert model.terms_ == expected.terms_
    assert_close(model, expected)
    with pytest.raises(sr.DataError, match="'zone' has missing values"):
        fit(tmp_path)
    assert "year" not in fit(tmp_path / "year=2026", missing="drop").terms_


def test_codes_in_folder_names_stay_apart_and_as_written(tmp_path):
    for code, y in (("01234", 2.0), ("1234", 5.0)):
        put(tmp_path / "both" / f"zip={code}" / "p.parquet", {"y": [y, y]})
    assert_close(sr.LinearRegression(formula="y ~ C(zip)").fit(tmp_path / "both"), [2, 3])


def test_pruned_files_and_row_groups_are_not_read(tmp_path, monkeypatch):
    frame = make_frame().assign(id=np.arange(200))
    put(tmp_path / "day=2026-03-02" / "p.parquet", frame, row_group_size=50)
    (tmp_path / "day=2026-03-01").mkdir()
    (tmp_path / "day=2026-03-01" / "p.parquet").write_bytes(b"never opened")
    reads = record_reads(monkeypatch)
    source = sr.read_parquet(tmp_path, filters=[("day", ">", date(2026, 3, 1)), ("id", ">=", 150)])
    assert_close(fit(source, features=["a", "b", "c"]), frame_fit(frame[150:]))
    assert [rows for _, rows in reads] == [50]
    assert [part.first for part in plan(source, Request(source.schema()))] == [3]


_EAST = timezone(timedelta(hours=5))
_MOMENTS = [datetime(2026, 3, 1, hour, tzinfo=UTC) for hour in (0, 1, 2, 23)]
COLUMNS = {  # type, values, and further values to compare with
    "small": (pa.int8(), [-3, 0, 1, 100], [0.5, 1.0, 1000, -(2**40)]),
    "big": (pa.int64(), [2**60, 2**60 + 1, 2**60 + 2, -5], [0.5, float(2**60), 2**64]),
    "unsigned": (pa.uint64(), [0, 2**63 + 1, 2**63 + 2, 2**64 - 1], [-1, 7]),
    "double": (pa.float64(), [-0.5, 0.0, 0.1, float("nan")], [0, 2**60 + 1]),
    "single": (pa.float32(), [-0.5, 0.25, 3.0], [3, 0.3]),
    "decimal": (pa.decimal128(9, 2), [Decimal("0.30"), Decimal("-1.10"), Decimal(2)], [2]),
    "flag": (pa.bool_(), [True, False], []),
    "text": (pa.string(), ["", "a", "b", "é"], ["aa"]),
    "coded": (pa.dictionary(pa.int8(), pa.string()), ["z", "a", "b"], ["c"]),
    "day": (pa.date32(), [date(1969, 12, 31), date(2026, 3, 1), date(9999, 1, 1)], [date(2000, 1, 1)]),
    "moment": (pa.timestamp("ms", "Asia/Tokyo"), _MOMENTS, [datetime(2026, 3, 1, 6, tzinfo=_EAST)]),
    "nanos": (pa.timestamp("ns"), [pd.Timestamp("2026-03-01") + pd.Timedelta(n) for n in (0, 1, 2, 10**9)], []),
    "wait": (pa.duration("ms"), [timedelta(seconds=s) for s in (1, 60)], [timedelta(seconds=1.5)]),
}
OPERATORS = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
    "in": lambda value, among: value in among,
    "not in": lambda value, among: value not in among,
}


@pytest.mark.parametrize("name", COLUMNS)
@settings(max_examples=20)
@given(data=st.data())
def test_filters_keep_the_rows_that_python_would(tmp_path_factory, name, data):
    kind, held, others = COLUMNS[name]
    column = data.draw(st.lists(st.sampled_from([*held, None]), min_size=4, max_size=10))
    sign = data.draw(st.sampled_from(list(OPERATORS)))
    known = st.sampled_from([value for value in held + others if value == value])
    value = data.draw(st.lists(known, max_size=3) if sign.endswith("in") else known)
    columns = {"x": pa.array(column, kind), "row": np.arange(len(column))}
    path = put(
        tmp_path_factory.mktemp("f") / "p.parquet", columns, row_group_size=data.draw(st.sampled_from([1, 3, 10]))
    )
    source, request = sr.read_parquet(path, [("x", sign, value)]), Request({"row": Field("number")})
    batches = (batch for part in plan(source, request) for batch in part.batches(request))
    found = [row for batch in batches for row in batch.columns["row"].to_pylist()]
    assert found == [i for i, x in enumerate(column) if x is not None and x == x and OPERATORS[sign](x, value)]


def test_a_filter_means_the_value_that_a_float32_was_written_from(tmp_path):
    path = put(tmp_path / "p.parquet", {"x": pa.array([0.1, 0.2, 0.3], "float32"), "row": [0, 1, 2]})
    assert values(sr.read_parquet(path, [("x", "==", 0.1)]), "row").tolist() == [0]
    assert values(sr.read_parquet(path, [("x", ">", 0.2)]), "row").tolist() == [2]


@pytest.mark.parametrize(
    "filters", [[("nope", "==", 1)], [("a", "==", "text")], [("a", "~", 1)], [("a", "==", None)], [("a", "in", "ab")]]
)
def test_bad_filters_are_refused(tmp_path, filters):
    write_parts(make_frame(), tmp_path)
    with pytest.raises(ValueError, match="filter"):
        fit(sr.read_parquet(tmp_path, filters))


def test_schemas_that_drift(tmp_path):
    put(tmp_path / "0.parquet", {"x": pa.array([1, 2], "int8"), "zone": pa.nulls(2), "y": [0.0, 0.0]})
    put(tmp_path / "1.parquet", {"y": [3, 5], "x": pa.array([1, 2], "float32"), "zone": ["a", "a"]})
    put(tmp_path / "2.parquet", {"zone": pa.array(["b"]).dictionary_encode(), "x": [0.1], "y": [Decimal("4.2")]})
    assert_close(fit(tmp_path, missing="drop"), [1, 2, 3])
    put(tmp_path / "3.parquet", {"x": ["1"], "zone": ["a"], "y": [1]})
    with pytest.raises(sr.DataError, match="'x' holds text values in .*3.parquet"):
        fit(tmp_path, missing="drop")


def test_times_are_seconds_however_they_are_stored(tmp_path):
    moment = datetime(2026, 3, 2, tzinfo=UTC)
    kinds = [pa.timestamp(unit, zone) for unit in ("s", "ms", "us", "ns") for zone in (None, "Asia/Tokyo")]
    for i, kind in enumerate(kinds):
        put(tmp_path / f"{i}.parquet", {"t": pa.array([moment]).cast(kind)})
    put(tmp_path / "date.parquet", {"t": [moment.date()]})
    put(tmp_path / "int96.parquet", {"t": [moment]}, use_deprecated_int96_timestamps=True)
    assert values(tmp_path, "t").tolist() == [moment.timestamp()] * 10


@pytest.mark.parametrize(
    "index", [pd.Index(np.arange(200)[::-1] ** 2), pd.Index([f"r{i}" for i in range(200)], name="id")]
)
def test_the_index_that_pandas_stored_is_no_feature(tmp_path, index):
    make_frame().set_index(index).to_parquet(tmp_path / "p.parquet")
    assert_close(fit(tmp_path), frame_fit(make_frame()))


def test_every_numeric_column_of_the_reference_files(reference):
    checked = 0
    for path in sorted((reference / "parquet").glob("*.parquet")):
        source = sr.read_parquet(path)
        names = [n for n, f in source.schema().items() if f.kind in ("number", "boolean", "time") and not f.width]
        if not names:
            continue
        expected = _by_another_reader(path, names)
        request = Request({name: source.schema()[name] for name in names})
        batches = [batch for part in plan(source, request) for batch in part.batches(request)]
        for name, column in zip(names, expected, strict=True):
            found = [x for batch in batches for x in as_numbers(batch.columns[name]).to_pylist()]
            np.testing.assert_array_equal(np.array(found, float), np.array(column, float), f"{path.name} {name}")
            checked += 1
    assert checked > 150


def _by_another_reader(path, names):
    if path.name == "int96_from_spark.parquet":  # the values that its authors published
        micros = [1704141296123456, 1704070800000000, 253402225200000000, 1735599600000000, None, 9089380393200000000]
        return [[value and value / 1e6 for value in micros]]
    try:
        columns = ", ".join(f'"{name}"' for name in names)
        rows = duckdb.execute(f"SELECT {columns} FROM read_parquet(?)", [str(path)]).fetchall()
    except duckdb.Error:  # it lacks a few old codecs
        rows = [tuple(row.values()) for row in pq.read_table(path, columns=names).to_pylist()]
    seconds = [[x.replace(tzinfo=UTC).timestamp() if isinstance(x, datetime) else x for x in row] for row in rows]
    return list(zip(*seconds, strict=True)) or [[] for _ in names]


@pytest.mark.parametrize("version", [2, 3])
def test_zarr_as_xarray_writes_it(tmp_path, version):
    rng = np.random.default_rng(0)
    times = pd.date_range("2026-01-01", periods=60, freq="h")
    data = xr.Dataset(
        {
            "packed": ("time", np.where(np.arange(60) == 7, np.nan, rng.normal(280, 5, 60))),
            "count": ("time", rng.integers(0, 3, 60)),
            "wet": ("time", rng.random(60) < 0.5),
            "zone": ("time", rng.choice(["north", "süd"], 60)),
            "seen": ("time", (times + pd.to_timedelta(rng.integers(0, 10**6, 60), "s")).where(np.arange(60) != 9)),
            "wait": ("time", pd.to_timedelta(rng.integers(0, 99, 60), "min")),
            "_bands": (("time", "band"), rng.normal(size=(60, 2))),
            "y": ("time", rng.normal(size=60)),
            "crs": 4326,
        },
        {"time": times, "band": [450, 550], "height": ("time", rng.normal(size=60))},
    )
    packing = {"dtype": "int16", "scale_factor": 0.01, "add_offset": 280, "_FillValue": -9999, "chunks": (25,)}
    data.to_zarr(tmp_path / "in.zarr", zarr_format=version, encoding={"packed": packing})
    read = xr.open_zarr(tmp_path / "in.zarr", chunks=None, decode_timedelta=True)
    frame = read[["packed", "count", "wet", "zone", "seen", "wait", "y"]].to_dataframe().drop(columns="height")
    frame[["_bands[0]", "_bands[1]"]] = read["_bands"].values
    expected = fit(frame, missing="drop")
    sr.convert(tmp_path / "in.zarr", tmp_path / "out.parquet")
    for path in ("in.zarr", "out.parquet"):
        model = fit(tmp_path / path, missing="drop")
        assert model.n_samples_seen_ == 58
        assert dict(zip(model.terms_, model.coef_, strict=True)) == pytest.approx(
            dict(zip(expected.terms_, expected.coef_, strict=True)), rel=1e-8, abs=0
        )
    assert values(tmp_path / "in.zarr", "time").tolist() == [time.timestamp() for time in times]


@pytest.mark.parametrize("version", [2, 3])
def test_chunks_that_xarray_left_out_for_being_all_missing(tmp_path, version):
    x = np.array([1, 2, np.nan, np.nan, 5, 6])
    data = xr.Dataset({"x": ("row", x), "y": ("row", 2 * np.arange(1.0, 7))})
    data.to_zarr(tmp_path / "in.zarr", zarr_format=version, encoding={"x": {"chunks": (2,)}})
    assert_close(fit(sr.read_zarr(tmp_path / "in.zarr", absent_chunks="fill"), missing="drop"), [0, 2])


def write_group(path, frame, version=3):
    group = zarr.create_group(path, zarr_format=version)
    for name, column in frame.items():
        array = column.to_numpy(np.dtypes.StringDType() if column.dtype == "str" else None)
        group.create_array(name, data=array, chunks=(16,))
    return path


def test_several_zarr_stores_with_text(tmp_path):
    frame = (
        make_frame().assign(zone=np.random.default_rng(0).choice(["north", "süd", "west"], 200)).astype({"zone": "str"})
    )
    paths = [write_group(tmp_path / f"{i}.zarr", frame[100 * i : 100 * i + 100], 2 + i) for i in range(2)]
    for source in (paths, tmp_path, tmp_path / "*.zarr"):
        assert_close(fit(source), fit(frame))
    make_frame().to_parquet(tmp_path / "more.parquet")
    with pytest.raises(sr.DataError, match="more.parquet.*left out"):
        fit(tmp_path)


def test_groups_inside_a_zarr_group_are_not_passed_over(tmp_path):
    write_group(tmp_path / "in.zarr", make_frame())
    write_group(tmp_path / "in.zarr" / "2027", make_frame(seed=1))
    with pytest.raises(sr.DataError, match="2027.*left out"):
        fit(tmp_path / "in.zarr")
    assert_close(fit(tmp_path / "in.zarr" / "2027"), frame_fit(make_frame(seed=1)))


@pytest.mark.parametrize("name", ["more.csv", "part-9.orc", "part-9.parquet.bak", "part-9.json", "sub/x.xlsx", "data"])
def test_a_folder_with_other_data_is_refused(tmp_path, name):
    paths = write_parts(make_frame(), tmp_path)
    model = fit(tmp_path)
    (tmp_path / "sub").mkdir()
    (tmp_path / name).write_bytes(paths[0].read_bytes())
    for job in (lambda: fit(tmp_path), model.partial_fit):
        with pytest.raises(sr.DataError, match=f"{name}.*left out"):
            job()
    assert_close(fit(tmp_path / "*.parquet"), model)


def test_notes_and_unfinished_files_are_passed_over(tmp_path):
    paths = write_parts(make_frame(), tmp_path)
    paths[0].rename(tmp_path / "000000_0")
    (tmp_path / "_temporary").mkdir()
    for name in (
        "README.md",
        "notes.txt",
        "_SUCCESS",
        ".p.crc",
        "_temporary/p.parquet",
        "p.parquet.tmp",
        "m.streamreg",
    ):
        (tmp_path / name).write_text("not data")
    assert_close(fit(tmp_path), frame_fit(make_frame()))
