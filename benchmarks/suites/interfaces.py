"""Fit, predict and score, on a small and a large input: in Python, on a cluster, by command."""

import json
import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.contenders import ours, scikit
from benchmarks.contenders.job import Job
from benchmarks.datasets import Gaussian
from benchmarks.harness import Case, Clock, Contender, Data, Floats, distance_from

SIZES = {"50,000 × 20": Gaussian(50_000, 20), "4M × 20": Gaussian(4_000_000, 20)}
COMMAND = Path(sysconfig.get_path("scripts"), "streamreg")
SCRIPT = (sys.executable, "-P", Path(__file__).parents[1] / "contenders" / "script.py")


def _fitted(job: Job) -> Any:
    from streamreg import LinearRegression

    return LinearRegression().fit(str(job.path), "y")


def _predict(job: Job, clock: Clock) -> Floats:
    model = _fitted(job)
    return np.asarray(clock.time(lambda: model.predict(str(job.path)).compute()))


def _score(job: Job, clock: Clock) -> float:
    model = _fitted(job)
    return 1 - clock.time(lambda: float(model.score(str(job.path), "y")))


def _polars_predict(job: Job, coefficients: Floats, clock: Clock) -> Floats:
    import polars as pl

    from benchmarks.contenders.script import prediction

    query = pl.scan_parquet(job.path).select(prediction(coefficients.tolist()))
    return clock.time(lambda: query.collect(engine="streaming").to_series().to_numpy())


def _polars_score(job: Job, coefficients: Floats, clock: Clock) -> float:
    import polars as pl

    from benchmarks.contenders.script import prediction

    y = pl.col("y")
    unexplained = ((y - prediction(coefficients.tolist())) ** 2).mean() / y.var(ddof=0)
    query = pl.scan_parquet(job.path).select(unexplained)
    return float(clock.time(lambda: query.collect(engine="streaming").item()))


def _scikit_apply(step: str, job: Job, coefficients: Floats, clock: Clock) -> Any:
    load, model = scikit.LOADERS["polars"](job), scikit.ridge()
    model.intercept_, model.coef_ = coefficients[0], coefficients[1:]
    if step == "predict":
        return clock.time(lambda: model.predict(load()[0]))
    return 1 - clock.time(lambda: model.score(*load()))


def _command_fit(job: Job, clock: Clock) -> list[float]:
    model = clock.scratch / "model.streamreg"
    clock.command(COMMAND, "fit", job.path, "--target", "y", "-o", model, before=_emptier(clock))
    shown = json.loads(subprocess.check_output([COMMAND, "show", model, "--json"]))
    return [shown["intercept"], *(shown["coef"][name] for name in job.table.features)]


def _script_fit(job: Job, clock: Clock) -> Any:
    model = clock.scratch / "model.json"
    clock.command(*SCRIPT, "fit", job.path, model)
    return json.loads(model.read_text())


def _command_predict(job: Job, clock: Clock) -> Floats:
    model, out = clock.scratch / "model.streamreg", clock.scratch / "out.parquet"
    subprocess.check_call([COMMAND, "fit", job.path, "--target", "y", "-o", model])
    clock.command(COMMAND, "predict", model, job.path, "-o", out, before=_emptier(clock, model))
    return _written(out)


def _script_predict(job: Job, coefficients: Floats, clock: Clock) -> Floats:
    model, out = clock.scratch / "model.json", clock.scratch / "out.parquet"
    model.write_text(json.dumps(coefficients.tolist()))
    clock.command(*SCRIPT, "predict", model, job.path, out)
    return _written(out)


def _emptier(clock: Clock, keep: Path | None = None) -> Callable[[], None]:
    # The command does not overwrite the output of the run before.
    def empty() -> None:
        for path in set(clock.scratch.iterdir()) - {keep, None}:
            if path.is_dir():
                shutil.rmtree(path)
            else:
                path.unlink()

    return empty


def _written(out: Path) -> Floats:
    import pyarrow.parquet as pq

    return np.asarray(pq.read_table(out).column(0))


def _in_python(step: str, job: Job, coefficients: Floats) -> list[Contender]:
    run = partial({"fit": ours.fit, "predict": _predict, "score": _score}[step], job)
    if step == "fit":
        peers = [scikit.with_ridge("polars", job)]
    else:
        expression = _polars_predict if step == "predict" else _polars_score
        apply = partial(_scikit_apply, step, job, coefficients)
        peers = [
            Contender("polars expression", partial(expression, job, coefficients)),
            Contender("polars + Ridge", apply, slow=True),
        ]
    return [ours.on_threads(run), ours.on_workers(run), *peers]


def _by_command(step: str, job: Job, coefficients: Floats) -> list[Contender]:
    if step == "fit":
        return [
            Contender("streamreg fit", partial(_command_fit, job), "streamreg"),
            Contender("polars + Ridge script", partial(_script_fit, job)),
        ]
    return [
        Contender("streamreg predict", partial(_command_predict, job), "streamreg"),
        Contender("polars script", partial(_script_predict, job, coefficients)),
    ]


def _case(
    step: str,
    contenders: Callable[[str, Job, Floats], list[Contender]],
    full_size: Gaussian,
    data: Data,
) -> Case:
    table = full_size.scaled(data)
    job = Job(table, table.parquet(data, files=1 if full_size.rows < 10**6 else 8))
    coefficients = table.reference(data)[0]

    def expected() -> Floats:
        if step == "fit":
            return np.asarray(coefficients)
        x, y = table.arrays()
        predicted = coefficients[0] + x @ coefficients[1:]
        # Scores are compared as 1 - R², since any R² is near 1 here.
        return np.asarray(predicted if step == "predict" else np.var(y - predicted) / np.var(y))

    error = distance_from(data.array(f"{table.name}.{step}", expected))
    return Case(contenders(step, job, coefficients), error, [job.path])


CASES = {
    f"{step} {how}, {size}": partial(_case, step, contenders, table)
    for how, contenders, steps in [
        ("in Python", _in_python, ["fit", "predict", "score"]),
        ("by command", _by_command, ["fit", "predict"]),
    ]
    for step in steps
    for size, table in SIZES.items()
}
