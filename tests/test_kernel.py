"""The compiled kernel, which reads columns where they lie in memory."""

import dask
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import streamreg as sr
from streamreg.compiling import compiled
from streamreg.moments import fallback, tiles
from streamreg.passes import kernel_choice
from tests.support import assert_close, write_parts

ROWS = 150_001  # several blocks, as the first of a task chooses the basis in numpy


@pytest.fixture
def tiled(monkeypatch):
    """The number of rows in each call of the kernel."""
    calls, original = [], tiles.tiled_gram
    monkeypatch.setattr(tiles, "tiled_gram", lambda rows, *rest: calls.append(len(rows)) or original(rows, *rest))
    return calls


@pytest.fixture
def forced(tiled):
    with dask.config.set({"streamreg.compile": True}, num_workers=1):
        yield tiled


def least_squares(X, y, weights=None):
    roots = np.sqrt(np.ones(len(y)) if weights is None else weights)
    return np.linalg.lstsq(np.column_stack([np.ones(len(y)), X]) * roots[:, None], y * roots)[0]


def problem(width, seed=0, rows=8 * ROWS, noise=1.0):
    """Whole numbers, which every type holds exactly; the first column is far from zero."""
    rng = np.random.default_rng(seed)
    X = rng.integers(0, 100, (rows, width)).astype(float)
    X[:, 0] += 1000
    return X, X @ rng.normal(size=width) + noise * rng.normal(size=rows)


def unaligned(X):
    records = np.zeros(len(X), [("flag", "u1"), ("x", float, X.shape[1:])])
    records["x"] = X
    return records["x"]


def mixed_table(X):
    kinds = ["i2", "f8", "f4", "i8", "i4", "u1", "u8", "f2"]
    padded = np.vstack([-np.ones((5, X.shape[1])), X]).clip(0)
    return pa.table({f"x{j}": column.astype(kinds[j % 8]) for j, column in enumerate(padded.T)})[5:]


LAYOUTS = {
    "rows": lambda X: X,
    "columns": np.asfortranarray,
    "backwards": lambda X: X[::-1, ::-1].copy()[::-1, ::-1],
    "every other": lambda X: np.repeat(np.repeat(X, 2, axis=0), 2, axis=1)[::2, ::2],
    "unaligned": unaligned,
    "big-endian columns": lambda X: pd.DataFrame(X.astype(">f8")),
    "float32": lambda X: X.astype("f4"),
    "int32 columns": lambda X: np.asfortranarray(X, "i4"),
    "int64": lambda X: X.astype("i8"),
    "frame": pd.DataFrame,
    "frame over rows": lambda X: pd.DataFrame(X, copy=False),
    "sliced table of all types": mixed_table,
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_in_memory(forced, layout):
    X, y = problem(8, rows=4 * ROWS)
    data = LAYOUTS[layout](X)
    assert_close(sr.LinearRegression().fit(data, y), least_squares(X, y))
    assert forced
    np.testing.assert_array_equal(np.asarray(data, float), X)


def test_any_width_weights_and_missing_rows(forced):
    @given(st.integers(0, 2**32), st.integers(1, 12), st.booleans(), st.booleans(), st.sampled_from([1e-3, 300]))
    def check(seed, width, weighted, holed, noise):
        rng = np.random.default_rng(seed)
        X, y = problem(width, seed, ROWS + seed % 1000, noise)
        weights = rng.exponential(size=len(y)) * (rng.random(len(y)) > 0.01) if weighted else np.ones(len(y))
        absent = rng.random(X.shape) < 0.01 * holed
        columns = {f"x{j}": pa.array(X[:, j], mask=absent[:, j]) for j in range(width)} | {"y": y}
        table = pa.table(columns | ({"w": weights} if weighted else {}))
        forced.clear()
        model = sr.LinearRegression(missing="drop").fit(table, "y", "w" if weighted else None)
        kept = ~absent.any(axis=1)
        assert_close(model, least_squares(X[kept], y[kept], weights[kept]))
        assert (model.n_samples_seen_, model.n_samples_dropped_) == (kept.sum(), (~kept).sum())
        assert forced

    check()


def test_each_fold_gets_its_own_rows(forced, tmp_path):
    X, y = problem(3, rows=2 * ROWS, noise=50)
    frame = pd.DataFrame(X, columns=[*"abc"]).assign(y=y)
    frame.loc[::97, "b"] = None
    write_parts(frame, tmp_path, 1)
    model = sr.RidgeCV(missing="drop").fit(tmp_path, "y")
    assert forced
    with dask.config.set({"streamreg.compile": False}):
        expected = sr.RidgeCV(missing="drop").fit(tmp_path, "y")
    assert_close(model, expected)
    assert model.best_score_ == pytest.approx(expected.best_score_, rel=1e-10)


def test_computed_columns(forced):
    X, y = problem(2, rows=4 * ROWS, noise=50)
    model = sr.LinearRegression(formula="y ~ a + log(b + 1)").fit(pd.DataFrame(X, columns=[*"ab"]).assign(y=y))
    assert_close(model, least_squares(np.column_stack([X[:, 0], np.log(X[:, 1] + 1)]), y))
    assert forced


@pytest.mark.parametrize(("value", "message"), [(np.nan, "missing"), (np.inf, "infinite"), (1e200, "overflow")])
def test_a_late_bad_value_is_refused_by_name(forced, value, message):
    X, y = problem(3, rows=4 * ROWS)
    X[-7, 1] = value
    with pytest.raises(sr.DataError, match=f"'x1'.*{message}"):
        sr.LinearRegression().fit(X, y)
    assert forced


def test_it_is_loaded_only_once_enough_has_been_summed(tiled, monkeypatch):
    X, y = problem(8)
    monkeypatch.setattr(kernel_choice, "_summed_bytes", (3 << 30) - X.nbytes * 3 // 2)
    first = sr.LinearRegression().fit(X, y)
    assert not tiled
    assert_close(sr.LinearRegression().fit(X, y), first, 1e-12)
    assert tiled
    tiled.clear()
    sr.LinearRegression().fit(X[: 4 * ROWS], y[: 4 * ROWS])
    assert not tiled


def test_workers_follow_the_choice_of_the_client(client, tmp_path):
    X, y = problem(3, rows=4 * ROWS)
    write_parts(pd.DataFrame(X, columns=[*"abc"]).assign(y=y), tmp_path, 2)
    with dask.config.set({"streamreg.compile": True}):
        assert_close(sr.LinearRegression().fit(tmp_path, "y"), least_squares(X, y))
    assert any(client.run(lambda: "streamreg.moments.tiles" in __import__("sys").modules).values())


@pytest.mark.usefixtures("forced")
def test_a_fit_outlives_a_kernel_that_cannot_be_loaded(monkeypatch):
    def damaged(*_):
        raise EOFError("Ran out of input")

    monkeypatch.setattr(tiles, "_sum_tiles", damaged)
    monkeypatch.setattr(fallback, "_failed", False)
    X, y = problem(3, rows=4 * ROWS)
    with pytest.warns(RuntimeWarning, match="Ran out of input.*NUMBA_CACHE_DIR") as warned:
        assert_close(sr.LinearRegression().fit(X, y), least_squares(X, y))
    assert len(warned) == 1


def test_the_setting_is_true_or_false():
    with dask.config.set({"streamreg.compile": "off"}), pytest.raises(ValueError, match="True, False or unset"):
        sr.LinearRegression().fit(*problem(2, rows=10))


def test_a_kernel_runs_where_it_cannot_be_cached():
    assert compiled(eval("lambda x: x + 1"))(1) == 2  # with no source file, numba finds no folder for it
