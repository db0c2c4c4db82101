"""Against a real S3 server on loopback."""

import gzip
import logging
import pickle
import traceback
import uuid
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import s3fs
import zarr
from hypothesis import given
from hypothesis import strategies as st

import streamreg as sr
from benchmarks.object_store import BUCKET, KEY, SECRET, Proxy, s3_server, storage_options
from streamreg import filesystem, remote
from streamreg.sources.delimited import duck
from streamreg.sources.formats import parquet
from streamreg.store import atomic
from streamreg.store.modelfile import read_model
from tests.support import assert_close, frame_fit, make_frame

READERS = {"parquet": sr.read_parquet, "zarr": sr.read_zarr, "csv": sr.read_csv, "csv.gz": sr.read_csv}


@pytest.fixture(scope="module")
def port(tmp_path_factory):
    with s3_server(tmp_path_factory.mktemp("s3")) as running:
        yield running


class Folder:
    """A fresh prefix. streamreg reaches it through the proxy, and the test directly."""

    def __init__(self, proxy):
        self.proxy, self.options = proxy, storage_options(proxy.port)
        self.direct = storage_options(proxy.server_port)
        self.fs = s3fs.S3FileSystem(**self.direct, use_listings_cache=False)
        self.url = f"s3://{BUCKET}/{uuid.uuid4().hex}"

    def put(self, name, frame, **options):
        url = f"{self.url}/{name}"
        if name.endswith("zarr"):
            group = zarr.open_group(url, mode="w", storage_options=self.direct)
            for column in frame:
                group.create_array(column, data=frame[column].to_numpy(), chunks=(len(frame) // 2,))
        elif name.endswith("parquet"):
            self.fs.pipe_file(url, frame.to_parquet(index=False, **options))
        else:
            data = frame.to_csv(index=False).encode()
            self.fs.pipe_file(url, gzip.compress(data, 1) if name.endswith("gz") else data)

    def read(self, format, name="data", **options):
        return READERS[format](f"{self.url}/{name}", storage_options=self.options, **options)


@pytest.fixture
def s3(port):
    with Proxy(port) as proxy:
        yield Folder(proxy)


def lstsq(frame):
    return np.linalg.lstsq(frame[["a", "b", "c"]].assign(one=1).iloc[:, [3, 0, 1, 2]], frame["y"])[0]


@pytest.mark.parametrize("format", ["parquet", "zarr", "csv"])
def test_the_life_of_a_model(s3, format):
    frames = [make_frame(60, seed) for seed in range(4)]
    for i in range(2):
        s3.put(f"data/{i}.{format}", frames[i])
    s3.fs.pipe_file(f"{s3.url}/data/_temporary/9.{format}", b"half a file")
    path = f"{s3.url}/model.streamreg"
    sr.LinearRegression().fit(s3.read(format), "y").save(path, s3.options)
    s3.put(f"data/2.{format}", frames[2])
    model = sr.load(path, storage_options=s3.options).partial_fit()
    assert_close(model, frame_fit(pd.concat(frames[:3])))

    s3.fs.rm(f"{s3.url}/data/0.{format}", recursive=True)
    s3.put(f"data/1.{format}", frames[3])
    with pytest.raises(sr.DataError, match="refresh"):
        model.partial_fit()
    assert_close(model.refresh(), frame_fit(pd.concat(frames[2:])))


def test_a_checkpoint_spares_the_files_that_it_counted(s3):
    s3.put("data/0.parquet", make_frame())
    path = f"{s3.url}/checkpoint.streamreg"
    sr.LinearRegression().fit(s3.read("parquet"), "y", checkpoint=path)
    s3.put("data/2.parquet", make_frame(seed=2))
    s3.put("data/1.parquet", make_frame(seed=1))
    sr.LinearRegression().fit(s3.read("parquet"), "y", checkpoint=path)
    s3.proxy.requests.clear()
    model = sr.LinearRegression().fit(s3.read("parquet"), "y", checkpoint=path)
    assert_close(model, frame_fit(pd.concat(make_frame(seed=seed) for seed in range(3))))
    assert not [line for line in s3.proxy.requests if line.endswith(("1.parquet", "2.parquet"))]


@pytest.mark.parametrize("between_check_and_write", [False, True])
def test_the_second_of_two_updaters_is_refused(s3, monkeypatch, between_check_and_write):
    path = f"{s3.url}/model.streamreg"
    sr.LinearRegression().fit(make_frame(), "y").save(path, s3.options)
    first, second = (sr.load(path, storage_options=s3.options).partial_fit(make_frame(seed=i), "y") for i in (1, 2))
    check = atomic._require_unchanged

    def overtaken(*arguments):
        check(*arguments)
        monkeypatch.undo()
        first.save(path, s3.options)

    if between_check_and_write:
        monkeypatch.setattr(atomic, "_require_unchanged", overtaken)
    else:
        first.save(path, s3.options)
    with pytest.raises(sr.ConflictError):
        second.save(path, s3.options)
    assert_close(sr.load(path, storage_options=s3.options), first, 0)


def test_a_listing_of_more_than_a_thousand_keys(s3):
    frame = make_frame(20)
    data = frame.to_parquet()
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda i: s3.fs.pipe_file(f"{s3.url}/data/n={i:04}/p.parquet", data), range(1010)))
    source = s3.read("parquet", filters=[[("n", "<", 5)], [("n", ">=", 995)]])
    model = sr.LinearRegression(features=["a", "b", "c"]).fit(source, "y")
    assert model.n_samples_seen_ == 20 * 20
    assert len({line for line in s3.proxy.requests if line.endswith(".parquet")}) == 20


