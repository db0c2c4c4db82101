"""The recipes in cluster/, run as they are."""

import json
import os
import runpy
import socket
import ssl
import subprocess

import psutil
import pytest
from distributed import Client

import streamreg as sr
from tests.clusters import COMMAND, ROOT, Processes, eventually, free_port
from tests.support import assert_close, frame_fit, make_frame, write_parts

RECIPES = ROOT / "cluster"


def make_certificates(folder):
    subprocess.run([RECIPES / "tls" / "certificates.sh", folder], check=True, capture_output=True)
    return folder


def listening(*processes):
    tree = [
        p for process in processes for p in (psutil.Process(process.pid), *psutil.Process(process.pid).children(True))
    ]
    return [c.laddr for p in tree for c in p.net_connections() if c.status == psutil.CONN_LISTEN]


def test_one_machine(tmp_path):
    write_parts(make_frame(), tmp_path)
    with Processes() as processes:
        recipe = processes.start(RECIPES / "one_machine.sh", 2, port := free_port())
        with Client(f"tcp://127.0.0.1:{port}") as client:
            client.wait_for_workers(2)
            assert_close(sr.LinearRegression().fit(tmp_path, "y"), frame_fit(make_frame()))
            workers = client.run(os.getpid).values()
        assert {address.ip for address in listening(recipe)} == {"127.0.0.1"}
        recipe.terminate()
        eventually(lambda: not any(map(psutil.pid_exists, workers)))


def answers(port, certificates=None):
    """Whether the server completes a TLS handshake, and then greets as dask does."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    if certificates:
        context.load_cert_chain(certificates / "client.pem", certificates / "client.key")
    try:
        with socket.create_connection(("127.0.0.1", port), 20) as plain, context.wrap_socket(plain) as secured:
            return bool(secured.recv(1))
    except (ssl.SSLError, ConnectionResetError):
        return False


def test_mutual_tls_with_a_detached_fit(tmp_path):
    write_parts(make_frame(), tmp_path / "data")
    ours, strangers = make_certificates(tmp_path / "ours"), make_certificates(tmp_path / "strangers")
    address = f"tls://127.0.0.1:{(port := free_port())}"
    tls = [
        f"--scheduler={address}",
        "--tls-ca-file=ours/ca.pem",
        "--tls-cert=ours/client.pem",
        "--tls-key=ours/client.key",
    ]
    with Processes() as processes:
        processes.start(RECIPES / "tls" / "scheduler.sh", ours, "127.0.0.1", port)
        processes.start(RECIPES / "tls" / "worker.sh", ours, address, "--nworkers", 1, "--host", "127.0.0.1")
        subprocess.run([*COMMAND, "fit", "data", "-t", "y", "-o", "model", "--detach", *tls], cwd=tmp_path, check=True)
        status = subprocess.check_output([*COMMAND, "status", "model", "--follow", "--json", *tls], cwd=tmp_path)
        assert (answers(port, ours), answers(port, strangers), answers(port)) == (True, False, False)
    assert json.loads(status)["n_samples"] == 200
    assert_close(sr.load(tmp_path / "model"), frame_fit(make_frame()))
    assert not any(path.stat().st_mode & 0o077 for path in ours.iterdir())


@pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning")
def test_slurm_jobs_start_workers_with_tls(tmp_path):
    certificates = make_certificates(tmp_path / "tls")
    build = runpy.run_path(str(RECIPES / "slurm.py"))["slurm_cluster"]
    with build(certificates, 4, "8GB", "00:10:00", interface="lo") as cluster:
        script = cluster.job_script()
    for part in ("--cpus-per-task=4", "tls://127.0.0.1:", f"{certificates}/worker.key", "address 127.0.0.1:0"):
        assert part in script
