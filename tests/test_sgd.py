"""SGDRegressor: its defaults on raw data, its steps, its updates and its checkpoints."""

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client
from sklearn.exceptions import ConvergenceWarning

import streamreg as sr
from streamreg.engine.tasks import Work
from streamreg.passes import epochs, lanes
from tests.support import assert_close, frame_fit, make_frame, parameters, record_reads, write_parts

PLAIN = {"learning_rate": 0.01, "schedule": "invscaling", "average": True, "batch_size": 7}
each_rule = pytest.mark.parametrize("options", [{}, PLAIN], ids=["auto", "textbook"])


@pytest.fixture
def short_lanes(monkeypatch):
    """A lane for each small file."""
    monkeypatch.setattr(lanes, "_SHORTEST_LANE", 1)
    monkeypatch.setattr(epochs, "_SHORTEST_PLAIN_LANE", 1)


def excess(model, X, y):
    """How far its objective is above that of a least squares fit by SVD."""
    scaled = (X - X.mean(axis=0)) / X.std(axis=0)
    best = np.var(scaled @ np.linalg.lstsq(scaled, y - y.mean())[0] - y)
    return np.mean((X @ model.coef_ + model.intercept_ - y) ** 2) / best - 1


def raw_table(rows, columns, strong):
    """Scales a million apart, large means, correlation, a timestamp and a column that wakes up late."""
    rng = np.random.default_rng(columns)
    X = 0.1 * rng.normal(size=(rows, columns)) + rng.normal(size=(rows, 2)) @ rng.normal(size=(2, columns))
    X = X * np.logspace(-3, 3, columns) + 1e5
    X[:, 0] = 1.7e9 + 10 * np.arange(rows)
    X[: -rows // 20, -1] = 5
    coef = rng.normal(size=columns) / (1 if strong else X.std(axis=0))
    return X, (X - X.mean(axis=0)) @ coef + rng.normal(size=rows)


@pytest.mark.parametrize(
    ("rows", "columns", "strong", "by_target", "options"),
    [
        (150_000, 10, True, False, {}),
        (150_000, 10, False, True, {}),
        (150_000, 10, False, True, {"batch_size": 1}),
        (150_000, 10, True, False, {"batch_size": 500}),
        (35_000, 300, False, True, {}),
    ],
)
def test_raw_sorted_data_takes_five_epochs(rows, columns, strong, by_target, options):
    X, y = raw_table(rows, columns, strong)
    order = np.argsort(y) if by_target else slice(None)
    X, y = X[order], y[order]
    assert excess(sr.SGDRegressor(max_iter=5, tol=None, **options).fit(X, y), X, y) < 1e-3


def test_the_flights_table_takes_five_epochs(flights, tmp_path):
    table = flights[["arr_delay", "dep_delay", "distance", "air_time", "hour", "month", "carrier", "origin"]]
    write_parts(table, tmp_path, 8)
    model = sr.SGDRegressor(max_iter=5, missing="drop").fit(tmp_path, "arr_delay")
    dummies = pd.get_dummies(table.dropna(), drop_first=True).astype(float)
    y = dummies.pop("arr_delay").to_numpy()
    assert excess(model, dummies.to_numpy(), y) < 1e-3


def test_one_epoch_is_about_as_accurate_as_the_exact_fit():
    rng = np.random.default_rng(0)
    X, coef = rng.normal(3, 1, (300_000, 32)), rng.normal(size=32)
    y = X @ coef + rng.normal(size=len(X))
    errors = [
        np.sum((model.fit(X, y).coef_ - coef) ** 2)
        for model in (sr.SGDRegressor(max_iter=1, tol=None), sr.LinearRegression())
    ]
    assert errors[0] < 1.5 * errors[1]


@pytest.mark.parametrize("slopes", [(1, 3), (3, 1)])
@pytest.mark.parametrize("rows", [100, 50_000])
def test_two_files_that_disagree_meet_in_the_middle(slopes, rows, tmp_path):
    x = np.random.default_rng(0).normal(size=rows)
    frame = pd.concat(pd.DataFrame({"x": x, "y": slope * x}) for slope in slopes)
    first, _ = write_parts(frame, tmp_path, 2)
    assert sr.SGDRegressor().fit(tmp_path, "y").coef_[0] == pytest.approx(2, abs=1e-4)
    assert sr.SGDRegressor().partial_fit(first, "y").partial_fit(tmp_path).coef_[0] == pytest.approx(2, abs=0.03)


@pytest.mark.parametrize("size", [1, 100])
def test_unshuffled_steps_are_the_textbook_ones_across_files_and_updates(size, tmp_path):
    frame = make_frame(600)
    X, y = frame[["a", "b", "c"]].to_numpy(), frame["y"].to_numpy()
    write_parts(frame, tmp_path, 7)
    model = sr.SGDRegressor(0.1, learning_rate=0.005, batch_size=size, shuffle=False, max_iter=2, tol=None)
    model.fit(tmp_path, "y").partial_fit(frame)
    coef, intercept = np.zeros(3), 0.0
    for first in 3 * list(range(0, 600, size)):
        rows = slice(first, first + size)
        residuals = X[rows] @ coef + intercept - y[rows]
        coef = coef - 0.005 * (2 * X[rows].T @ residuals / size + 0.2 * coef)
        intercept -= 0.005 * 2 * residuals.mean()
    assert_close(model, [intercept, *coef], 1e-12)


def test_textbook_steps_honour_weights_and_settle_on_sorted_rows():
    frame = make_frame(2000).sort_values("y")
    frame[["a", "b", "c"]] -= 3
    weights = np.linspace(0.1, 5, 2000) * 1000
    model = sr.SGDRegressor(0.2, learning_rate=0.02, schedule="adaptive", batch_size=4).fit(frame, "y", weights)
    assert model.converged_
    assert_close(model, frame_fit(frame, weights=weights, alpha=0.2 * weights.sum()), 2e-3)


@each_rule
def test_one_seed_gives_one_result_on_any_workers(options, cluster, short_lanes, tmp_path):
    write_parts(make_frame(60_000), tmp_path, 6)

    def fit(seed):
        return parameters(sr.SGDRegressor(max_iter=3, tol=None, random_state=seed, **options).fit(tmp_path, "y"))

    with Client(cluster):
        on_cluster = fit(5)
    for threads in (1, 4):
        with dask.config.set(num_workers=threads):
            np.testing.assert_array_equal(fit(5), on_cluster)
    assert not np.array_equal(fit(6), on_cluster)


@each_rule
def test_saving_between_updates_changes_nothing(options, tmp_path):
    first, *_ = write_parts(make_frame(60_000), tmp_path / "data")
    model = sr.SGDRegressor(max_iter=2, tol=None, random_state=None, **options).fit(first, "y")
    model.save(tmp_path / "model")
    loaded = sr.load(tmp_path / "model").partial_fit(tmp_path / "data")
    np.testing.assert_array_equal(parameters(loaded), parameters(model.partial_fit(tmp_path / "data")))
    assert loaded.n_samples_seen_ == 60_000
    assert loaded.history_["rmse_before"].iloc[-1] == pytest.approx(1, abs=0.1)


def test_updates_skip_counted_files_and_refuse_changed_ones(tmp_path, monkeypatch):
    frame = make_frame(900)
    paths = write_parts(frame[:600], tmp_path, 2)
    model = sr.SGDRegressor().fit(tmp_path, "y")
    frame[600:].to_parquet(tmp_path / "new.parquet")
    reads = record_reads(monkeypatch)
    model.partial_fit().partial_fit(tmp_path).refresh()
    assert [rows for _, rows in reads] == [300]
    assert_close(model, frame_fit(frame), 1e-9)

    frame[:100].to_parquet(paths[0])
    with pytest.raises(sr.DataError, match="part-000.*changed"):
        model.partial_fit()
    assert_close(model.refresh(), frame_fit(pd.concat([frame[:100], frame[300:]])), 1e-9)


def test_row_by_row_updates_and_iterators_equal_the_exact_fit():
    frame = make_frame(60)
    model = sr.SGDRegressor()
    for row in range(60):
        model.partial_fit(frame[row : row + 1], "y")
    assert_close(model, frame_fit(frame), 1e-8)
    with pytest.warns(ConvergenceWarning, match="only one epoch"):
        streamed = sr.SGDRegressor().fit((frame[row : row + 7] for row in range(0, 60, 7)), "y")
    assert_close(streamed, frame_fit(frame), 1e-8)


def test_levels_may_first_appear_in_an_update():
    frame = make_frame(400).assign(zone=np.repeat(list("mzam"), 100))
    frame["y"] += frame["zone"].map({"a": 3, "m": 0, "z": -2})
    model = sr.SGDRegressor().partial_fit((frame[row : row + 100] for row in range(0, 400, 100)), "y")
    assert model.terms_[-2:] == ["zone[T.a]", "zone[T.z]"]
    assert_close(model.predict(frame), sr.LinearRegression().fit(frame, "y").predict(frame), 1e-8)


@pytest.mark.parametrize(
    "make",
    [
        lambda: sr.SGDRegressor(max_iter=4, tol=None),
        lambda: sr.SGDRegressor(max_iter=4, tol=None, **PLAIN),
        lambda: sr.LinearRegression(solver="cg"),
        lambda: sr.GDRegressor(solver="passes", learning_rate=0.01, max_iter=4, tol=None),
    ],
    ids=["auto", "textbook", "cg", "gd"],
)
@pytest.mark.parametrize("allowed", [2, 9])
def test_a_stopped_fit_resumes_to_the_same_result(make, allowed, short_lanes, tmp_path, monkeypatch):
    write_parts(make_frame(40_000), tmp_path / "data", 4)
    reads = record_reads(monkeypatch)
    calm = make().fit(tmp_path / "data", "y")
    needed, run = len(reads), Work.__call__
    reads.clear()

    def failing(work):
        if len(reads) >= allowed:
            raise ConnectionError
        return run(work)

    with monkeypatch.context() as patch, dask.config.set(num_workers=1):
        patch.setattr(Work, "__call__", failing)
        with pytest.raises(ConnectionError):
            make().fit(tmp_path / "data", "y", checkpoint=tmp_path / "model")
    for _ in range(2):  # the second time, it is found finished
        resumed = make().fit(tmp_path / "data", "y", checkpoint=tmp_path / "model")
        np.testing.assert_array_equal(parameters(resumed), parameters(calm))
        np.testing.assert_array_equal(resumed.loss_history_, calm.loss_history_)
        assert len(reads) == needed
    np.testing.assert_array_equal(parameters(sr.load(tmp_path / "model")), parameters(calm))


def test_repairing_a_file_keeps_the_work_on_the_others(short_lanes, tmp_path, monkeypatch):
    frame = make_frame(40_000)
    paths = write_parts(frame, tmp_path / "data", 8)
    reads = record_reads(monkeypatch)
    with dask.config.set(num_workers=1):
        calm = sr.SGDRegressor(max_iter=1, tol=None).fit(tmp_path / "data", "y")
        last = next(path for path in paths if reads[-1][0].endswith(path.name))
        sound = pd.read_parquet(last)
        sound.assign(a=np.inf).to_parquet(last)
        with pytest.raises(sr.DataError, match=last.name):
            sr.SGDRegressor(max_iter=1, tol=None).fit(tmp_path / "data", "y", checkpoint=tmp_path / "model")
    sound.to_parquet(last)
    reads.clear()
    resumed = sr.SGDRegressor(max_iter=1, tol=None).fit(tmp_path / "data", "y", checkpoint=tmp_path / "model")
    np.testing.assert_array_equal(parameters(resumed), parameters(calm))
    assert len(reads) < 8


def test_a_checkpoint_of_other_files_or_settings_is_not_resumed(tmp_path):
    frame = make_frame(300)
    write_parts(frame[:200], tmp_path / "data")
    sr.SGDRegressor().fit(tmp_path / "data", "y", checkpoint=tmp_path / "model")
    with pytest.raises(sr.ModelFileError, match="another model"):
        sr.SGDRegressor(alpha=1).fit(tmp_path / "data", "y", checkpoint=tmp_path / "model")
    frame[200:].to_parquet(tmp_path / "data" / "new.parquet")
    assert_close(sr.SGDRegressor().fit(tmp_path / "data", "y", checkpoint=tmp_path / "model"), frame_fit(frame), 1e-9)


def test_rows_that_differ_between_passes_are_refused():
    lengths = iter(range(50, 100))

    def rows():
        return make_frame(next(lengths))

    frame = dd.from_delayed([dask.delayed(rows)()], meta=make_frame(0))
    with pytest.raises(sr.DataError, match="in one pass and"):
        sr.SGDRegressor().fit(frame, "y")


def test_dask_arrays_of_unknown_length():
    frame = make_frame(3000)
    table = da.from_array(frame.to_numpy(), (500, -1))
    kept = table[table[:, 0] > 3]
    assert_close(sr.SGDRegressor().fit(kept[:, :3], kept[:, 3]), frame_fit(frame[frame["a"] > 3]), 1e-9)
