import itertools
import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import zarr
from hypothesis import given
from hypothesis import strategies as st

import streamreg as sr
from streamreg.sources.formats import parquet
from streamreg.store.moments import MOST_SEGMENTS
from tests.support import assert_close, exact_fit, frame_fit, make_frame, record_reads, write_parts


def put(path, seed, rows=40):
    path.parent.mkdir(parents=True, exist_ok=True)
    frame = make_frame(rows, seed)
    frame.to_parquet(path)
    return frame


def fit_of(*frames, **options):
    return frame_fit(pd.concat(frames), **options)


def read_names(reads):
    return {os.path.basename(origin) for origin, _ in reads}


def test_only_new_files_are_read_however_the_path_is_spelled(tmp_path, monkeypatch):
    frames = [put(tmp_path / "data" / f"{i}.parquet", i) for i in range(3)]
    monkeypatch.chdir(tmp_path)
    sr.LinearRegression().fit("data", "y").save("model")
    os.symlink("data", "link")
    frames.append(put(tmp_path / "data" / "3.parquet", 3))
    monkeypatch.chdir(tmp_path / "data")
    model, reads = sr.load("../model"), record_reads(monkeypatch)
    for spelling in (None, ".", "../link/", f"file://{tmp_path}/data", "*.parquet", ["0.parquet", "../link/3.parquet"]):
        assert_close(model.partial_fit(spelling), fit_of(*frames))
    assert reads == [(str(tmp_path / "data" / "3.parquet"), 40)]
    assert len(model.history_) == 2


def test_arrays_frames_iterators_and_sums_are_simply_added(tmp_path):
    frames = [make_frame(30, seed) for seed in range(5)]
    model = sr.Ridge(5).partial_fit(frames[0], "y").partial_fit(frames[1].iloc[:, ::-1])
    model.partial_fit(frames[2][["a", "b", "c"]].to_numpy(), frames[2]["y"]).partial_fit(iter(frames[3:]), "y")
    model.partial_fit(sr.accumulate(frames[0], "y")).partial_fit(frames[0][:0], "y")
    frames += [frames[0], put(tmp_path / "1.parquet", 9)]
    assert_close(model.partial_fit(tmp_path).refresh(), fit_of(*frames, alpha=5))
    with pytest.raises(sr.DataError, match="target is 'y', and this y is 'a'"):
        model.partial_fit(frames[0], "a")


@pytest.mark.parametrize("change", ["rewrite", "compact", "compact into a subfolder", "rename", "move the folder"])
def test_changes_that_would_count_twice_are_refused_and_refresh_follows(tmp_path, change):
    folder = tmp_path / "data"
    frames = [put(folder / f"{i}.parquet", i) for i in range(3)]
    model = sr.LinearRegression().fit(folder, "y")
    before = fit_of(*frames)
    if change == "rewrite":
        frames[1] = put(folder / "1.parquet", 7)
    elif change == "rename":
        os.rename(folder / "1.parquet", folder / "one.parquet")
    elif change == "move the folder":
        folder = shutil.move(folder, tmp_path / "elsewhere")
    else:
        write_parts(pd.concat(frames[:2]), folder if change == "compact" else folder / "merged", 1)
        os.remove(folder / "0.parquet"), os.remove(folder / "1.parquet")
    with pytest.raises(sr.DataError, match=r"data/1.parquet.*twice.*refresh"):
        model.partial_fit(folder)
    assert_close(model, before)
    assert_close(model.refresh(folder), fit_of(*frames))
    assert model.partial_fit().n_samples_seen_ == 120


def test_a_compacted_file_passed_by_itself_is_refused(tmp_path):
    frame = put(tmp_path / "0.parquet", 0)
    model = sr.LinearRegression().fit(tmp_path, "y")
    os.remove(tmp_path / "0.parquet")
    with pytest.raises(sr.DataError, match="0.parquet' was counted and is gone"):
        model.partial_fit(write_parts(frame, tmp_path, 1))


