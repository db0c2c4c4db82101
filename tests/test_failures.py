"""Whatever befalls real processes, a fit ends as a calm one does."""

import asyncio
import os
import subprocess
import sys
from functools import partial
from pathlib import Path

import dask
import numpy as np
import pyarrow.parquet as pq
import pytest
from distributed import Client, LocalCluster

import streamreg as sr
from tests.clusters import Fault, Processes, block, die, eventually, free_port, freeze, kill_after_a_pause
from tests.support import assert_close, make_frame, record_reads, write_parts

FILES = 48
MODELS = {"exact": sr.LinearRegression, "sgd": partial(sr.SGDRegressor, max_iter=3, tol=None)}
both = pytest.mark.parametrize("kind", MODELS)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    write_parts(make_frame(FILES * 20_000), folder, FILES)
    return folder


@pytest.fixture(scope="module")
def calm(data):
    """Each model as fitted on threads, and how many batches that read."""
    fits = {}
    for kind, model in MODELS.items():
        with pytest.MonkeyPatch.context() as patch:
            reads = record_reads(patch)
            fits[kind] = model().fit(data, "y"), len(reads)
    return fits


@pytest.fixture(scope="module")
def expendable(calm):
    options = {"threads_per_worker": 1, "memory_limit": "1GB", "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    # On a busy machine, these imports would pass for a hang, and a slow restart for a lost worker.
    preload = ["streamreg.passes.counting", "streamreg.passes.epochs"]
    with (
        dask.config.set({"distributed.deploy.lost-worker-timeout": "10 minutes"}),
        LocalCluster(n_workers=2, preload=preload, **options) as cluster,
    ):
        yield cluster


@pytest.fixture
def client(expendable):
    expendable.scale(2)
    with Client(expendable) as connected:
        connected.wait_for_workers(2, timeout=120)
        yield connected


def assert_same(model, expected):
    assert model.n_samples_seen_ == expected.n_samples_seen_
    assert_close(model, expected, 1e-12)


@both
def test_workers_killed_mid_pass(kind, client, data, calm, tmp_path):
    expected, reads = calm[kind]
    client.register_plugin(fault := Fault(tmp_path / "fault", die, at=reads // 2, times=2))
    assert_same(MODELS[kind]().fit(data, "y"), expected)
    assert fault.fired == 2


@both
def test_a_worker_joins_mid_pass(kind, client, expendable, data, calm, tmp_path):
    expendable.scale(1)
    eventually(lambda: len(client.nthreads()) == 1)
    log = tmp_path / "fault" / "reads"

    def wait_for_company():
        eventually(lambda: len(set(log.read_text().split())) > 1)

    async def scale_up():
        while not fault.fired:
            await asyncio.sleep(0.05)
        expendable.scale(2)

    client.register_plugin(fault := Fault(tmp_path / "fault", wait_for_company, at=2))
    expendable.loop.add_callback(scale_up)
    assert_same(MODELS[kind]().fit(data, "y"), calm[kind][0])
    assert len(set(fault.readers)) == 2


@both
@pytest.mark.parametrize(("hang", "symptom"), [(freeze, "has been silent"), (block, "read nothing")])
def test_a_worker_hangs(kind, hang, symptom, client, data, calm, tmp_path, caplog):
    expected, reads = calm[kind]
    client.register_plugin(fault := Fault(tmp_path / "fault", hang, at=reads // 2))
    with dask.config.set({"streamreg.stall-timeout": 2}):
        assert_same(MODELS[kind]().fit(data, "y"), expected)
    assert fault.fired == 1
    assert symptom in caplog.text


def _peak():
    status = Path("/proc/self/status").read_text()
    return os.getpid(), 1024 * int(status.partition("VmHWM:")[2].split()[0])


@pytest.mark.skipif(sys.platform != "linux", reason="it reads peak memory from /proc")
@both
def test_workers_of_1_gb_fit_more_than_they_could_hold(kind, expendable, tmp_path):
    frame = make_frame(1_500_000)
    frame.to_parquet(tmp_path / "0.parquet", compression=None, use_dictionary=False)
    for copy in range(1, 44):  # 2.1 GB
        (tmp_path / f"{copy}.parquet").hardlink_to(tmp_path / "0.parquet")
    model = MODELS[kind]().set_params(max_iter=1)
    expected = model.fit(tmp_path, "y")
    with Client(expendable) as client:
        client.wait_for_workers(2, timeout=120)
        client.restart(timeout=120)  # a peak lasts as long as its process, and an earlier fit may load the kernel
        client.register_plugin(Fault(tmp_path / ".log"))
        before = client.run(_peak)
        assert_same(MODELS[kind]().set_params(max_iter=1).fit(tmp_path, "y"), expected)
        after = client.run(_peak)
        projected = sr.plan(tmp_path, "y", estimator=model).worker_memory
    assert before.keys() == after.keys()  # none was restarted
    assert max(peak for _, peak in after.values()) < projected < 0.7e9


@both
def test_the_scheduler_is_killed_and_the_fit_resumes(kind, expendable, data, calm, tmp_path):
    (expected, reads), port, checkpoint = calm[kind], free_port(), tmp_path / "checkpoint"
    with Processes() as processes:
        scheduler, _ = processes.scheduler(port), processes.worker(port)
        with Client(f"tcp://127.0.0.1:{port}") as doomed:
            kill = partial(kill_after_a_pause, scheduler.pid)
            doomed.register_plugin(Fault(tmp_path / "fault", kill, at=reads * 3 // 4))
            with pytest.raises(
                sr.ClusterError, match=f"connection to the scheduler at tcp://127.0.0.1:{port} was lost"
            ):
                MODELS[kind]().fit(data, "y", checkpoint=checkpoint)
    with Client(expendable) as client:
        client.register_plugin(log := Fault(tmp_path / "log"))
        assert_same(MODELS[kind]().fit(data, "y", checkpoint=checkpoint), expected)
    assert 0 < len(log.readers) < reads * 2 // 3


_ON_A_SMALL_DISK = """
import pathlib, shutil, subprocess, sys
from streamreg.cli.main import main

data, disk, kept = map(pathlib.Path, sys.argv[1:])
subprocess.run(["mount", "-t", "tmpfs", "-o", "size=2m", "tmpfs", disk], check=True)
for kind, options in {"exact": [], "sgd": ["--model=sgd", "--set=max_iter=3", "--set=tol=null"]}.items():
    fit = ["fit", str(data), "--target=y", "-o", str(disk / kind), "--overwrite", "--quiet", *options]
    assert main([*fit, "--features=a"]) == 0
    earlier = (disk / kind).read_bytes()
    (disk / "ballast").write_bytes(bytes(shutil.disk_usage(disk).free))
    assert main(fit) == 5
    assert (disk / kind).read_bytes() == earlier
    (disk / "ballast").unlink()
    assert main(fit) == 0
    shutil.copy(disk / kind, kept)
"""


def test_a_full_disk_spares_the_earlier_model(data, calm, tmp_path):
    private = ["unshare", "--map-root-user", "--mount"]
    if sys.platform != "linux" or subprocess.run([*private, "true"]).returncode:
        pytest.skip("a small disk of its own needs Linux's user namespaces")
    (tmp_path / "disk").mkdir()
    script = [sys.executable, "-c", _ON_A_SMALL_DISK, data, tmp_path / "disk", tmp_path]
    done = subprocess.run([*private, *script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert done.stderr.count("No space left on device") == 2
    assert str(tmp_path / "disk") in done.stderr
    for kind in MODELS:
        assert_same(sr.load(tmp_path / kind), calm[kind][0])


@both
def test_one_corrupt_file_among_thousands_is_named_and_the_rerun_finishes(kind, expendable, tmp_path):
    data, files = tmp_path / "data", 2000
    good = write_parts(make_frame(30), tmp_path / "originals", 1, write_page_checksum=True)[0]
    data.mkdir()
    for number in range(files):
        (data / f"{number:04}.parquet").hardlink_to(good)
    # Its footer is sound, so only the pass can find it out.
    victim, content = data / "1000.parquet", np.fromfile(good, np.uint8)
    content[pq.read_metadata(good).row_group(0).column(0).data_page_offset - 8] ^= 0xFF
    victim.unlink()
    content.tofile(victim)
    model = partial(MODELS[kind], max_iter=1)
    with Client(expendable) as client:
        client.register_plugin(first := Fault(tmp_path / "first"))
        with pytest.raises(sr.DataError, match="1000.parquet"):
            sr.fit_to(data, "y", estimator=model(), output=tmp_path / "model")
        victim.unlink()
        victim.hardlink_to(good)
        client.register_plugin(rerun := Fault(tmp_path / "rerun"))
        resumed = sr.fit_to(data, "y", estimator=model(), output=tmp_path / "model")
        reread = len(rerun.readers)
        assert_same(resumed, model().fit(data, "y"))
    afresh = len(rerun.readers) - reread
    assert resumed.n_samples_seen_ == 30 * files
    if kind == "exact":  # SGD deals all the files into its lanes, so a changed one starts it over
        assert reread < afresh - len(first.readers) // 2
