"""Where a command runs: on threads, on processes that it starts, or on a scheduler's cluster."""

import logging
from argparse import Namespace
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import dask
from dask.system import CPU_COUNT

from streamreg.errors import ClusterError


@contextmanager
def connected(arguments: Namespace) -> Iterator[None]:
    check_tls(arguments)
    settings: dict[str, Any] = {"streamreg.progress": False} if arguments.quiet else {}
    if arguments.wait:
        settings["streamreg.worker-timeout"] = arguments.wait
    if arguments.workers:  # or dask gives up on a worker that takes 15 s to restart
        settings["distributed.deploy.lost-worker-timeout"] = "10 minutes"
    with dask.config.set(settings), ExitStack() as stack:
        if arguments.workers or arguments.scheduler:
            from distributed import Client

            for handler in logging.getLogger("distributed").handlers:
                handler.setLevel(logging.CRITICAL)  # it logs tracebacks for what we report
            if arguments.workers:
                stack.enter_context(Client(stack.enter_context(_local_cluster(arguments.workers))))
            else:
                stack.enter_context(_client(arguments))
        yield


def check_tls(arguments: Namespace) -> None:
    given = arguments.tls_ca_file, arguments.tls_cert, arguments.tls_key
    if any(given) and not (all(given[:2]) and str(arguments.scheduler).startswith("tls://")):
        raise ValueError("TLS needs --scheduler tls://HOST:PORT, --tls-ca-file and --tls-cert, usually with --tls-key.")


def _local_cluster(workers: int) -> Any:
    from distributed import LocalCluster

    return LocalCluster(
        n_workers=workers,
        threads_per_worker=max(1, CPU_COUNT // workers),
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        scheduler_kwargs={"dashboard": False},
        silence_logs=logging.CRITICAL,
        # A terminal sends Ctrl-C to the workers too, and it is this process that must stop them.
        preload=["import signal; signal.signal(signal.SIGINT, signal.SIG_IGN)"],
    )


def _client(arguments: Namespace) -> Any:
    from distributed import Client, Security

    files = {"tls_ca_file": "tls_ca_file", "tls_client_cert": "tls_cert", "tls_client_key": "tls_key"}
    # What is not given comes from dask's own settings.
    given = {name: path for name, flag in files.items() if (path := getattr(arguments, flag))}
    try:
        return Client(arguments.scheduler, security=Security(**given))
    except (OSError, TypeError, RuntimeError) as error:  # dask raises the last two for TLS that is not set up
        cause = error.__cause__ or error
        raise ClusterError(
            f"cannot connect to the scheduler at {arguments.scheduler} ({cause}). Check that it runs and, for TLS, "
            "--tls-ca-file, --tls-cert and --tls-key."
        ) from error
