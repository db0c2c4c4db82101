"""Inputs that nothing was tuned to, of 1 to 1.5 GB, each beside its fastest peers."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from benchmarks.contenders import engines, floors, in_memory, ours, profiled, scikit
from benchmarks.contenders.job import Job
from benchmarks.datasets import Gaussian
from benchmarks.harness import Case, Contender, Data, distance_from

PLAIN = Gaussian(3_000_000, 40)


def _ours(run: Callable[..., Any]) -> list[Contender]:
    return [ours.on_threads(run), profiled.of(run)]


def _parquet(full_size: Gaussian, data: Data, files: int = 8, **options: Any) -> Case:
    table = full_size.scaled(data)
    job = Job(table, table.parquet(data, min(files, table.rows), **options))
    contenders = [*_ours(partial(ours.fit, job)), floors.of(job), *_parquet_peers(job)]
    # Peers compute on float32 in float32, and are not ruled out for it.
    tolerance = 1e-3 if table.kind == "float32" else 1e-6
    return Case(contenders, distance_from(table.reference(data)), [job.path], tolerance)


def _parquet_peers(job: Job) -> list[Contender]:
    def after_polars(name: str, estimator: Callable[[], Any]) -> Contender:
        run = partial(scikit.fit, scikit.LOADERS["polars"], estimator, job)
        return Contender(f"polars + {name}", run)

    peers = [scikit.with_ridge("polars", job), scikit.with_ridge("pandas", job)]
    if job.table.kind == "duplicated":
        # A slight penalty picks the minimum-norm solution at the price of Cholesky.
        return [after_polars("Ridge(1e-7 n)", partial(scikit.ridge, 1e-7 * job.table.rows))]
    if job.table.kind == "collinear":
        return [peers[0], after_polars("LinearRegression", scikit.linear_regression)]
    if len(job.columns) < 10:
        peers.append(Contender("DuckDB SQL", partial(engines.duckdb_sql, job)))
    table = job.table
    if table.kind != "nullable" and table.targets == 1 and not (table.weighted or table.used):
        peers.append(Contender("dask.array", partial(engines.dask_array, job)))
    return peers


def _zarr(data: Data, chunk_columns: int | None = None, shard_chunks: int = 1) -> Case:
    table = PLAIN.scaled(data)
    job = Job(table, table.zarr(data, chunk_columns, shard_chunks))
    contenders = [
        *_ours(partial(ours.fit, job)),
        floors.of(job),
        scikit.with_ridge("tensorstore", job),
        scikit.with_ridge("zarr", job),
        Contender("dask.array", partial(engines.dask_array, job)),
    ]
    return Case(contenders, distance_from(table.reference(data)), [job.path])


def _in_memory(form: in_memory.Form, data: Data) -> Case:
    table = PLAIN.scaled(data)
    contenders = [
        *_ours(partial(in_memory.streamreg, form, table)),
        Contender("floor", partial(in_memory.floor, table), "floor"),
        Contender("Ridge", partial(in_memory.scikit_learn, scikit.ridge, form, table)),
    ]
    return Case(contenders, distance_from(table.reference(data)))


def _tiny(data: Data) -> Case:
    table, form = Gaussian(1000, 10), in_memory.row_major
    peer = "LinearRegression()"
    contenders = [
        ours.on_threads(partial(in_memory.streamreg, form, table), versus=peer),
        Contender(peer, partial(in_memory.scikit_learn, scikit.defaults, form, table)),
        Contender("Ridge", partial(in_memory.scikit_learn, scikit.ridge, form, table)),
    ]
    return Case(contenders, distance_from(table.reference(data)), repeats=300)


CASES: dict[str, Callable[[Data], Case]] = {
    "30M × 3": partial(_parquet, Gaussian(30_000_000, 3)),
    "3M × 40, snappy": partial(_parquet, PLAIN),
    "150,000 × 700": partial(_parquet, Gaussian(150_000, 700)),
    "36,000 × 3,000": partial(_parquet, Gaussian(36_000, 3000), files=2),
    "float32, 6M × 40": partial(_parquet, Gaussian(6_000_000, 40, "float32")),
    "integers": partial(_parquet, replace(PLAIN, kind="integer")),
    "nulls in 8% of rows": partial(_parquet, replace(PLAIN, kind="nullable")),
    "uncompressed": partial(_parquet, PLAIN, compression="none"),
    "zstd": partial(_parquet, PLAIN, compression="zstd"),
    "gzip": partial(_parquet, PLAIN, compression="gzip"),
    "lz4": partial(_parquet, PLAIN, compression="lz4"),
    "one file, 12M × 12": partial(_parquet, Gaussian(12_000_000, 12), files=1),
    "4,000 files": partial(_parquet, PLAIN, files=4000),
    "5 of 500 columns": partial(_parquet, Gaussian(360_000, 500, used=5)),
    "duplicated columns": partial(_parquet, replace(PLAIN, kind="duplicated")),
    "nearly collinear columns": partial(_parquet, replace(PLAIN, kind="collinear")),
    "weights": partial(_parquet, replace(PLAIN, weighted=True)),
    "20 targets": partial(_parquet, Gaussian(2_100_000, 40, targets=20)),
    "zarr, chunks of rows": _zarr,
    "zarr, chunks of 5 columns": partial(_zarr, chunk_columns=5),
    "zarr, shards of 8 chunks": partial(_zarr, shard_chunks=8),
    "numpy in memory": partial(_in_memory, in_memory.row_major),
    "pandas in memory": partial(_in_memory, in_memory.pandas_frame),
    "polars in memory": partial(_in_memory, in_memory.polars_frame),
    "1,000 × 10 in memory": _tiny,
}