def test_deleted_partitions_can_be_remembered(tmp_path):
    frames = [put(tmp_path / f"{i}.parquet", i) for i in range(2)]
    model = sr.LinearRegression().fit(tmp_path, "y")
    os.remove(tmp_path / "0.parquet")
    frames.append(put(tmp_path / "2.parquet", 2))
    assert_close(model.partial_fit(keep_deleted=True), fit_of(*frames))
    frames.append(put(tmp_path / "3.parquet", 3))
    assert_close(model.partial_fit(), fit_of(*frames))
    assert_close(model.refresh(), fit_of(*frames[1:]))


def test_an_expired_partition_folder_is_no_compaction(tmp_path):
    frames = [put(tmp_path / f"day={i}" / f"{i}.parquet", i) for i in range(2)]
    model = sr.LinearRegression(features=["a", "b", "c"]).fit(tmp_path, "y")
    shutil.rmtree(tmp_path / "day=0")
    frames.append(put(tmp_path / "day=2" / "2.parquet", 2))
    assert_close(model.partial_fit(), fit_of(*frames))


def test_segments_stay_bounded_and_refresh_rereads_one(tmp_path, monkeypatch):
    frames = [put(tmp_path / f"{i:03}.parquet", i) for i in range(130)]
    model = sr.LinearRegression().fit(tmp_path, "y")
    for i in range(130, 135):
        frames.append(put(tmp_path / f"{i:03}.parquet", i))
        model.partial_fit()
    assert len(model.moments_.segments) <= MOST_SEGMENTS
    frames[50], reads = put(tmp_path / "050.parquet", 999), record_reads(monkeypatch)
    assert_close(model.refresh(), fit_of(*frames))
    assert "050.parquet" in read_names(reads)
    assert len(reads) <= 5


def test_a_newer_filter_is_a_rolling_window(tmp_path, monkeypatch):
    frame = make_frame(600).assign(at=pd.date_range("2026-01-01", periods=600, freq="h"))
    write_parts(frame, tmp_path, 6)
    window = lambda day: sr.read_parquet(tmp_path, filters=[("at", ">=", pd.Timestamp(2026, 1, day))])  # noqa: E731
    model = sr.LinearRegression(features=["a", "b", "c"]).fit(window(2), "y")
    with pytest.raises(sr.DataError, match="another filter"):
        model.partial_fit(window(7))
    reads = record_reads(monkeypatch)
    assert_close(model.refresh(window(7)), frame_fit(frame[144:]))
    assert_close(model.refresh(), frame_fit(frame[144:]))
    assert read_names(reads) == {"part-001.parquet"}


def test_an_update_happens_whole_or_not_at_all(tmp_path):
    frames = [put(tmp_path / f"{i}.parquet", i) for i in range(3)]
    model = sr.LinearRegression().fit(tmp_path / "0.parquet", "y")
    whole = (tmp_path / "2.parquet").read_bytes()
    (tmp_path / "2.parquet").write_bytes(whole[:1000])
    with pytest.raises(sr.DataError, match="2.parquet.*being written"):
        model.partial_fit(tmp_path)
    assert model.n_samples_seen_ == 40
    with pytest.warns(sr.SkippedWarning, match="2.parquet"):
        assert_close(model.partial_fit(tmp_path, unreadable="skip"), fit_of(*frames[:2]))
    (tmp_path / "2.parquet").write_bytes(whole)
    assert_close(model.partial_fit(), fit_of(*frames))


def test_a_file_that_changes_during_the_pass_is_not_counted(tmp_path, monkeypatch):
    first = put(tmp_path / "0.parquet", 0)
    model = sr.LinearRegression().fit(tmp_path, "y")
    put(tmp_path / "1.parquet", 1)
    original = parquet._Groups.batches

    def rewriting(self, request):
        yield from original(self, request)
        put(tmp_path / "1.parquet", 2)

    with monkeypatch.context() as patch:
        patch.setattr(parquet._Groups, "batches", rewriting)
        with pytest.raises(sr.DataError, match="1.parquet' changed during the pass"):
            model.partial_fit()
    assert_close(model.partial_fit(), fit_of(first, make_frame(40, 2)))


