"""A real S3 server on loopback, and a proxy that delays or cuts its traffic. The tests use them too."""

import json
import os
import shutil
import socket
import socketserver
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

HOST, BUCKET = "127.0.0.1", "bucket"
KEY, SECRET = "dummy-access-key", "dummy-secret-key"
_START_SECONDS = 60


def storage_options(port: int) -> dict[str, Any]:
    endpoint = f"http://{HOST}:{port}"
    return {"key": KEY, "secret": SECRET, "endpoint_url": endpoint, "client_kwargs": {"region_name": "us-east-1"}}


def _free_ports(count: int) -> list[int]:
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server((HOST, 0))).getsockname()[1] for _ in range(count)]


def _seaweed(folder: Path, ports: list[int]) -> list[str]:
    user = {"name": "tests", "credentials": [{"accessKey": KEY, "secretKey": SECRET}], "actions": ["Admin"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [user]}))
    flags = [f"-{part}.port{kind}" for part in ("s3", "master", "volume", "filer") for kind in ("", ".grpc")]
    return [
        *("weed", "server", "-s3", f"-dir={folder}", f"-s3.config={folder}/s3.json", "-master.telemetry=false"),
        *(f"-ip={HOST}", f"-ip.bind={HOST}", f"-s3.ip.bind={HOST}", "-s3.port.iceberg=0", "-master.peers=none"),
        *("-volume.max=100", "-master.volumeSizeLimitMB=1024", "-filer.maxMB=32", "-volume.minFreeSpace=0"),
        *(f"{flag}={port}" for flag, port in zip(flags, ports, strict=True)),
    ]


@contextmanager
def s3_server(folder: Path) -> Iterator[int]:
    """The port of SeaweedFS if `weed` is on the path, and of moto's server otherwise. It has one empty bucket."""
    import s3fs

    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    ports = _free_ports(8)
    moto = [sys.executable, "-m", "moto.server", "-H", HOST, "-p", str(ports[0])]
    command = _seaweed(folder, ports) if shutil.which("weed") else moto
    with (folder / "log").open("w") as log, subprocess.Popen(command, stdout=log, stderr=log, cwd=folder) as server:
        try:
            fs = s3fs.S3FileSystem(**storage_options(ports[0]), skip_instance_cache=True)
            deadline = time.monotonic() + _START_SECONDS
            while not _is_ready(fs, ports[0]):
                if server.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError(f"the S3 server did not start: {(folder / 'log').read_text()[-2000:]}")
                time.sleep(0.1)
            yield ports[0]
        finally:
            server.kill()


def _is_ready(fs: Any, port: int) -> bool:
    try:
        socket.create_connection((HOST, port)).close()
        with suppress(FileExistsError):
            fs.call_s3("create_bucket", Bucket=BUCKET)
        fs.pipe_file(f"{BUCKET}/.ready", b"ready")
    except OSError:
        return False
    return True


class Proxy(socketserver.ThreadingTCPServer):
    """It passes bytes to the server and back, and notes the first line of each request."""

    daemon_threads, request_queue_size = True, 256

    def __init__(self, server_port: int, delay: float = 0) -> None:
        super().__init__((HOST, 0), _Relay)
        self.server_port, self.port = server_port, self.server_address[1]
        self.delay = delay  # seconds before each request goes on
        self.cuts = 0  # so many more answers are cut off, once they pass `cut_after` bytes
        self.cut_after = 100_000
        self.requests: list[str] = []
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def server_close(self) -> None:
        self.shutdown()
        super().server_close()


class _Relay(socketserver.BaseRequestHandler):
    server: Proxy

    def handle(self) -> None:
        self._answered = 0
        with socket.create_connection((HOST, self.server.server_port)) as upstream:
            for end in (upstream, self.request):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            threading.Thread(target=self._pass_requests, args=(upstream,), daemon=True).start()
            buffer = memoryview(bytearray(1 << 20))
            with suppress(OSError):
                while size := upstream.recv_into(buffer):
                    self._answered += size
                    if self.server.cuts and self._answered > self.server.cut_after:
                        self.server.cuts -= 1
                        self.request.sendall(buffer[: size // 2])
                        break
                    self.request.sendall(buffer[:size])

    def _pass_requests(self, upstream: socket.socket) -> None:
        with suppress(OSError):
            while data := self.request.recv(1 << 20):
                if data.startswith((b"GET /", b"HEAD /", b"PUT /", b"POST /", b"DELETE /")):
                    self.server.requests.append(data.partition(b" HTTP")[0].decode())
                    self._answered = 0
                    time.sleep(self.server.delay)
                upstream.sendall(data)
            upstream.shutdown(socket.SHUT_RDWR)
