"""The main job, from 2 GB of stored files to coefficients, beside every peer."""

from functools import partial

from benchmarks.contenders import engines, floors, ours, profiled, scikit
from benchmarks.contenders.job import Job
from benchmarks.datasets import TALL, WIDE, Gaussian
from benchmarks.harness import Case, Contender, Data, distance_from


def _parquet(full_size: Gaussian, data: Data) -> Case:
    table = full_size.scaled(data)
    job = Job(table, table.parquet(data))
    peers = [
        scikit.with_ridge("polars", job),
        scikit.with_ridge("pandas", job),
        Contender("DuckDB SQL", partial(engines.duckdb_sql, job), slow=True),
        Contender("Spark MLlib", partial(engines.spark, job), slow=True),
    ]
    return _case(job, peers, data)


def _zarr(full_size: Gaussian, data: Data) -> Case:
    table = full_size.scaled(data)
    job = Job(table, table.zarr(data))
    return _case(job, [scikit.with_ridge("tensorstore", job), scikit.with_ridge("zarr", job)], data)


def _case(job: Job, peers: list[Contender], data: Data) -> Case:
    contenders = [
        ours.on_threads(partial(ours.fit, job)),
        ours.on_workers(partial(ours.fit, job)),
        profiled.of(partial(ours.fit, job)),
        floors.of(job),
        *peers,
        Contender("dask.array", partial(engines.dask_array, job)),
        Contender("dask-ml", partial(engines.dask_ml, job), slow=True),
    ]
    return Case(contenders, distance_from(job.table.reference(data)), [job.path])


CASES = {
    "parquet, 8M × 32": partial(_parquet, TALL),
    "parquet, 1M × 256": partial(_parquet, WIDE),
    "zarr, 8M × 32": partial(_zarr, TALL),
    "zarr, 1M × 256": partial(_zarr, WIDE),
}