class Store:
    """A zarr group that grows, with X and y chunked differently."""

    def __init__(self, path, **options):
        self.frame, self.path = make_frame(2000), path
        group = zarr.open_group(path, mode="w", zarr_format=options.pop("zarr_format", 3))
        self.X = group.create_array("X", shape=(0, 3), chunks=(32, 2), dtype=float, **options)
        self.y = group.create_array("y", shape=(0,), chunks=(100,), dtype=float)

    def append(self, rows):
        new = self.frame[self.y.shape[0] :][:rows]
        self.X.append(new[["a", "b", "c"]].to_numpy()), self.y.append(new["y"].to_numpy())

    def fit(self):
        return exact_fit(self.X[:], self.y[:])


@pytest.mark.parametrize("options", [{}, {"zarr_format": 2}, {"shards": (128, 2)}], ids=str)
@pytest.mark.parametrize("as_arrays", [False, True])
def test_zarr_reads_only_appended_rows(tmp_path, monkeypatch, options, as_arrays):
    store = Store(tmp_path / "g", **options)
    store.append(250)
    data = (store.X, store.y) if as_arrays else (store.path, "y")
    model, reads = sr.LinearRegression().fit(*data), record_reads(monkeypatch)
    for rows in (1, 0, 49, 84):
        store.append(rows)
        reads.clear()
        model.save(tmp_path / "model")
        model = sr.load(tmp_path / "model").partial_fit(*(data if rows % 2 else ()))
        assert_close(model, store.fit())
        assert sum(count for _, count in reads) == rows
    for row in (5, 383):
        store.y[row] = 77
        with pytest.raises(sr.DataError, match="rows=.* changed"):
            model.partial_fit()
        assert_close(model.refresh(), store.fit())
    store.X.resize((200, 3)), store.y.resize((200,))
    assert_close(model.refresh(), store.fit())


@pytest.mark.parametrize(
    ("X_rows", "y_rows", "words"), [(60, 50, "60 rows"), (60, 60, "in progress"), (300, 300, "absent|in progress")]
)
def test_a_zarr_append_in_progress_is_not_counted(tmp_path, X_rows, y_rows, words):
    store = Store(tmp_path / "g")
    store.append(50)
    model = sr.LinearRegression().fit(store.path, "y")
    store.X.resize((X_rows, 3)), store.y.resize((y_rows,))
    for attempt in (model.partial_fit, model.refresh, lambda: model.fit(store.path, "y")):
        with pytest.raises(sr.DataError, match=words):
            attempt()
    store.X.resize((50, 3)), store.y.resize((50,))
    store.append(10)
    assert_close(model.partial_fit(), store.fit())


@pytest.mark.parametrize("days", [0.05, 3, 1000])
def test_forgetting_by_time_equals_the_weighted_fit_in_any_order(tmp_path, days):
    frame = make_frame(900).assign(at=pd.date_range("2026-01-01", periods=900, freq="17min"), w=np.arange(900) % 3 + 1)
    paths = write_parts(frame, tmp_path, 9, row_group_size=30)
    model = sr.Ridge(0.5, half_life=pd.Timedelta(days=days), time_column="at").fit(paths[3:6], "y", "w")
    model.partial_fit(paths[6:]).save(tmp_path / "_model")
    model = sr.load(tmp_path / "_model").partial_fit(paths[:3])
    for rows in (900, 800):
        kept = frame[:rows]
        weights = kept["w"] * 0.5 ** ((kept["at"].max() - kept["at"]) / pd.Timedelta(days=days))
        assert_close(model, frame_fit(kept, weights=weights, alpha=0.5))
        paths[-1].unlink(missing_ok=True)
        model.refresh()


def test_forgetting_by_update_survives_a_refresh(tmp_path):
    frames, model = [], sr.Ridge(0.5, half_life=2)
    for i in range(4):
        frames.append(put(tmp_path / f"{i}.parquet", i))
        model.partial_fit(tmp_path, "y").partial_fit()
    frames[1] = put(tmp_path / "1.parquet", 9)
    weights = np.repeat(0.5 ** (np.arange(3, -1, -1) / 2), 40)
    assert_close(model.refresh(), fit_of(*frames, weights=weights, alpha=0.5))


