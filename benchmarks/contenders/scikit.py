"""scikit-learn, on data that another library has loaded whole."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from benchmarks.contenders.job import Job
from benchmarks.harness import Clock, Contender, Floats
from benchmarks.reference import coefficients

# Imports a library, and returns the function that loads X, y and the weights with it.
Loader: TypeAlias = Callable[[Job], Callable[[], tuple[Any, Any, Any]]]


def ridge(alpha: float = 0.0) -> Any:
    """Its fastest least squares: Cholesky, centring in place, with no check for NaN."""
    import sklearn
    from sklearn.linear_model import Ridge

    sklearn.set_config(assume_finite=True)
    return Ridge(alpha=alpha, solver="cholesky", copy_X=False)


def linear_regression() -> Any:
    """Its SVD solver, for ill-conditioned data; the default cutoff would drop real directions."""
    import sklearn
    from sklearn.linear_model import LinearRegression

    sklearn.set_config(assume_finite=True)
    return LinearRegression(copy_X=False, tol=1e-11)


def defaults() -> Any:
    """`LinearRegression()`, as most people call it."""
    from sklearn.linear_model import LinearRegression

    return LinearRegression()


def fit(loader: Loader, estimator: Callable[[], Any], job: Job, clock: Clock) -> Floats:
    """From stored files to coefficients."""
    load, model = loader(job), estimator()
    return coefficients(clock.time(lambda: model.fit(*load())))


def with_ridge(library: str, job: Job, *, slow: bool = False) -> Contender:
    """The row for loading with `library` and fitting `Ridge`."""
    return Contender(f"{library} + Ridge", partial(fit, LOADERS[library], ridge, job), slow=slow)


def _pandas(job: Job) -> Callable[[], tuple[Any, Any, Any]]:
    import pandas as pd

    def load() -> tuple[Any, Any, Any]:
        frame = pd.read_parquet(job.path, columns=job.columns)
        if job.table.kind == "nullable":
            frame = frame.dropna()
        return frame[job.table.features], frame[job.target], frame.get("weight")

    return load


def _polars(job: Job) -> Callable[[], tuple[Any, Any, Any]]:
    import polars as pl

    def load() -> tuple[Any, Any, Any]:
        query = pl.scan_parquet(job.path).select(job.columns)
        frame = (query.drop_nulls() if job.table.kind == "nullable" else query).collect()
        weight = frame["weight"].to_numpy() if job.table.weighted else None
        x = frame.select(job.table.features).to_numpy(writable=True)
        return x, frame[job.target].to_numpy(writable=True), weight

    return load


def _zarr(job: Job) -> Callable[[], tuple[Any, Any, Any]]:
    import zarr

    return lambda: (zarr.open_array(job.path / "X")[:], zarr.open_array(job.path / "y")[:], None)


def _tensorstore(job: Job) -> Callable[[], tuple[Any, Any, Any]]:
    import tensorstore as ts

    def read(name: str) -> Floats:
        array = ts.open({"driver": "zarr3", "kvstore": (job.path / name).as_uri()}).result()
        return np.asarray(array.read().result())

    return lambda: (read("X"), read("y"), None)


LOADERS: dict[str, Loader] = {
    "pandas": _pandas,
    "polars": _polars,
    "zarr": _zarr,
    "tensorstore": _tensorstore,
}
