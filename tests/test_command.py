"""The `streamreg` command, as a user meets it."""

import json
import os
import shlex
import signal
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm

import streamreg as sr
from streamreg.cli.inputs import models
from streamreg.cli.main import main
from streamreg.cli.startup import postponed
from tests.clusters import COMMAND, Processes, eventually, free_port
from tests.support import assert_close, exact_fit, frame_fit, make_frame, write_parts


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs a command line in a folder with data/, checks its exit code, and returns what it printed."""
    write_parts(make_frame(), tmp_path / "data")
    monkeypatch.chdir(tmp_path)
    handler = signal.getsignal(signal.SIGTERM)

    def command(line, code=0):
        try:
            ended = main(shlex.split(line))
        except SystemExit as stop:
            ended = stop.code
        out, err = capsys.readouterr()
        assert ended == code, err
        return json.loads(out) if "--json" in line else out + err

    yield command
    signal.signal(signal.SIGTERM, handler)


def numbers(shown):
    return [shown["intercept"], *shown["coef"].values()]


def printed_and_imported(line):
    done = subprocess.run(
        [sys.executable, "-X", "importtime", *COMMAND[1:], *line.split()], capture_output=True, text=True
    )
    return done.stdout, {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}


def test_help_imports_nothing_heavy():
    printed, imported = printed_and_imported("--help")
    assert "exit codes" in printed
    assert not {"numpy", "dask", "pyarrow"} & imported


@pytest.mark.usefixtures("run")
def test_a_command_imports_the_slowest_libraries_only_if_it_needs_them():
    printed, imported = printed_and_imported("fit data -t y -o plain")
    assert "LinearRegression on 200 rows" in printed
    assert not {"scipy.stats._stats_py", "numba", "distributed", "zarr"} & imported
    printed, imported = printed_and_imported("score plain data")
    assert "R² = 0.9" in printed
    assert not {"dask.array", "distributed"} & imported
    printed, imported = printed_and_imported("fit data -t y --model lasso -o lasso")
    assert "Lasso on 200 rows" in printed
    assert "scipy.stats._stats_py" in imported


def test_a_postponed_module_loads_when_something_is_taken_from_it(tmp_path, monkeypatch):
    (tmp_path / "slow_to_load.py").write_text("import os; os.environ['LOADED'] = 'yes'; answer = 42")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("LOADED", "no")
    with postponed("slow_to_load"):
        import slow_to_load

        assert os.environ["LOADED"] == "no"
        from slow_to_load import answer
    assert answer == slow_to_load.answer == 42


def test_fit_and_show(run, tmp_path):
    assert "LinearRegression on 200 rows" in run("fit data --target y -o model")
    shown = run("show model --json")
    assert (list(shown["coef"]), shown["n_samples"]) == (["a", "b", "c"], 200)
    assert_close(numbers(shown), frame_fit(make_frame()))
    assert "R²" in run("show model --summary")
    assert not list(tmp_path.glob(".*checkpoint*"))


def test_score_and_errors(run):
    frame = make_frame()
    oracle = sm.OLS(frame["y"], sm.add_constant(frame[["a", "b", "c"]]))
    frame.assign(firm=frame.index % 9).to_parquet("panel.parquet")
    run("fit panel.parquet -t y --features a,b,c -o model")
    assert_close([run("score model data --json")["r2"]], [oracle.fit().rsquared])
    for flags, options in {
        "": {},
        "--cov-type HC1": {"cov_type": "HC1"},
        "--cluster firm": {"cov_type": "cluster", "cov_kwds": {"groups": frame.index % 9}},
    }.items():
        assert_close([term["se"] for term in run(f"errors model {flags} --json").values()], oracle.fit(**options).bse)
    run("fit data -t y,c -o two")
    assert list(run("errors two --json")["c"]) == ["Intercept", "a", "b"]
    assert "c: Intercept" in run("errors two")
    assert "DATA is read only for" in run("errors two data", 2)
    run("fit data -t y --model lasso -o lasso")
    assert "without a penalty" in run("errors lasso")
    assert "ridge-cv" in run("fit data -t y --model rigde -o other", 2)


def test_options_reach_the_estimator_and_the_reader(run):
    shown = run("fit data -t y --features a,b --weight c --model ridge --alpha 7 --filter c '>' 2.5 -o m --json")
    kept = make_frame().query("c > 2.5")
    assert_close(numbers(shown), exact_fit(kept[["a", "b"]], kept.y, kept.c, alpha=7))
    assert list(run("fit data --formula 'y ~ a:b' -o f --json")["coef"]) == ["a:b"]
    both = run("fit data -t y,c --no-intercept -o two --json")
    assert (both["intercept"], list(both["coef"]["c"])) == ({"y": 0, "c": 0}, ["a", "b"])


@pytest.mark.parametrize("name", models())
def test_every_model(run, name):
    shown = run(f"fit data -t y --model {name} -o model --json")
    assert shown == run("show model --json")
    assert_close(numbers(shown), models()[name]().fit("data", "y"))


def test_nothing_is_overwritten_unasked(run, tmp_path):
    run("fit data -t y -o model")
    run("predict model data -o out")
    before = (tmp_path / "model").read_bytes()
    assert "--overwrite" in run("fit data -t a -o model", 5)
    assert "--overwrite" in run("predict model data -o out", 5)
    assert "--overwrite" in run("convert data -o out", 5)
    run("fit data -t absent -o model --overwrite", 3)
    assert (tmp_path / "model").read_bytes() == before
    assert run("fit data -t a -o model --overwrite --json")["target"] == "a"


def test_update_and_refresh(run, tmp_path):
    run("fit data -t y -o model")
    assert "Nothing new" in run("update model")
    (more := make_frame(50, seed=1)).to_parquet("data/more.parquet")
    updated = run("update model --json")
    assert updated["rows_added"] == 50
    assert_close(numbers(run("show model --json")), frame_fit(pd.concat([make_frame(), more])))
    more[:10].to_parquet("data/more.parquet")
    assert "--refresh" in run("update model", 3)
    assert "-40 rows" in run("update model data --refresh")


def test_convert_predict_and_plan(run):
    frame = make_frame().rename_axis("id")
    frame.to_csv("data.txt", sep="|")
    assert run("convert data.txt --format csv --read 'delimiter=|' -o data.zarr --json")["rows"] == 200
    assert run("plan data.zarr -t y --json")["rows"] == 200
    run("fit data.zarr -t y --features a,b,c -o model")
    run("predict model data.zarr --keys id -o out")
    written, (intercept, *coef) = pd.read_parquet("out"), frame_fit(frame)
    assert written["id"].tolist() == list(range(200))
    np.testing.assert_allclose(written["prediction"], intercept + frame[["a", "b", "c"]] @ coef)


@pytest.mark.parametrize(
    ("line", "code", "message"),
    [
        ("fit data -o m", 2, "--target"),
        ("fit data -t y --alpha 1 -o m", 2, "--model ols takes no 'alpha'"),
        ("fit data -t y --model ridge --alpha -1 -o m", 2, "penalty"),
        ("fit data -t y --model sgd --set max_iter=many -o m", 2, "max_iter"),
        ("fit data -t y --read sep=, -o m", 2, "takes no 'sep'"),
        ("fit data -t y --workers 0 -o m", 2, "whole number"),
        ("fit data -t y --detach -o m", 2, "needs --scheduler"),
        ("fit data -t y --scheduler tcp://127.0.0.1:1 --tls-cert c -o m", 2, "TLS needs"),
        ("fit data -t y --scheduler tls://127.0.0.1:1 -o m", 4, "--tls-cert"),
        ("fit data -t y -o data", 5, "is a folder"),
        ("fit nowhere -t y -o m", 3, "no such file"),
        ("fit data -t fare -o m", 3, "'fare'"),
        ("fit data --formula 'y ~ (a' -o m", 3, "formula"),
        ("show nothing", 3, "cannot read the model"),
        ("show data/part-000.parquet", 3, "not a streamreg model"),
        ("watch nothing", 3, "cannot read the model"),
        ("status nothing", 3, "no fit was submitted"),
    ],
)
def test_mistakes_get_a_message_and_a_code(run, line, code, message):
    assert message in run(line, code)


def test_a_failed_fit_does_not_block_its_correction(run, tmp_path):
    write_parts(make_frame(1000), tmp_path / "long", 100)
    make_frame(10).assign(a=np.nan).to_parquet("long/z.parquet", write_statistics=False)
    assert "Pass --missing drop" in run("fit long -t y -o model", 3)
    assert list(tmp_path.glob(".*checkpoint"))
    assert run("fit long -t y --missing drop -o model --json")["n_samples_dropped"] == 10
    assert not list(tmp_path.glob(".*checkpoint"))


def test_local_workers(run):
    done = subprocess.run([*COMMAND, *shlex.split("fit data -t y --workers 2 -o m --json")], capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"")
    assert_close(numbers(json.loads(done.stdout)), frame_fit(make_frame()))


@pytest.mark.parametrize("estimator", [sr.LinearRegression, sr.SGDRegressor])
def test_an_update_can_pass_over_a_file_that_fails_only_when_read(run, estimator):
    model = estimator().fit("data", "y")
    make_frame(10).assign(a=np.inf).to_parquet("data/bad.parquet")
    make_frame(30).to_parquet("data/good.parquet")
    with pytest.warns(sr.SkippedWarning, match="bad.parquet"):
        assert model.partial_fit(unreadable="skip").n_samples_seen_ == 230
    make_frame(10).to_parquet("data/bad.parquet")
    assert model.partial_fit().n_samples_seen_ == 240


def test_watch_outlives_bad_files_and_a_scheduler_restart(run, tmp_path):
    run("fit data -t y -o model")
    frames, port, log = [make_frame()], free_port(), tmp_path / "log"

    def arrives(name):
        frames.append(make_frame(20, seed=len(frames)))
        frames[-1].to_parquet("arriving")
        (tmp_path / "arriving").rename(f"data/{name}.parquet")
        eventually(lambda: sr.load("model").n_samples_seen_ == sum(map(len, frames)))

    with Processes() as processes, log.open("w") as errors:
        scheduler, worker = processes.scheduler(port), processes.worker(port)
        words = f"watch model --interval 0.1 --json --scheduler tcp://127.0.0.1:{port}".split()
        watch = processes.start(*COMMAND, *words, stdout=subprocess.PIPE, stderr=errors)
        (tmp_path / "data" / "torn.parquet").write_bytes(b"PAR1")
        arrives("first")
        scheduler.kill(), worker.kill()
        eventually(lambda: "Trying again" in log.read_text())
        processes.scheduler(port), processes.worker(port)
        arrives("torn")
        updates = [json.loads(watch.stdout.readline()) for _ in range(2)]
        watch.terminate()
        assert watch.wait(30) == 0
    assert [update["rows_added"] for update in updates] == [20, 20]
    assert_close(sr.load("model"), frame_fit(pd.concat(frames)))
    assert "torn.parquet" in log.read_text()
    assert "Traceback" not in log.read_text(), log.read_text()