@pytest.mark.parametrize("format", READERS)
def test_a_connection_dropped_in_a_read(s3, format):
    frame = make_frame(40_000 if format == "zarr" else 20_000)
    s3.put(f"data/0.{format}", frame)
    s3.proxy.cuts, s3.proxy.cut_after = 2, 300_000 if "csv" in format else 100_000
    model = sr.LinearRegression().fit(s3.read(format), "y")
    assert s3.proxy.cuts <= 0
    assert model.n_samples_seen_ == len(frame)
    assert_close(model, lstsq(frame))


@pytest.mark.parametrize("format", ["parquet", "zarr", "csv"])
def test_a_lasting_failure_is_an_error_with_no_credentials(s3, format, monkeypatch, caplog):
    monkeypatch.setattr(filesystem, "_RETRY_SECONDS", (0,))
    monkeypatch.setattr(s3fs.S3FileSystem, "retries", 1)
    caplog.set_level(logging.INFO)
    s3.put(f"data/0.{format}", make_frame(40_000 if format == "zarr" else 20_000))
    s3.proxy.cuts, s3.proxy.cut_after = 10**6, 300_000 if format == "csv" else 100_000
    with pytest.raises(sr.DataError, match=f"cannot read.*0.{format}") as caught:
        sr.LinearRegression().fit(s3.read(format), "y")
    shown = "".join(traceback.format_exception(caught.value)) + caplog.text
    assert SECRET not in shown
    assert KEY not in shown


@pytest.mark.parametrize("format", ["parquet", "zarr", "csv"])
def test_on_a_cluster_and_with_credentials_nowhere(s3, format, client, tmp_path):
    frames = [make_frame(60, seed) for seed in range(2)]
    for i, frame in enumerate(frames):
        s3.put(f"data/{i}.{format}", frame)
    source = s3.read(format)
    model = sr.LinearRegression().fit(source, "y", checkpoint=tmp_path / "checkpoint")
    assert_close(model, frame_fit(pd.concat(frames)))
    lazy = model.predict(source)
    np.testing.assert_allclose(lazy.compute(), model.predict(pd.concat(frames)))

    s3.put(f"data/2.{format}", frames[0].assign(a=np.inf))
    with pytest.raises(sr.DataError, match="infinite") as caught:
        model.partial_fit()
    model.save(tmp_path / "model")
    saved = [read_model(tmp_path / name, None) for name in ("model", "checkpoint")]
    logs = client.get_worker_logs(), client.get_scheduler_logs()
    shown = repr([source, vars(source), vars(model), dict(lazy.dask), saved, logs, pickle.dumps(model)])
    shown += "".join(traceback.format_exception(caught.value))
    assert SECRET not in shown
    assert KEY not in shown


def test_requests_are_few_and_fetch_only_the_columns_used(s3):
    frame = make_frame(60_000).assign(**{f"unused{i}": np.random.default_rng(i).random(60_000) for i in range(4)})
    s3.put("data/0.parquet", frame, row_group_size=30_000)
    fetched, fetch = [], filesystem.Store._fetch
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(filesystem.Store, "_fetch", lambda *a: fetched.append(a[3] - a[2]) or fetch(*a))
        assert_close(sr.LinearRegression(features=["a", "b", "c"]).fit(s3.read("parquet"), "y"), lstsq(frame))
    assert len(fetched) <= 5  # the footer three times, and each row group
    assert sum(fetched) < 0.6 * s3.fs.size(f"{s3.url}/data/0.parquet")


