"""What a cluster must do as threads do, and what it must say when it cannot."""

import os
import signal
import subprocess
import sys
import threading
import time

import dask
import pytest
from distributed import Client, LocalCluster

import streamreg as sr
from tests.clusters import COMMAND, Fault, Processes, block, dawdle, die, eventually, free_port
from tests.support import assert_close, frame_fit, make_frame, record_reads, write_parts


@pytest.fixture
def data(tmp_path):
    write_parts(make_frame(600), tmp_path / "data", 60)
    return tmp_path / "data"


@pytest.fixture
def scripted(client, tmp_path):
    """Puts a fault into the shared workers for one test."""

    def install(*action, **when):
        client.register_plugin(fault := Fault(tmp_path / "fault", *action, **when))
        return fault

    yield install
    client.unregister_worker_plugin(Fault.name)


def tasks_left(client):
    return client.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.tasks))


def test_the_client_reads_one_footer_and_no_rows(client, data, monkeypatch):
    from streamreg.filesystem import Store

    reads, opened, original = record_reads(monkeypatch), set(), Store.open
    monkeypatch.setattr(Store, "open", lambda store, file: opened.add(file.path) or original(store, file))
    assert_close(sr.LinearRegression().fit(data, "y"), frame_fit(make_frame(600)))
    assert (reads, len(opened)) == ([], 1)
    eventually(lambda: not tasks_left(client))


def test_a_refit_sees_rewritten_data(client, data):
    first = sr.LinearRegression().fit(data, "y")
    write_parts(changed := make_frame(600, seed=1), data, 60)
    assert_close(sr.LinearRegression().fit(data, "y"), frame_fit(changed))
    assert_close(first, frame_fit(make_frame(600)))


@pytest.mark.parametrize("fault", ["null", "infinite", "truncated", "column"])
def test_a_data_error_is_the_same_as_on_threads(cluster, data, fault):
    frame, victim = make_frame(10), data / "part-031.parquet"
    if fault == "truncated":
        for path in (victim, data / "part-029.parquet"):
            path.write_bytes(path.read_bytes()[:-20])
    else:
        bad = {"null": frame.assign(a=frame.a.shift()), "infinite": frame.assign(b=float("inf"))}
        bad.get(fault, frame.drop(columns="c")).to_parquet(victim, index=False)
    with pytest.raises(sr.DataError) as here:
        sr.LinearRegression().fit(data, "y")
    with Client(cluster), pytest.raises(sr.DataError) as there:
        sr.LinearRegression().fit(data, "y")
    assert str(there.value) == str(here.value)


def test_a_hundred_thousand_files_make_few_tasks_in_small_messages(client, tmp_path, recwarn):
    """Opening so many takes a minute, so the fold reads none: this is about the graph."""
    from dataclasses import replace

    from streamreg.engine.scan import plan, scan
    from streamreg.passes.designing import plan_design
    from streamreg.sources.resolve import open_data

    write_parts(make_frame(10), tmp_path, 1)
    data = open_data(tmp_path, "y")
    request = plan_design(data, sr.LinearRegression()._options()).request()
    [one] = plan(data.source, request)
    files = (one.unit.file._replace(path=f"{tmp_path}/{'a-long-name-' * 10}{i}.parquet") for i in range(100_000))
    partitions = [replace(one, unit=replace(one.unit, file=file)) for file in files]
    assert scan(partitions, request, lambda batches: 1) < 100
    assert not [warning for warning in recwarn if "large graph" in str(warning.message)]


def test_ctrl_c_stops_the_cluster(client, scripted, data):
    fault = scripted(dawdle, times=1000)
    main = threading.main_thread().ident
    threading.Thread(
        target=lambda: eventually(lambda: fault.readers) and signal.pthread_kill(main, signal.SIGINT)
    ).start()
    with pytest.raises(KeyboardInterrupt):
        sr.LinearRegression().fit(data, "y")
    eventually(lambda: not any(client.run(lambda dask_worker: dask_worker.state.executing_count).values()))
    assert len(fault.readers) < 12  # not even the running tasks, of 15 files each, were finished
    assert not tasks_left(client)