def test_the_history_shows_drift():
    old, new = make_frame(), make_frame(100, 1).assign(y=lambda frame: frame["y"] + 10)
    model = sr.LinearRegression().fit(old, "y")
    error = np.sqrt(np.mean((model.predict(new) - new["y"]) ** 2))
    history = model.partial_fit(new).history_
    assert history[["rows_added", "rows"]].to_numpy().tolist() == [[200, 200], [100, 300]]
    np.testing.assert_allclose(history["rmse_before"], [np.nan, error])
    assert_close(history.iloc[-1, 4:], model)
    assert abs(history["time"].iloc[-1] - pd.Timestamp.now("UTC")) < pd.Timedelta("1min")


def test_the_history_stays_compact():
    model = sr.Ridge()
    for row in range(1100):
        model.partial_fit([[row]], [row % 7])
    assert len(model.history_) <= 1000
    assert model.history_["rows_added"].sum() == 1100


@given(
    st.lists(
        st.tuples(st.sampled_from(["add", "rewrite", "delete", "reload", "update"]), st.integers(0, 99)), max_size=14
    )
)
def test_any_sequence_of_changes_equals_a_fresh_fit(tmp_path_factory, steps):
    folder, seeds = tmp_path_factory.mktemp("data"), itertools.count()
    files = {}

    def write(name):
        seed = next(seeds)
        files[name] = make_frame(20 + seed, seed).assign(g=np.resize(["k", f"level {seed % 4}"], 20 + seed))
        files[name].to_parquet(folder / name)

    write("first.parquet")
    model, only_added = sr.LinearRegression().fit(folder, "y"), True
    for number, (step, pick) in enumerate([*steps, ("update", 0)]):
        name = sorted(files)[pick % len(files)]
        if step == "add":
            write(f"{pick}-{number}.parquet")
        elif step == "rewrite":
            write(name)
            only_added = False
        elif step == "delete" and len(files) > 1:
            (folder / name).unlink(), files.pop(name)
            only_added = False
        elif step == "reload":
            model.save(folder / "model.streamreg")
            model = sr.load(folder / "model.streamreg")
        elif step == "update":
            model, only_added = model.partial_fit() if only_added else model.refresh(), True
            everything = pd.get_dummies(pd.concat(files.values()), drop_first=True, dtype=float)
            assert_close(model, exact_fit(everything.drop(columns="y"), everything["y"]))
            assert model.n_samples_seen_ == len(everything)


def test_an_update_follows_a_new_penalty_and_refuses_new_features(tmp_path):
    frame = put(tmp_path / "0.parquet", 0)
    model = sr.Ridge(1).fit(tmp_path, "y")
    assert_close(model.set_params(alpha=50).refresh(), fit_of(frame, alpha=50))
    with pytest.raises(ValueError, match="'features' changed after the fit"):
        model.set_params(features=["a"]).partial_fit()


def test_an_append_that_has_written_all_but_the_old_last_chunk_is_not_counted(tmp_path):
    store = Store(tmp_path / "g")
    store.append(50)
    model = sr.LinearRegression().fit(store.path, "y")
    store.X.append(store.frame[["a", "b", "c"]][50:250].to_numpy())
    store.y.resize((250,))
    store.y[100:] = store.frame["y"][100:250].to_numpy()
    with pytest.raises(sr.DataError, match="y has grown, but its chunk c/0"):
        model.partial_fit()
    store.y[50:100] = store.frame["y"][50:100].to_numpy()
    assert_close(model.partial_fit(), frame_fit(store.frame[:250]))


def test_a_copied_store_with_a_column_that_ends_in_zero_is_no_append(tmp_path):
    store = Store(tmp_path / "g")
    store.append(50)
    store.y[49] = 0
    for metadata in store.path.rglob("zarr.json"):
        os.utime(metadata, (metadata.stat().st_mtime + 1,) * 2)
    assert_close(sr.LinearRegression().fit(store.path, "y"), store.fit())


