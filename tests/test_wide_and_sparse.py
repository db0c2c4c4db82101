"""Data too wide for the sums: scipy matrices, dask arrays of sparse chunks, and list columns."""

import tracemalloc

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import zarr
from scipy import sparse
from scipy.sparse.linalg import spsolve

import streamreg as sr
from tests.support import assert_close, parameters

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")

PENALTY = 1e-3
MODELS = {
    "ridge": lambda **options: sr.Ridge(lam=PENALTY, **options),
    "gd": lambda **options: sr.GDRegressor(PENALTY, **options),
    "sgd": lambda **options: sr.SGDRegressor(PENALTY, tol=1e-10, **options),
}
each_model = pytest.mark.parametrize("make", MODELS.values(), ids=MODELS)


def skewed(rows, width, entries=5):
    rng = np.random.default_rng(0)
    columns = (width ** rng.random(rows * entries)).astype(int) - 1  # unsorted, and with repeats
    X = sparse.csr_array((rng.normal(1, 1, len(columns)), columns, np.arange(rows + 1) * entries), (rows, width))
    return X, X @ rng.normal(size=width) + 2 + rng.normal(size=rows)


def ridge(X, y):
    """[intercept, *coef], by a sparse factorisation."""
    ones = sparse.hstack([np.ones((len(y), 1)), X], "csc")
    penalty = sparse.diags_array(np.append(0, np.full(X.shape[1], PENALTY * len(y))))
    return spsolve((ones.T @ ones + penalty).tocsc(), ones.T @ y)


def as_lists(X, y):
    cuts = X.indptr[1:-1]
    return pd.DataFrame({"words": np.split(X.indices, cuts), "counts": np.split(X.data, cuts), "y": y})


@each_model
@pytest.mark.parametrize(
    ("container", "width"),
    [("csr", 1200), ("csr", 5000), ("coo", 100), ("dask", 5000), ("lists", 100), ("lists", 5000)],
)
def test_sparse_inputs(make, width, container, tmp_path):
    X, y = skewed(1000, width)
    given = {"csr": (X, y), "coo": (sparse.coo_matrix(X), y)}.get(container)
    if container == "dask":
        given = da.from_array(sparse.csr_matrix(X), (300, width // 2), asarray=False), y
    elif container == "lists":
        as_lists(X, y).to_parquet(tmp_path / "a.parquet", row_group_size=300)
        given = sr.read_sparse(tmp_path, "words", "counts", width), "y"
    model = make().fit(*given)
    assert_close(model, ridge(X, y), 1e-8)
    assert_close(np.asarray(model.predict(given[0])), X @ model.coef_ + model.intercept_)


@each_model
def test_sparse_lists_beside_numbers_and_categories_on_a_cluster(make, client, tmp_path):
    X, y = skewed(1000, 3000)
    age, zone = np.arange(1000.0) % 70, np.arange(1000) % 3
    table = as_lists(X, y + age + zone).assign(age=age, zone=np.array(list("abc"))[zone])
    table.to_parquet(tmp_path / "a.parquet")
    source = sr.read_sparse(tmp_path, "words", "counts", 3000, filters=[("age", "<", 60)])
    make().fit(source, "y").save(tmp_path / "_model")
    model = sr.load(tmp_path / "_model")
    assert model.terms_[:4] == ["age", "zone[T.b]", "zone[T.c]", "words[0]"]
    whole = sparse.hstack([np.column_stack([age, zone == 1, zone == 2]), X], "csr")
    assert_close(model, ridge(whole[age < 60], table["y"][age < 60].to_numpy()), 1e-8)


@pytest.mark.parametrize(
    ("words", "counts", "message"),
    [
        ([0, 3000], [1.0, 1.0], "from 0 to 2,999"),
        ([-1], [1.0], "from 0 to 2,999"),
        ([1, None], [1.0, 1.0], "no nulls"),
        ([1, 2], [1.0], "differ in length"),
        ([1.5], [1.0], "lists of integers"),
        ([1], [None], "missing value"),
        (None, None, "missing value"),
        ([1], [np.inf], "infinite"),
    ],
)
def test_bad_lists_are_refused_by_name(words, counts, message, tmp_path):
    pd.DataFrame({"words": [[], [7], words], "counts": [[], [2.0], counts], "y": [1, 2, 3]}).to_parquet(
        tmp_path / "bad.parquet"
    )
    with pytest.raises(sr.DataError, match=message) as caught:
        sr.Ridge().fit(sr.read_sparse(tmp_path, "words", "counts", 3000), "y")
    assert "bad.parquet" in str(caught.value)


def test_lists_without_values_are_ones_and_null_lists_can_be_dropped(tmp_path):
    pd.DataFrame({"tags": [[], None, [7], [7, 7]], "y": [1, 50, 3, 5]}).to_parquet(tmp_path / "a.parquet")
    model = sr.LinearRegression(missing="drop").fit(sr.read_sparse(tmp_path, "tags", None, 3000), "y")
    assert_close(model, np.append(1, 2 * (np.arange(3000) == 7)))


@each_model
def test_embeddings(make, tmp_path):
    X, y = skewed(300, 8)
    pd.DataFrame({"vector": list(X.toarray()), "y": y}).to_parquet(tmp_path / "a.parquet")
    assert_close(make().fit(tmp_path, "y"), ridge(X, y), 1e-8)


def test_a_fit_by_passes_refreshes_but_does_not_add(tmp_path):
    X, y = skewed(600, 3000)
    as_lists(X[:300], y[:300]).to_parquet(tmp_path / "a.parquet")
    model = MODELS["ridge"]().fit(sr.read_sparse(tmp_path, "words", "counts", 3000), "y")
    as_lists(X[300:], y[300:]).to_parquet(tmp_path / "b.parquet")
    with pytest.raises(sr.DataError, match="keeps no sums"):
        model.partial_fit()
    assert_close(model.refresh(), ridge(X, y), 1e-8)


@pytest.mark.parametrize("options", [{}, {"batch_size": 64}, {"learning_rate": 0.02, "batch_size": 1, "average": 1}])
def test_wide_updates_approach_the_exact_fit(options):
    X, y = skewed(60_000, 3000)
    model = sr.SGDRegressor(PENALTY, **options)
    for first in range(0, 60_000, 10_000):
        model.partial_fit(X[first : first + 10_000], y[first : first + 10_000])

    def objective(found):
        return np.mean((X @ found[1:] + found[0] - y) ** 2) + PENALTY * found[1:] @ found[1:]

    assert objective(parameters(model)) < 1.05 * objective(parameters(MODELS["ridge"]().fit(X, y)))


def test_memory_follows_the_width_not_its_square(tmp_path):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(300, 20_000)), rng.normal(size=300)
    stored = zarr.create_array(tmp_path / "X", data=X, chunks=(15, 20_000), compressors=None)
    tracemalloc.start()
    model = sr.LinearRegression(solver="cg").fit(stored, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    centred = X - X.mean(axis=0)
    assert_close(model.coef_, centred.T @ np.linalg.lstsq(centred @ centred.T, y - y.mean(), rcond=1e-10)[0], 1e-8)
    assert peak < X.nbytes
