"""Every feature on a small and a large input: in Python, on two workers, and by command."""

from functools import partial
from typing import Any

import numpy as np

from benchmarks.contenders import features, floors, ours, script
from benchmarks.contenders.job import Job
from benchmarks.datasets import Gaussian
from benchmarks.harness import Case, Contender, Data, Floats, distance_from
from benchmarks.reference import robust_errors

SIZES = {"50,000 × 20": (Gaussian(50_000, 20), 2), "4M × 20": (Gaussian(4_000_000, 20), 8)}

# No peer updates exactly or descends on the full batch: their fastest way to those answers is a fit.
PEERS = {
    "ols": ["polars + Ridge(0)"],
    "ridge": ["polars + Ridge"],
    "lasso": ["polars + Lasso"],
    "gd": ["polars + Ridge(0)"],
    "sgd": ["polars + SGDRegressor"],
    "ridge-cv": ["polars + RidgeCV"],
    "lasso-cv": ["polars + LassoCV"],
    "update": ["polars + Ridge(0)"],
    "predict": ["polars, predicting"],
    "score": ["polars, scoring"],
    "errors": ["polars + statsmodels", "polars + pyfixest"],
    "convert": ["dask"],
}
# These are held against the least-squares fit, which they only approach.
_NEARLY = {"sgd": 0.1, "ridge-cv": 1e-2, "lasso-cv": 1e-2}


def _expected(feature: str, table: Gaussian, line: Floats) -> Any:
    x, y = table.arrays()
    predicted = line[0] + x @ line[1:]
    if feature in ("predict", "score"):
        return predicted if feature == "predict" else np.var(y - predicted) / np.var(y)
    if feature == "errors":
        return robust_errors(np.vstack([np.ones(len(y)), x.T]), y - predicted)
    centred = x - x.mean(axis=0)
    gram, cross = centred.T @ centred, centred.T @ y
    if feature == "ridge":
        slopes = np.linalg.solve(gram + script.RIDGE * np.eye(len(gram)), cross)
    else:  # the lasso, by plain coordinate descent
        slopes = np.zeros(len(gram))
        for j in np.tile(np.arange(len(gram)), 100):
            pull = cross[j] - gram[j] @ slopes + gram[j, j] * slopes[j]
            slopes[j] = np.sign(pull) * max(0, abs(pull) - script.LASSO * len(y)) / gram[j, j]
    return np.append(y.mean() - x.mean(axis=0) @ slopes, slopes)


def _in_python(feature: str, job: Job, line: list[float]) -> list[Contender]:
    run = partial(features.in_python, feature, job.path)
    floor = [] if feature in ("update", "errors", "convert") else [floors.of(job, feature)]
    peers = [Contender(peer, partial(features.peer_in_python, peer, job.path, line)) for peer in PEERS[feature]]
    return [ours.on_threads(run), ours.on_workers(run), *floor, *peers]


def _by_command(feature: str, job: Job, line: list[float]) -> list[Contender]:
    peers = ["polars, writing predictions"] if feature == "predict" else PEERS[feature]
    return [
        Contender("streamreg", partial(features.by_command, feature, job.path), "streamreg", versus="imports"),
        *([Contender("imports", features.start_up, "floor")] if feature == "ols" else []),
        *(Contender(peer, partial(features.peer_by_command, peer, job.path, line)) for peer in peers),
    ]


def _case(feature: str, contenders: Any, full_size: Gaussian, files: int, data: Data) -> Case:
    table = full_size.scaled(data)
    job, line = Job(table, table.parquet(data, files)), table.reference(data)[0]
    expected = line
    if feature in ("ridge", "lasso", "predict", "score", "errors"):
        expected = data.array(f"{table.name}.{feature}", partial(_expected, feature, table, line))
    return Case(
        contenders(feature, job, line.tolist()), distance_from(expected), [job.path], _NEARLY.get(feature, 1e-6)
    )


CASES = {
    f"{feature} {how}, {size}": partial(_case, feature, contenders, *stored)
    for how, contenders in {"in Python": _in_python, "by command": _by_command}.items()
    for feature in PEERS
    for size, stored in SIZES.items()
}
