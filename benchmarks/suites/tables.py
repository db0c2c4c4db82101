"""Tables as they are found: CSV, converting it, and an object store that is slow to answer."""

import shutil
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.contenders import floors, ours, scikit
from benchmarks.contenders.job import Job
from benchmarks.datasets import Gaussian
from benchmarks.harness import Case, Clock, Contender, Data, Floats, distance_from
from benchmarks.object_store import BUCKET, Proxy, s3_server, storage_options
from benchmarks.reference import coefficients

TABLE = Gaussian(2_000_000, 32)
NO_DELAY = "streamreg, no delay"


def _csv(table: Gaussian, data: Data) -> Path:
    import polars as pl

    return data.cached(f"{table.name}.csv", lambda path: pl.DataFrame(table.generate()).write_csv(path))


def _polars(job: Job) -> Callable[[], tuple[Any, Any, Any]]:
    import polars as pl

    def load() -> tuple[Any, Any, Any]:
        frame = pl.read_csv(job.path)
        return frame.drop("y").to_numpy(writable=True), frame["y"].to_numpy(writable=True), None

    return load


def _pandas(job: Job) -> Callable[[], tuple[Any, Any, Any]]:
    import pandas as pd

    def load() -> tuple[Any, Any, Any]:
        frame = pd.read_csv(job.path, engine="pyarrow")
        return frame.drop(columns="y"), frame["y"], None

    return load


def _fit_csv(data: Data) -> Case:
    table = TABLE.scaled(data)
    job = Job(table, _csv(table, data))
    contenders = [
        ours.on_threads(partial(ours.fit, job)),
        floors.of_csv(job.path, len(job.columns)),
        Contender("polars + Ridge", partial(scikit.fit, _polars, scikit.ridge, job)),
        Contender("pandas + Ridge", partial(scikit.fit, _pandas, scikit.ridge, job), slow=True),
    ]
    return Case(contenders, distance_from(table.reference(data)), [job.path])


def _converter(library: str) -> Callable[[str, str], object]:
    if library == "streamreg":
        from streamreg import convert

        return convert
    if library == "polars":
        import polars as pl

        return lambda source, out: pl.scan_csv(source).sink_parquet(out, compression="snappy")
    import duckdb

    return lambda source, out: duckdb.sql(f"FROM '{source}'").write_parquet(out)


def _convert(library: str, source: Path, clock: Clock) -> Floats:
    """Its answer is the fit of what it wrote."""
    convert, out = _converter(library), clock.scratch / "out" / "table.parquet"

    def clear() -> None:
        shutil.rmtree(out.parent, ignore_errors=True)
        out.parent.mkdir()

    clock.time(lambda: convert(str(source), str(out)), before=clear)
    from streamreg import LinearRegression

    return coefficients(LinearRegression().fit(out, "y"))


def _conversion(data: Data) -> Case:
    table = TABLE.scaled(data)
    source = _csv(table, data)
    contenders = [
        ours.on_threads(partial(_convert, "streamreg", source)),
        floors.of_csv(source, table.columns + 1, writing=True),
        *(Contender(library, partial(_convert, library, source)) for library in ("polars", "DuckDB")),
    ]
    return Case(contenders, distance_from(table.reference(data)), [source])


def _fit_on_s3(path: Path, delay: float, clock: Clock) -> Floats:
    import s3fs

    import streamreg as sr

    read = {".parquet": sr.read_parquet, ".zarr": sr.read_zarr, ".csv": sr.read_csv}[path.suffix]
    url = f"s3://{BUCKET}/{path.name}"
    with s3_server(clock.scratch) as port, Proxy(port, delay) as proxy:
        s3fs.S3FileSystem(**storage_options(port)).put(str(path), url, recursive=True, batch_size=8)
        source, model = read(url, storage_options=storage_options(proxy.port)), sr.LinearRegression()
        clock.time(lambda: model.fit(source, "y"), before=proxy.requests.clear)
        server = "SeaweedFS" if shutil.which("weed") else "moto"
        clock.note = f"{len(proxy.requests):,} requests; the memory includes {server}"
    return coefficients(model)


def _latency(stored: Callable[[Gaussian, Data], Path], data: Data) -> Case:
    table = TABLE.scaled(data)
    path = stored(table, data)
    contenders = [
        Contender("streamreg, 20 ms a request", partial(_fit_on_s3, path, 0.02), "streamreg", versus=NO_DELAY),
        Contender(NO_DELAY, partial(_fit_on_s3, path, 0), "streamreg"),
    ]
    return Case(contenders, distance_from(table.reference(data)))


CASES = {
    "fit CSV, 2M × 32": _fit_csv,
    "convert CSV to parquet, 2M × 32": _conversion,
    "S3, 16 parquet files, 2M × 32": partial(_latency, Gaussian.parquet),
    "S3, 500 parquet files, 2M × 32": partial(_latency, partial(Gaussian.parquet, files=500)),
    "S3, zarr, 2M × 32": partial(_latency, Gaussian.zarr),
    "S3, CSV, 2M × 32": partial(_latency, _csv),
}
