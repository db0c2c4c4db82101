"""Cross-validation beside a plain fit, and robust standard errors beside statsmodels and pyfixest."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.contenders import ours
from benchmarks.contenders.job import Job
from benchmarks.datasets import TALL, Gaussian, write_parquet
from benchmarks.harness import Case, Clock, Contender, Data, Floats, distance_from
from benchmarks.reference import coefficients, robust_errors

# Each row's cluster is drawn at random, so that every cluster is spread over all the files.
CLUSTERS = {"firm": 10_000, "person": 1_000_000}


def _cross_validated(name: str, job: Job, clock: Clock) -> Floats:
    import streamreg

    # The smallest penalties change nothing at this size, so the right choice is the least-squares fit.
    options = {"eps": 1e-9} if name == "LassoCV" else {}
    model = getattr(streamreg, name)(alphas=100, cv=5, **options)
    return coefficients(clock.time(lambda: model.fit(str(job.path), "y")))


def _selection(data: Data) -> Case:
    table = TALL.scaled(data)
    job = Job(table, table.parquet(data))
    contenders = [ours.on_threads(partial(ours.fit, job), versus=None)]
    for name in ("RidgeCV", "LassoCV"):
        run = partial(_cross_validated, name, job)
        contenders.append(Contender(f"streamreg {name}", run, "streamreg", versus="streamreg"))
    return Case(contenders, distance_from(table.reference(data)), [job.path], tolerance=1e-3)


def _labels(table: Gaussian) -> dict[str, Any]:
    rng = np.random.default_rng(1)
    return {
        name: rng.integers(count * table.rows // TALL.rows + 2, size=table.rows) for name, count in CLUSTERS.items()
    }


def _write_panel(table: Gaussian, path: Path) -> None:
    import pyarrow as pa

    write_parquet(pa.table(table.generate() | _labels(table)), path, 16)


def _reference(table: Gaussian, fit: Floats, cluster: str | None) -> Floats:
    columns = table.generate()
    y = columns.pop("y")
    x = np.array([np.ones(table.rows), *columns.values()])
    del columns
    return robust_errors(x, y - fit.ravel() @ x, _labels(table)[cluster] if cluster else None)


def _streamreg(job: Job, cluster: str | None, clock: Clock) -> Any:
    from streamreg import LinearRegression

    def run() -> Any:
        model = LinearRegression(features=job.table.features).fit(str(job.path), "y")
        return model.coef_table("cluster" if cluster else "HC1", cluster)["se"].to_numpy()

    return clock.time(run)


def _reader(job: Job, cluster: str | None) -> Callable[[], Any]:
    import polars as pl

    return partial(pl.read_parquet, job.path, columns=job.columns + [cluster] * bool(cluster))  # type: ignore[list-item]


def _statsmodels(job: Job, cluster: str | None, clock: Clock) -> Any:
    import polars as pl
    from statsmodels.regression.linear_model import OLS

    read = _reader(job, cluster)

    def run() -> Any:
        frame = read()
        x, y = frame.select(pl.lit(1.0), *job.table.features).to_numpy(), frame["y"].to_numpy()
        options = (
            {"cov_type": "cluster", "cov_kwds": {"groups": frame[cluster].to_numpy()}}
            if cluster
            else {"cov_type": "HC1"}
        )
        del frame
        return OLS(y, x, hasconst=True).fit(**options).bse

    return clock.time(run)


def _pyfixest(job: Job, cluster: str | None, clock: Clock) -> Any:
    from pyfixest import feols

    read, formula = _reader(job, cluster), f"y ~ {' + '.join(job.table.features)}"
    vcov = {"CRV1": cluster} if cluster else "HC1"
    return clock.time(lambda: feols(formula, read().to_pandas(), vcov=vcov, copy_data=False, lean=True).se().to_numpy())


def _errors(cluster: str | None, data: Data) -> Case:
    table = TALL.scaled(data)
    job = Job(table, data.cached(f"{table.name}-clustered.parquet", partial(_write_panel, table)))
    expected = data.array(f"{table.name}-{cluster}.errors", lambda: _reference(table, table.reference(data), cluster))
    contenders = [
        ours.on_threads(partial(_streamreg, job, cluster), versus=None),
        Contender("polars + statsmodels", partial(_statsmodels, job, cluster)),
        Contender("polars + pyfixest", partial(_pyfixest, job, cluster)),
    ]
    return Case(contenders, distance_from(expected), [job.path])


CASES = {
    "5 folds × 100 penalties, 8M × 32": _selection,
    "fit and HC1 errors, 8M × 32": partial(_errors, None),
    "fit and errors in 10,000 clusters, 8M × 32": partial(_errors, "firm"),
    "fit and errors in 1M clusters, 8M × 32": partial(_errors, "person"),
}
