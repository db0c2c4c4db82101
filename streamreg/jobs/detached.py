"""`sr.submit`: a fit that a worker directs, so that the client can leave."""

import asyncio
import logging
import os
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import dask

from streamreg.engine.cluster import active_client
from streamreg.engine.progress import listener
from streamreg.engine.supervisor import Supervisor
from streamreg.errors import ClusterError, ConflictError, DataError
from streamreg.filesystem import Path
from streamreg.jobs.state import Status, StatusFile, where_the_storage_is
from streamreg.jobs.to_file import fit_to, require_vacant
from streamreg.sources.listing import Location
from streamreg.sources.resolve import open_data
from streamreg.sources.stored import StoredSource

_REPORT_EVERY = 2.0  # seconds


def submit(
    X: Any, y: Any = None, sample_weight: Any = None, *, output: Path, estimator: Any = None, overwrite: bool = False
) -> Status:
    """Start `fit_to` on the active client's cluster, and return once it runs. `sr.status(output)` follows it.

    Only the workers need to reach the data and `output`. If the worker that directs the fit dies, another
    carries on from the checkpoint.
    """
    if not (client := active_client()):
        raise ClusterError("a detached fit needs a cluster that outlives this process. Connect a Client first.")
    from distributed import Event, fire_and_forget

    settings = dask.config.get("streamreg", {}) | {"progress": False}
    job = _Job(_portable(X), y, sample_weight, StatusFile(output).output, estimator, overwrite, settings)
    accepted = where_the_storage_is(job.accept)
    key = f"streamreg-detached-{uuid.uuid4().hex}"
    future, started = client.submit(replace(job, submitted=accepted.submitted), key=key), Event(key, client)
    fire_and_forget(future)

    async def start() -> None:
        while not await started.is_set():
            if future.done() and not await started.is_set():  # asked again, as a quick fit may have just ended
                await future  # raises why it never started
                break
            await asyncio.sleep(0.1)
        await started.clear()

    Supervisor(client).wait(start)
    return accepted


def _portable(X: Any) -> Any:
    """X as a worker in another folder would have to name it."""
    if isinstance(X, StoredSource):
        return X.relisted()
    paths = X if isinstance(X, list | tuple) else [X]
    if not all(isinstance(path, str | os.PathLike) for path in paths):
        raise DataError("a detached fit needs data in files: pass paths, or a source such as sr.read_parquet(path).")
    location = Location(paths)
    return paths if location.store.remote else location.paths


class _CancelledError(Exception):
    pass


@dataclass(frozen=True, repr=False)  # workers log failed tasks, and X may hold credentials
class _Job:
    X: Any
    y: Any
    sample_weight: Any
    output: str
    estimator: Any
    overwrite: bool
    settings: dict[str, Any]
    submitted: float = 0.0

    def accept(self) -> Status:
        """On a worker: refuse now, while the user is there, what would fail at once."""
        file = StatusFile(self.output)
        if (earlier := file.read()) and earlier.state == "running":
            raise ConflictError(f"a fit for {self.output} is running. Wait for it, or cancel it.")
        require_vacant(self.output, self.overwrite)
        open_data(self.X, self.y, self.sample_weight)
        file.forget_request()
        file.write(accepted := Status("running", time.time(), time.time()))
        return accepted

    def __call__(self) -> None:
        from distributed import Client, Event, get_worker, secede

        worker, file = get_worker(), StatusFile(self.output)
        key, running = worker.get_current_task(), Status("running", self.submitted, time.time(), str(worker.name))
        secede()  # give this thread's slot to the tasks of the pass
        try:
            # Not the worker's own client, which would become the default of every later task. The name makes it
            # present the worker's TLS certificate.
            with (
                Client(worker.scheduler.address, security=worker.security, name="worker", set_as_default=False) as own,
                own.as_current(),
                dask.config.set(streamreg=self.settings),
                _reporting(file, running),
            ):
                Event(key, own).set()
                options = {"output": self.output, "estimator": self.estimator, "overwrite": self.overwrite}
                model = fit_to(self.X, self.y, self.sample_weight, **options)
            file.write(running._replace(state="done", progress=1.0, n_samples=int(model.n_samples_seen_)))
        except _CancelledError:
            file.write(running._replace(state="cancelled"))
        except Exception as error:
            file.write(running._replace(state="failed", error=f"{type(error).__name__}: {error}"))
            raise
        finally:
            file.forget_request()


@contextmanager
def _reporting(file: StatusFile, status: Status) -> Iterator[None]:
    """Keep the status fresh, and stop the pass if someone asks."""
    ended, cancelled = threading.Event(), threading.Event()

    def listen(share: float) -> None:
        nonlocal status
        status = status._replace(progress=share)
        if cancelled.is_set():
            raise _CancelledError

    def report() -> None:
        while not ended.wait(_REPORT_EVERY):
            try:
                file.write(status)
                if file.asked_to_stop():
                    cancelled.set()
            except OSError as error:  # the storage may come back before the fit needs it
                logging.getLogger("streamreg").warning("Cannot report on %s: %s", file.output, error)

    file.write(status)
    reporter, token = threading.Thread(target=report, daemon=True), listener.set(listen)
    reporter.start()
    try:
        yield
    finally:
        listener.reset(token)
        ended.set()
        reporter.join()
