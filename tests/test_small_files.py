"""Many small files are checked as they are read, and joined. Nothing that a user sees may depend on that."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

import streamreg as sr
from streamreg.engine import joining, tasks
from streamreg.sources import footers
from streamreg.sources.formats import parquet
from tests.support import assert_close, exact_fit, frame_fit, make_frame, write_parts


@pytest.fixture(autouse=True)
def _few_are_many(monkeypatch):
    monkeypatch.setattr(parquet, "_MANY_FILES", 4)
    monkeypatch.setattr(tasks, "_LEAST_BYTES", 1 << 30)
    monkeypatch.setattr("streamreg.store.moments.MOST_SEGMENTS", 1)


@pytest.fixture
def parses(monkeypatch):
    """A list that grows with each footer that is parsed."""
    parsed, original = [], footers._reader

    def reader(handle, metadata, **options):
        parsed.extend([handle] if metadata is None else [])
        return original(handle, metadata, **options)

    monkeypatch.setattr(footers, "_reader", reader)
    return parsed


def test_each_footer_is_parsed_once(tmp_path, parses):
    write_parts(frame := make_frame(), tmp_path, 20)
    assert_close(sr.LinearRegression().fit(tmp_path, "y"), frame_fit(frame))
    assert len(parses) == 1 + 20  # the first also gives the schema


@given(st.lists(st.tuples(st.integers(0, 30), st.sampled_from(["plain", "float32", "coded", "reversed"])), max_size=25))
def test_files_of_any_length_and_type_give_the_fit_and_predictions_of_one_frame(tmp_path_factory, files):
    folder, frames = tmp_path_factory.mktemp("data"), []
    for seed, (rows, kind) in enumerate([(40, "plain"), *files]):
        frame = (make_frame(rows, seed) * 64).round().assign(g=pd.array(np.resize([*"pqr"][seed % 2 :], rows), "str"))
        types = {"float32": {"a": "float32"}, "coded": {"g": "category"}}.get(kind, {})
        (folder / f"day={seed:02}").mkdir()
        frame.astype(types).iloc[:, :: -1 if kind == "reversed" else 1].to_parquet(folder / f"day={seed:02}/0.parquet")
        frames.append(frame)
    whole = pd.get_dummies(pd.concat(frames), drop_first=True, dtype=float)
    X, model = whole.drop(columns="y"), sr.LinearRegression(features=["a", "b", "c", "g"]).fit(folder, "y")
    expected = exact_fit(X, whole["y"])
    assert_close(model, expected)
    assert_close(model.predict(folder).compute(), expected[0] + X @ expected[1:])


def test_folders_with_more_labels_than_a_byte_holds(tmp_path):
    frame = make_frame(600).assign(g=[f"level {i % 150}" for i in range(600)])
    frame.to_parquet(tmp_path, partition_cols=["g"], index=False)
    assert_close(sr.LinearRegression().fit(tmp_path, "y"), sr.LinearRegression().fit(frame, "y"))


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda frame: frame.assign(b=np.nan), "'b' has 10 missing values"),
        (lambda frame: frame.assign(c=np.inf), "'c' has infinite values"),
        (lambda frame: frame.drop(columns="a"), "'a' is absent"),
        (lambda frame: frame.assign(d=1), "'d' is in"),
    ],
)
def test_an_error_names_its_own_file(tmp_path, spoil, words):
    path = write_parts(make_frame(), tmp_path, 20)[13]
    spoil(pd.read_parquet(path)).to_parquet(path)
    with pytest.raises(sr.DataError, match=rf"{words}.*part-013.parquet(?! and)"):
        sr.LinearRegression().fit(tmp_path, "y")


def test_an_empty_file_is_not_counted(tmp_path):
    paths = write_parts(frame := make_frame(), tmp_path, 20)
    frame[:0].to_parquet(tmp_path / "later.parquet")
    model = sr.LinearRegression().fit(tmp_path, "y")
    assert_close(model.coef_table("HC1"), sr.LinearRegression().fit(paths, "y").coef_table("HC1"))
    frame[:10].to_parquet(tmp_path / "later.parquet")
    assert model.partial_fit().n_samples_seen_ == 210


def test_long_text_is_not_piled_up(tmp_path, monkeypatch):
    write_parts(make_frame(2000).assign(note=[f"{i:10000}" for i in range(2000)]), tmp_path / "in", 40)
    sizes, original = [], joining._as_one
    monkeypatch.setattr(joining, "_as_one", lambda held: sizes.append(len(held)) or original(held))
    assert sr.convert(tmp_path / "in", tmp_path / "out") == 2000
    assert 1 < max(sizes) <= 10


def test_categories_with_more_labels_than_their_codes_hold(tmp_path):
    frame = make_frame(900).assign(g=[f"level {i // 6}" for i in range(900)])
    for i in range(30):
        frame[30 * i : 30 * i + 30].astype({"g": "category"}).to_parquet(tmp_path / f"{i}.parquet")
    assert_close(sr.LinearRegression().fit(tmp_path, "y"), sr.LinearRegression().fit(frame, "y"))


def test_lists_in_another_order_are_told_apart(tmp_path):
    frame = make_frame()
    table = pa.table({"ab": frame[["a", "b"]].to_numpy().tolist(), "cc": frame[["c", "c"]].to_numpy().tolist()})
    table = table.append_column("y", pa.array(frame["y"]))
    pq.write_table(table[:100], tmp_path / "0.parquet", store_schema=False)
    pq.write_table(table[100:].select(["cc", "ab", "y"]), tmp_path / "1.parquet", store_schema=False)
    assert_close(sr.LinearRegression(features=["ab"]).fit(tmp_path, "y"), exact_fit(frame[["a", "b"]], frame["y"]))


def test_folds_do_not_depend_on_joining(tmp_path, monkeypatch):
    write_parts(make_frame(400), tmp_path, 30)
    joined = sr.RidgeCV([0.1, 10]).fit(tmp_path, "y")
    monkeypatch.setattr(tasks, "worth_joining", lambda partitions: False)
    assert_close(joined.mse_path_, sr.RidgeCV([0.1, 10]).fit(tmp_path, "y").mse_path_)


def test_a_large_footer_is_parsed_once_and_not_trusted_after_a_rewrite(tmp_path, monkeypatch, parses):
    monkeypatch.setattr(parquet, "PARTITION_BYTES", 4000)
    frame, path = make_frame(2000), tmp_path / "0.parquet"
    options = {"row_group_size": 10, "compression": "none", "use_dictionary": False}
    pq.write_table(pa.table(frame), path, **options)
    model = sr.LinearRegression().fit(path, "y")
    assert len(parses) == 1
    later = model.predict(path)
    pq.write_table(pa.table(frame.iloc[:, ::-1]), path, **options)
    assert_close(later.compute(), model.predict(frame))