def test_a_huge_row_group_is_streamed(s3, monkeypatch):
    monkeypatch.setattr(parquet, "_WHOLE_GROUP_BYTES", 1)
    monkeypatch.setattr(parquet, "_PAGE_ROWS", 1)
    frame = make_frame(200_000)
    s3.put("data/0.parquet", frame)
    assert_close(sr.LinearRegression().fit(s3.read("parquet"), "y"), lstsq(frame))
    assert sum(line.endswith(".parquet") for line in s3.proxy.requests) <= 8


@pytest.mark.parametrize("format", ["csv", "csv.gz"])
def test_a_csv_that_several_threads_read(s3, format, monkeypatch):
    monkeypatch.setattr(duck, "_BUFFER_BYTES", 64 << 10)
    monkeypatch.setattr(duck, "_MOST_LINE_BYTES", 64 << 10)
    frame = make_frame(40_000)
    s3.put(f"data/0.{format}", frame)
    s3.proxy.delay = 0.02
    model = sr.LinearRegression().fit(frame, "y")
    np.testing.assert_allclose(model.predict(s3.read(format)).compute(), model.predict(frame), atol=1e-12)


@pytest.mark.parametrize("format", ["parquet", "zarr"])
def test_writing_tables(s3, format, monkeypatch):
    frame, name = make_frame().rename(columns={"c": "_c"}), f"out.{format}"
    url = f"{s3.url}/{name}"
    sr.convert(make_frame(30, 1).assign(old=1), url, storage_options=s3.options)
    with pytest.raises(FileExistsError):
        sr.convert(frame, url, storage_options=s3.options)
    with monkeypatch.context() as patch:
        patch.setattr("streamreg.output.destination._each", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            sr.convert(frame, url, storage_options=s3.options, overwrite=True)
    with pytest.raises(sr.DataError, match="writer was stopped"):
        sr.LinearRegression().fit(s3.read(format, name), "y")

    sr.convert(frame, url, storage_options=s3.options, overwrite=True)
    model = sr.LinearRegression().fit(s3.read(format, name), "y")
    assert_close(model, frame_fit(make_frame()))
    model.predict_to(s3.read(format, name), f"{s3.url}/predictions", keys="a")
    written = pd.read_parquet(f"{s3.url}/predictions", storage_options=s3.direct)
    np.testing.assert_allclose(written, np.column_stack([frame.a, model.predict(frame)]))
    assert not [path for path in s3.fs.find(s3.url) if ".tmp" in path]


def test_wrong_paths_and_table_formats_are_named(s3):
    with pytest.raises(sr.DataError, match="no such file or folder.*s3://"):
        sr.LinearRegression().fit(s3.read("parquet"), "y")
    s3.put("data/day=1/0.parquet", make_frame())
    s3.fs.pipe_file(f"{s3.url}/data/_delta_log/0.json", b"{}")
    for name in ("data", "data/day=1", "data/*/*.parquet"):
        with pytest.raises(sr.DataError, match="Delta Lake"):
            sr.LinearRegression().fit(s3.read("parquet", name), "y")


def test_a_signed_url_is_not_shown(s3):
    url = f"http://127.0.0.1:{s3.proxy.port}/{BUCKET}/absent.parquet?signature={SECRET}"
    with pytest.raises(sr.DataError, match="absent.parquet") as caught:
        sr.LinearRegression().fit(url, "y")
    assert SECRET not in "".join(traceback.format_exception(caught.value))


@given(st.lists(st.tuples(st.integers(0, 3 << 20), st.integers(1, 2 << 20)), min_size=1, max_size=6), st.data())
def test_a_remote_file_gives_the_right_bytes_whatever_was_announced(spans, data):
    content = np.arange(1 << 20, dtype="u4").tobytes()
    ranges = [(start, min(start + size, len(content))) for start, size in spans]
    with remote.RemoteFile(lambda start, stop: content[start:stop], len(content)) as file:
        announced = data.draw(st.lists(st.sampled_from(ranges), unique=True))
        file.will_stream(announced, 64) if data.draw(st.booleans()) else file.will_read(announced)
        for start, size in spans:
            file.seek(start)
            assert file.read(size) == content[start : start + size]
