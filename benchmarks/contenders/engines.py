"""The peers that need not hold the data in memory: DuckDB, dask and Spark."""

import itertools
import os
from collections.abc import Callable
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.contenders.job import Job
from benchmarks.harness import Clock, Floats
from benchmarks.reference import coefficients


def duckdb_sql(job: Job, clock: Clock) -> Floats:
    """One query for every sum of products."""
    import duckdb

    terms = ["1", *job.columns]
    pairs = itertools.combinations_with_replacement(terms, 2)
    query = f"SELECT {', '.join(f'sum({a} * {b})' for a, b in pairs)} FROM read_parquet(?)"

    def run() -> Floats:
        sums = np.zeros((len(terms), len(terms)))
        found = duckdb.execute(query, [f"{job.path}/*.parquet"]).fetchone()
        sums[np.triu_indices(len(terms))] = found
        return _solve(sums + np.triu(sums, 1).T)

    return clock.time(run)


def dask_array(job: Job, clock: Clock) -> Floats:
    """The normal equations from `X.T @ X`."""
    import dask.array as da

    open_arrays = _dask_arrays(job)

    def run() -> Floats:
        x, y = open_arrays()
        xx, xy, x_sum, y_sum = da.compute(x.T @ x, x.T @ y, x.sum(axis=0), y.sum())
        top = np.r_[len(y), x_sum]
        normal = np.vstack([top, np.column_stack([x_sum, xx])])
        return np.linalg.solve(normal, np.r_[y_sum, xy]).astype(float)

    return clock.time(run)


def dask_ml(job: Job, clock: Clock) -> Floats:
    """Newton's method, the only solver without a penalty, on data persisted in memory."""
    from dask.base import persist
    from dask_ml.linear_model import LinearRegression  # type: ignore[import-untyped]

    # One Newton step solves a quadratic.
    model = LinearRegression(solver="newton", max_iter=0)
    open_arrays = _dask_arrays(job)
    return coefficients(clock.time(lambda: model.fit(*persist(*open_arrays()))))


def spark(job: Job, clock: Clock) -> Floats:
    """MLlib's one-pass normal-equation solver, in a JVM that has already run a small fit."""
    from pyspark.ml.feature import VectorAssembler
    from pyspark.ml.regression import LinearRegression
    from pyspark.sql import SparkSession

    os.environ["SPARK_LOCAL_IP"] = "127.0.0.1"
    settings: dict[str, Any] = {
        "spark.master": "local[*]",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.driver.host": "127.0.0.1",
        "spark.driver.memory": "8g",
        "spark.ui.enabled": "false",
        "spark.local.dir": str(clock.scratch),
        "spark.sql.warehouse.dir": str(clock.scratch),
        "spark.sql.codegen.maxFields": "1000",
    }

    def run(frame: Any) -> Floats:
        rows = VectorAssembler(inputCols=job.table.features, outputCol="features").transform(frame)
        model = LinearRegression(labelCol="y", solver="normal").fit(rows)
        return np.array([model.intercept, *model.coefficients.toArray()])

    with SparkSession.builder.config(map=settings).getOrCreate() as session:
        run(session.read.parquet(str(min(job.path.iterdir()))).limit(1000))
        return clock.time(lambda: run(session.read.parquet(str(job.path))))


def _dask_arrays(job: Job) -> Callable[[], tuple[Any, Any]]:
    import dask.array as da
    import dask.dataframe as dd
    import pyarrow.parquet as pq
    import zarr

    threadpool_limits(1)  # dask's own threads already fill the cores

    def from_zarr() -> tuple[Any, Any]:
        return da.from_zarr(zarr.open_array(job.path / "X")), da.from_zarr(zarr.open_array(job.path / "y"))

    def from_parquet() -> tuple[Any, Any]:
        # Lengths from the footers spare dask a pass.
        files = sorted(job.path.iterdir())
        lengths = [pq.read_metadata(file).num_rows for file in files]
        frame = dd.read_parquet([str(file) for file in files], split_row_groups=False)
        both = frame.to_dask_array(lengths=lengths)
        return both[:, :-1], both[:, -1]

    return from_zarr if job.is_zarr else from_parquet


def _solve(sums: Floats) -> Floats:
    return np.linalg.solve(sums[:-1, :-1], sums[:-1, -1]).astype(float)
