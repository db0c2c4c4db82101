"""Each feature as streamreg does it, in Python and by command. The answers are those of `script.py`."""

import json
import shutil
import sysconfig
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.contenders import script
from benchmarks.harness import Clock
from benchmarks.reference import coefficients

COMMAND = Path(sysconfig.get_path("scripts"), "streamreg")

FITS: dict[str, tuple[str, dict[str, Any]]] = {
    "ols": ("LinearRegression", {}),
    "ridge": ("Ridge", {"alpha": script.RIDGE}),
    "lasso": ("Lasso", {"alpha": script.LASSO}),
    "gd": ("GDRegressor", {}),
    "sgd": ("SGDRegressor", {"max_iter": 1, "tol": None}),
    "ridge-cv": ("RidgeCV", {"alphas": script.PENALTIES}),
    "lasso-cv": ("LassoCV", {"alphas": script.PENALTIES, "eps": script.EPS}),
}


def in_python(feature: str, data: Path, clock: Clock) -> Any:
    import streamreg as sr

    saved, out = _prepare(feature, data, clock)
    if feature in FITS:
        name, parameters = FITS[feature]
        estimator = getattr(sr, name)(**parameters)
        return coefficients(clock.time(lambda: estimator.fit(data, "y")))
    models = [sr.load(saved)]
    job: Callable[[], Any] = {
        "update": lambda: coefficients(models[0].partial_fit(data)),
        "predict": lambda: models[0].predict(data).compute(),
        "score": lambda: 1 - float(models[0].score(data)),
        "errors": lambda: sr.LinearRegression().fit(data, "y").coef_table("HC1")["se"].to_numpy(),
        "convert": lambda: sr.convert(data, out),
    }[feature]

    def afresh() -> None:
        shutil.rmtree(out, ignore_errors=True)
        models[0] = sr.load(saved)

    answer = clock.time(job, before=afresh)
    return coefficients(sr.LinearRegression().fit(out, "y")) if feature == "convert" else answer


def by_command(feature: str, data: Path, clock: Clock) -> Any:
    import pyarrow.parquet as pq

    import streamreg as sr

    (saved, out), model = _prepare(feature, data, clock), clock.scratch / "model.streamreg"

    def afresh() -> None:
        shutil.rmtree(out, ignore_errors=True)
        shutil.copy(saved, model)

    def printed(*words: Any) -> Any:
        return json.loads(clock.command(COMMAND, *words, "--json", before=afresh))

    if feature == "predict":
        printed("predict", model, data, "-o", out)
        return np.asarray(pq.read_table(out).column(0))
    if feature == "score":
        return 1 - printed("score", model, data)["r2"]
    if feature == "errors":  # as the peers must, it fits too
        line = '"$0" fit "$1" -t y -o "$2" --overwrite -q && "$0" errors "$2" --cov-type HC1 --json'
        return [term["se"] for term in json.loads(clock.command("sh", "-c", line, COMMAND, data, model)).values()]
    if feature == "convert":
        printed("convert", data, "-o", out)
        return coefficients(sr.LinearRegression().fit(out, "y"))
    if feature == "update":
        shown = printed("update", model, data)
    else:
        settings = (f"--set={name}={json.dumps(value)}" for name, value in FITS[feature][1].items())
        shown = printed("fit", data, "--target", "y", "--model", feature, *settings, "-o", model, "--overwrite")
    return [shown["intercept"], *shown["coef"].values()]


def _prepare(feature: str, data: Path, clock: Clock) -> tuple[Path, Path]:
    """A saved model, which for an update lacks the last file, and a place to write to."""
    import streamreg as sr

    files, saved = sorted(data.iterdir()), clock.scratch / "saved.streamreg"
    sr.LinearRegression().fit(files[:-1] if feature == "update" else files, "y").save(saved)
    return saved, clock.scratch / ("out.zarr" if feature == "convert" else "out.parquet")


def start_up(clock: Clock) -> None:
    """Python, and importing the libraries that the command stands on."""
    libraries = "dask, fsspec, pandas, pyarrow.parquet, scipy.linalg, sklearn.base"
    lean = "import gc, sys, types; gc.disable(); sys.modules['scipy.stats'] = types.ModuleType('unused')"
    clock.command(script.PYTHON, "-c", f"{lean}; import {libraries}; gc.freeze()")


def peer_in_python(peer: str, data: Path, line: list[float], clock: Clock) -> Any:
    out = clock.scratch / "out"
    answer = clock.time(lambda: script.PEERS[peer](data, line, out), before=lambda: shutil.rmtree(out, True))
    return _fit_of_array(out) if answer is None else answer


def peer_by_command(peer: str, data: Path, line: list[float], clock: Clock) -> Any:
    import pyarrow.parquet as pq

    out = clock.scratch / "out"
    words = script.PYTHON, "-P", script.__file__, peer, data, json.dumps(line), out
    answer = json.loads(clock.command(*words, before=lambda: shutil.rmtree(out, True)))
    if answer is not None:
        return answer
    return _fit_of_array(out) if out.is_dir() else np.asarray(pq.read_table(out).column(0))


def _fit_of_array(path: Path) -> Any:
    import zarr

    values = np.asarray(zarr.open_array(path))
    return np.linalg.lstsq(np.column_stack([np.ones(len(values)), values[:, :-1]]), values[:, -1])[0]
