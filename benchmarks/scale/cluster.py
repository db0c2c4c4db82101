"""The one-machine recipe, with a handle on each of its processes."""

import contextlib
import os
import socket
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import psutil
from distributed import Client

_RECIPE = Path(__file__).parents[2] / "cluster" / "one_machine.sh"


@contextlib.contextmanager
def running(workers: int) -> Iterator[tuple[Any, dict[str, psutil.Process]]]:
    """An active client, and the processes by role."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    with subprocess.Popen([_RECIPE, str(workers), str(port)], env=environment, stderr=subprocess.DEVNULL) as recipe:
        try:
            with Client(f"tcp://127.0.0.1:{port}") as client:
                client.wait_for_workers(workers, timeout=60)
                pids = {"client": os.getpid(), "scheduler": client.run_on_scheduler(os.getpid)}
                pids |= {f"worker {n}": pid for n, pid in enumerate(client.run(os.getpid).values(), 1)}
                yield client, {role: psutil.Process(pid) for role, pid in pids.items()}
        finally:
            recipe.terminate()