@pytest.fixture(scope="module")
def bare():
    """A scheduler without workers."""
    with LocalCluster(n_workers=0, host="127.0.0.1", dashboard_address="127.0.0.1:0") as cluster:
        yield cluster


def port_of(cluster):
    return cluster.scheduler_address.rpartition(":")[2]


def test_waiting_for_workers_is_visible_and_ends(bare, data, caplog):
    message = "no worker joined the scheduler at tcp://127.0.0.1.* in 2.5 s"
    with (
        Client(bare),
        dask.config.set({"streamreg.worker-timeout": 2.5}),
        pytest.raises(sr.ClusterError, match=message),
    ):
        sr.LinearRegression().fit(data, "y")
    assert "Waiting for workers" in caplog.text


def test_workers_without_this_streamreg_are_named(bare, data, tmp_path):
    stand_ins = {"bare-node": "raise ModuleNotFoundError('no streamreg')", "old-node": "__version__ = '0.0.1'"}
    with Processes() as processes, Client(bare) as client:
        for name, code in stand_ins.items():
            (tmp_path / name).mkdir()
            (tmp_path / name / "streamreg.py").write_text(code)
            processes.worker(port_of(bare), "--name", name, cwd=tmp_path / name, env={"PYTHONPATH": ""})
        client.wait_for_workers(2)
        with pytest.raises(sr.ClusterError) as raised:
            sr.LinearRegression().fit(data, "y")
    eventually(lambda: not bare.scheduler.workers)
    assert raised.match(r"worker 'bare-node' \(tcp://.*\) lacks streamreg")
    assert raised.match(rf"worker 'old-node' \(tcp://.*\) has streamreg 0.0.1, and the client has {sr.__version__}")


def test_a_worker_that_cannot_see_the_data_is_named(bare, data):
    private = ["unshare", "--map-root-user", "--mount"]
    if sys.platform != "linux" or subprocess.run([*private, "true"]).returncode:
        pytest.skip("hiding a folder from one process needs Linux's user namespaces")
    hiding = [*private, "sh", "-c", 'mount -t tmpfs tmpfs "$0" && exec "$@"', data]
    with Processes() as processes, Client(bare) as client:
        processes.worker(port_of(bare), "--name", "unmounted", within=hiding)
        client.wait_for_workers(1)
        with pytest.raises(sr.ClusterError, match=rf"worker 'unmounted' \(.*\) cannot see {data}/part-000.parquet"):
            sr.LinearRegression().fit(data, "y")
    eventually(lambda: not bare.scheduler.workers)


def test_workers_are_checked_once(client, data, monkeypatch):
    sr.LinearRegression().fit(data, "y")
    monkeypatch.setattr(client, "run", lambda *_, **__: pytest.fail("asked again"))
    assert sr.SGDRegressor(max_iter=3, tol=None).fit(data, "y").n_samples_seen_ == 600


@pytest.mark.parametrize(("action", "message"), [(block, "hung on 2 others before"), (die, "when each died")])
def test_a_task_that_no_worker_survives_ends_the_fit(bare, tmp_path, action, message):
    write_parts(make_frame(10), tmp_path / "data", 1)
    with Processes() as processes, Client(bare) as client:
        for _ in range(3):
            processes.worker(port_of(bare))
        client.wait_for_workers(3)
        bare.scheduler.allowed_failures = 2
        client.register_plugin(Fault(tmp_path / "fault", action, times=100))
        client.run(__import__, "streamreg.passes.counting", on_error="ignore")  # or the import would be the stall
        with dask.config.set({"streamreg.stall-timeout": 1}), pytest.raises(sr.ClusterError, match=message):
            sr.LinearRegression().fit(tmp_path / "data", "y")
        client.unregister_worker_plugin(Fault.name)
    eventually(lambda: not bare.scheduler.workers)


def test_a_frozen_scheduler_ends_the_fit(data):
    with Processes() as processes:
        scheduler = processes.scheduler(port := free_port())
        with Client(f"tcp://127.0.0.1:{port}"), dask.config.set({"streamreg.stall-timeout": 0.5}):
            scheduler.send_signal(signal.SIGSTOP)
            with pytest.raises(sr.ClusterError, match="scheduler .* has been silent"):
                sr.LinearRegression().fit(data, "y")
            scheduler.send_signal(signal.SIGCONT)


