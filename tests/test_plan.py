"""`sr.plan` reads no rows, and its projection holds."""

import subprocess
import sys

import dask
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import streamreg as sr
from streamreg.engine.tasks import Work
from tests.support import make_frame, record_reads, write_parts


@pytest.mark.parametrize(
    ("estimator", "solver", "columns"),
    [
        (None, "direct", 4),
        (sr.Ridge(solver="cg", features=["a"]), "cg", 2),
        (sr.SGDRegressor(), "sgd", 4),
        (sr.LinearRegression(formula="y ~ center(a) + bs(b, df=5)"), "direct", 3),
    ],
)
def test_a_plan_comes_from_metadata(estimator, solver, columns, tmp_path, monkeypatch):
    write_parts(make_frame(500), tmp_path, 5)
    reads = record_reads(monkeypatch)
    plan = sr.plan(tmp_path, "y", estimator=estimator)
    assert (plan.rows, plan.bytes, plan.partitions, plan.solver) == (500, 500 * 8 * columns, 5, solver)
    assert reads == []


def test_the_tasks_are_those_of_the_fit(tmp_path, monkeypatch):
    write_parts(make_frame(1000), tmp_path, 100)
    made, original = [], Work._batches
    monkeypatch.setattr(Work, "_batches", lambda work, *inputs: made.append(work) or original(work, *inputs))
    sr.LinearRegression().fit(tmp_path, "y")
    assert sr.plan(tmp_path, "y").tasks == len(made)


def test_a_plan_refuses_what_a_fit_would(tmp_path):
    make_frame().assign(a=lambda frame: frame.a.shift()).to_parquet(tmp_path / "part.parquet")
    with pytest.raises(sr.DataError, match="column 'a' has 1 missing value"):
        sr.plan(tmp_path, "y")


_PEAK = """
import sys, dask, streamreg as sr
with dask.config.set(num_workers=2):
    sr.LinearRegression().fit(sys.argv[1], "0")
print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it reads peak memory from /proc")
@pytest.mark.parametrize(("rows", "columns"), [(400_000, 32), (5000, 1000)])
def test_the_projected_memory_is_above_the_peak_and_near_it(rows, columns, tmp_path):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(rows, columns))).rename(columns=str)
    frame.to_parquet(tmp_path / "0.parquet", use_dictionary=False)
    for copy in range(1, 6):
        (tmp_path / f"{copy}.parquet").hardlink_to(tmp_path / "0.parquet")
    peak = 1024 * int(subprocess.check_output([sys.executable, "-c", _PEAK, tmp_path]))
    with dask.config.set(num_workers=2):
        assert peak < sr.plan(tmp_path, "0").memory < 2 * peak


def test_a_standardised_ridge_is_planned_in_one_pass_however_wide():
    X, y = sparse.eye_array(1100, format="csr"), np.arange(1100.0)
    assert sr.plan(X, y, estimator=sr.Ridge()).solver == "cg"
    assert sr.plan(X, y, estimator=sr.Ridge(standardize=True)).solver == "direct"


def test_the_projected_memory_counts_the_compiled_kernel(tmp_path):
    write_parts(make_frame(), tmp_path)
    plain = sr.plan(tmp_path, "y").memory
    with dask.config.set({"streamreg.compile": True}):
        assert sr.plan(tmp_path, "y").memory - plain == 100 << 20