def test_refresh_follows_a_corrected_scale_factor(tmp_path):
    group = zarr.open_group(tmp_path / "g", mode="w")
    for name, values in {"x": [1, 2, 3], "y": [2, 4, 6]}.items():
        group.create_array(name, data=np.array(values), dimension_names=["row"])
    model = sr.LinearRegression().fit(tmp_path / "g", "y")
    group["y"].attrs["scale_factor"] = 10
    assert_close(model.refresh(), [0, 20])


def test_a_link_that_moves_to_a_new_snapshot_is_no_new_data(tmp_path):
    put(tmp_path / "v1" / "0.parquet", 0)
    frames = [put(tmp_path / "v2" / f"{i}.parquet", i) for i in range(2)]
    os.symlink("v1", tmp_path / "current")
    model = sr.LinearRegression().fit(tmp_path / "current", "y")
    os.remove(tmp_path / "current"), os.symlink("v2", tmp_path / "current")
    with pytest.raises(sr.DataError, match="v1/0.parquet.*twice"):
        model.partial_fit()
    assert_close(model.refresh(), fit_of(*frames))


@pytest.mark.parametrize("estimator", [sr.LinearRegression, sr.SGDRegressor])
def test_a_file_with_y_in_memory_cannot_be_counted_again(tmp_path, estimator):
    y = put(tmp_path / "0.parquet", 0)["y"]
    model = estimator(features=["a"]).fit(tmp_path, y)
    with pytest.raises(sr.DataError, match="cannot tell which rows"):
        model.partial_fit(tmp_path, y)


def test_a_frame_of_targets_is_matched_by_name():
    frame = make_frame()
    old, new = frame[:100], frame[100:]
    model = sr.LinearRegression().fit(old[["a", "b"]], old[["y", "c"]]).partial_fit(new[["b", "a"]], new[["c", "y"]])
    assert_close(model.coef_[1], exact_fit(frame[["a", "b"]], frame["c"])[1:])
    one = sr.LinearRegression().fit(sr.accumulate(old, ["y", "c"]), "c").partial_fit(new, "c")
    assert_close(one.coef_, model.coef_[1])


def test_sums_of_files_with_different_weights_do_not_add(tmp_path):
    first, second = write_parts(make_frame().assign(w=2), tmp_path, 2)
    with pytest.raises(sr.DataError, match="same sample_weight"):
        sr.accumulate(first, "y", "w") + sr.accumulate(second, "y", features=["a", "b", "c"])


def test_a_second_spelling_of_a_partition_number_is_refused(tmp_path):
    put(tmp_path / "k=01" / "0.parquet", 0), put(tmp_path / "k=02" / "0.parquet", 1)
    model = sr.LinearRegression(formula="y ~ a + C(k)").fit(tmp_path)
    put(tmp_path / "k=1" / "0.parquet", 2)
    with pytest.raises(sr.DataError, match="'k' was numbers"):
        model.partial_fit()


def test_sums_of_a_zarr_store_before_and_after_an_append_do_not_add(tmp_path):
    store = Store(tmp_path / "g")
    store.append(10)
    before = sr.accumulate(store.path, "y")
    store.append(10)
    with pytest.raises(sr.DataError, match="twice"):
        before + sr.accumulate(store.path, "y")


def test_updates_from_several_threads_are_all_counted(tmp_path):
    frames, model = [put(tmp_path / f"{i}.parquet", i) for i in range(8)], sr.LinearRegression()
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda path: model.partial_fit(path, "y"), tmp_path.iterdir()))
    assert_close(model, fit_of(*frames))


def test_a_penalty_set_before_saving_takes_effect_after_loading(tmp_path):
    frame = put(tmp_path / "0.parquet", 0)
    sr.Ridge(1).fit(tmp_path, "y").set_params(alpha=50).save(tmp_path / "model.streamreg")
    assert_close(sr.load(tmp_path / "model.streamreg").partial_fit(), fit_of(frame, alpha=50))