def test_a_terminal_gets_a_bar_and_a_log_gets_nothing(cluster, scripted, data, tmp_path):
    scripted(dawdle, times=1000)
    for path in sorted(data.iterdir())[36:]:
        path.unlink()
    fit = [*COMMAND, "fit", data, "-t", "y", "--scheduler", cluster.scheduler_address, "--overwrite", "-o"]
    termios = pytest.importorskip("termios")
    screen, terminal = os.openpty()
    termios.tcsetwinsize(terminal, (24, 100))
    subprocess.run([*fit, tmp_path / "model"], stderr=terminal, check=True)
    os.write(terminal, b".")
    shown = os.read(screen, 1 << 16).decode()
    assert all(part in shown for part in ("%|", "/360", "<", " rows/s")), shown
    assert subprocess.run([*fit, tmp_path / "model"], capture_output=True, check=True).stderr == b""


def test_a_notebook_gets_a_bar():
    from jupyter_client.manager import start_new_kernel

    code = """
import time
from streamreg.engine.progress import Progress
progress = Progress(1000, 1)
for _ in range(10):
    time.sleep(0.15)
    progress.advance(rows=100)
progress.close()
"""
    texts = []
    manager, kernel = start_new_kernel()
    try:
        kernel.execute_interactive(code, output_hook=lambda message: texts.append(message["content"].get("text", "")))
    finally:
        kernel.stop_channels()
        manager.shutdown_kernel(now=True)
    assert "1.00k/1.00k" in "".join(texts)
    assert "Warning" not in "".join(texts)


def test_a_detached_fit_outlives_its_client(cluster, data, tmp_path):
    output = tmp_path / "model"
    with Client(cluster) as client:
        client.register_plugin(fault := Fault(tmp_path / "fault", dawdle, times=1000))
        assert sr.submit(data, "y", output=output).state == "running"
        with pytest.raises(sr.ConflictError, match="is running"):
            sr.submit(data, "y", output=output)
    eventually(lambda: sr.status(output).progress)
    sr.cancel(output)
    eventually(lambda: sr.status(output).state != "running")
    assert (sr.status(output).state, output.exists()) == ("cancelled", False)
    assert len(fault.readers) < 60
    with Client(cluster) as client:
        client.unregister_worker_plugin(Fault.name)
        sr.submit(data, "y", output=output)
    eventually(lambda: sr.status(output).state != "running")
    assert (sr.status(output).state, sr.status(output).n_samples) == ("done", 600)
    assert_close(sr.load(output), frame_fit(make_frame(600)))


def test_a_detached_failure_can_be_asked_for_later(client, data, tmp_path):
    with pytest.raises(sr.DataError, match="no such file"):
        sr.submit(tmp_path / "absent", "y", output=tmp_path / "model")
    sr.submit(data, "fare", output=tmp_path / "model")
    eventually(lambda: sr.status(tmp_path / "model").state != "running")
    status = sr.status(tmp_path / "model")
    assert status.state == "failed"
    assert "column 'fare'" in status.error


def test_a_detached_fit_outlives_the_worker_that_directs_it(bare, data, tmp_path, monkeypatch):
    output = tmp_path / "model"
    with Processes() as processes:
        workers = {name: processes.worker(port_of(bare), "--name", name) for name in ("one", "two")}
        with Client(bare) as client:
            client.wait_for_workers(2)
            client.register_plugin(fault := Fault(tmp_path / "fault", dawdle, times=10))
            sr.submit(data, "y", output=output)
        eventually(lambda: fault.readers)
        workers[(running := sr.status(output)).worker].kill()
        with monkeypatch.context() as later:
            later.setattr("streamreg.jobs.state._LOST_AFTER", 0)
            assert sr.status(output).state == "lost"
        while (status := sr.status(output)).state == "running":
            time.sleep(0.1)
        with Client(bare) as client:
            client.unregister_worker_plugin(Fault.name)
    eventually(lambda: not bare.scheduler.workers)
    assert (status.state, status.n_samples) == ("done", 600)
    assert status.worker != running.worker
