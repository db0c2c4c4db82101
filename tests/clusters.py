"""Real schedulers, workers and commands as processes on loopback, and faults to script into them."""

import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

from distributed import WorkerPlugin

ROOT = Path(__file__).resolve().parents[1]
COMMAND = [sys.executable, "-m", "streamreg"]
_DASK = [sys.executable, "-m", "dask"]
_LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


def eventually(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)
    return value


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


class Processes:
    """Kills what it started, with their children."""

    def __init__(self):
        self._started = []

    def start(self, *words, env=None, **options):
        paths = {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}", "PYTHONPATH": str(ROOT)}
        process = subprocess.Popen(
            list(map(str, words)), env=os.environ | paths | (env or {}), start_new_session=True, text=True, **options
        )
        self._started.append(process)
        return process

    def scheduler(self, port):
        return self.start(*_DASK, "scheduler", "--port", port, *_LOOPBACK)

    def worker(self, port, *more, within=(), **options):
        address = f"tcp://127.0.0.1:{port}"
        return self.start(
            *within, *_DASK, "worker", address, "--nthreads", 1, "--no-nanny", *_LOOPBACK, *more, **options
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self._started:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.communicate()


class Fault(WorkerPlugin):
    """Logs each batch that a worker reads. From batch number `at`, it calls `action`, `times` times in all."""

    name = "fault"

    def __init__(self, folder, action=None, at=0, times=1):
        folder.mkdir()
        self._folder, self._action, self._at, self._times = folder, action, at, times
        (folder / "reads").touch()

    @property
    def readers(self):
        """The process that read each batch."""
        return (self._folder / "reads").read_text().split()

    @property
    def fired(self):
        return len(list(self._folder.glob("fired-*")))

    def setup(self, worker):
        from streamreg.engine.tasks import Work

        original = self._original = Work._batches

        def batches(work, inputs):
            for batch in original(work, inputs):
                with open(self._folder / "reads", "a") as log:
                    print(os.getpid(), file=log)
                if self._action and len(self.readers) >= self._at and self._take_turn():
                    self._action()
                yield batch

        Work._batches = batches

    def teardown(self, worker):
        from streamreg.engine.tasks import Work

        Work._batches = self._original

    def _take_turn(self):
        for turn in range(self.fired, self._times):
            with suppress(FileExistsError):
                (self._folder / f"fired-{turn}").touch(exist_ok=False)
                return True
        return False


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def freeze():
    os.kill(os.getpid(), signal.SIGSTOP)


def block():
    time.sleep(600)


def dawdle():
    time.sleep(0.2)


def kill_after_a_pause(pid):
    """A worker's quick tasks outrun the client, which needs a moment to fetch those that are finished."""
    time.sleep(2)
    os.kill(pid, signal.SIGKILL)