def test_a_half_life_needs_a_unit_and_dates():
    frame = make_frame().assign(at=pd.date_range("2026-01-01", periods=200))
    by_type = [sr.Ridge(half_life=h, time_column="at").fit(frame, "y") for h in ("40D", np.timedelta64(40, "D"))]
    assert_close(*by_type)
    with pytest.raises(ValueError, match="no unit"):
        sr.Ridge(half_life="40", time_column="at").fit(frame, "y")
    with pytest.raises(sr.DataError, match="no date"):
        sr.Ridge(half_life=1).fit(frame, "y").partial_fit(sr.accumulate(frame, "y", half_life=1))


@pytest.mark.parametrize("how", ["copy and delete", "rename across partitions"])
def test_moves_are_recognised(tmp_path, how):
    put(tmp_path / "t" / "state=new" / "1.parquet", 0)
    model = sr.LinearRegression(features=["a"]).fit(tmp_path / "t", "y")
    if how == "copy and delete":
        shutil.copytree(tmp_path / "t", tmp_path / "u", copy_function=shutil.copy), shutil.rmtree(tmp_path / "t")
    else:
        os.renames(tmp_path / "t" / "state=new" / "1.parquet", tmp_path / "u" / "state=done" / "x.parquet")
    with pytest.raises(sr.DataError, match="1.parquet.*twice"):
        model.partial_fit(tmp_path / "u", keep_deleted=how != "copy and delete")


def test_zarr_without_paths_cannot_be_counted_again():
    X = zarr.array(np.eye(3))
    with pytest.raises(sr.DataError, match="cannot tell which rows"):
        sr.Ridge().fit(X, [1, 2, 3]).partial_fit(X, [1, 2, 3])


def test_compaction_from_one_of_the_sources_into_another_is_refused(tmp_path):
    frames = [put(tmp_path / "hot" / "0.parquet", 0), put(tmp_path / "cold" / "1.parquet", 1)]
    model = sr.LinearRegression().fit([tmp_path / "hot", tmp_path / "cold"], "y")
    write_parts(frames[0], tmp_path / "cold", 2), os.remove(tmp_path / "hot" / "0.parquet")
    with pytest.raises(sr.DataError, match="hot/0.parquet.*twice"):
        model.partial_fit(tmp_path / "cold")
    assert_close(model.refresh(), fit_of(*frames))


def test_a_cache_in_the_url_makes_no_new_data(tmp_path):
    put(tmp_path / "0.parquet", 0)
    assert sr.LinearRegression().fit(tmp_path, "y").partial_fit(f"simplecache::file://{tmp_path}").n_samples_seen_ == 40


@pytest.mark.parametrize("estimator", [sr.LinearRegression, sr.SGDRegressor])
def test_a_first_update_can_skip_too(tmp_path, estimator):
    put(tmp_path / "0.parquet", 0), (tmp_path / "1.parquet").write_bytes(b"PAR1 and no more")
    with pytest.warns(sr.SkippedWarning, match="1.parquet"):
        model = estimator().partial_fit(tmp_path, "y", unreadable="skip")
    put(tmp_path / "1.parquet", 1)
    assert model.partial_fit().history_["rows_added"].tolist() == [40, 40]


@pytest.mark.parametrize("estimator", [sr.LinearRegression, sr.SGDRegressor])
@pytest.mark.parametrize("stored", [False, True])
def test_a_checkpointed_fit_does_not_replace_a_model_that_has_gained_other_rows(tmp_path, estimator, stored):
    put(tmp_path / "data" / "0.parquet", 0)
    path, more = tmp_path / "model.streamreg", put(tmp_path / "data-2" / "0.parquet", 1, 30)
    more = tmp_path / "data-2" if stored else more
    estimator().fit(tmp_path / "data", "y", checkpoint=path).partial_fit(more).save(path)
    with pytest.raises(sr.ModelFileError, match="would be lost"):
        estimator().fit(tmp_path / "data", "y", checkpoint=path)
    assert sr.load(path).n_samples_seen_ == 70
