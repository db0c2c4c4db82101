"""The state of a detached fit. It lies beside the model, so it outlives the client and the scheduler."""

import json
import os
import time
from collections.abc import Callable
from functools import partial
from typing import Literal, NamedTuple, TypeVar

from streamreg.engine.cluster import active_client, cluster_threads, map_on_cluster
from streamreg.errors import ModelFileError
from streamreg.filesystem import Path, Store
from streamreg.store.atomic import replace_revision

R = TypeVar("R")

_LOST_AFTER = 60.0  # seconds without a report


class Status(NamedTuple):
    state: Literal["running", "done", "failed", "cancelled", "lost"]
    submitted: float  # seconds since 1970
    updated: float
    worker: str | None = None  # the one that directs the fit
    progress: float = 0.0  # the share of the current pass that is done
    n_samples: int | None = None
    error: str | None = None


class StatusFile:
    def __init__(self, output: Path) -> None:
        self._store = Store(os.fspath(output))
        self._path = self._store.path(os.fspath(output))
        self.output = self._store.url(self._path)  # absolute, so that it means the same on a worker

    def read(self) -> Status | None:
        try:
            found = Status(**json.loads(self._store.fs.cat_file(f"{self._path}.status")))
        except FileNotFoundError:
            return None
        except (ValueError, TypeError) as error:
            raise ModelFileError(f"{self.output}.status is not the status of a fit. Remove it.") from error
        if found.state == "running" and (silent := time.time() - found.updated) > _LOST_AFTER:
            remedy = "Submit it again: it carries on from the finished work."
            return found._replace(state="lost", error=f"the fit has not reported for {silent:.0f} s. {remedy}")
        return found

    def write(self, status: Status) -> None:
        text = json.dumps(status._replace(updated=time.time())._asdict())
        replace_revision(self._store, f"{self._path}.status", text.encode(), None)

    def ask_to_stop(self) -> None:
        self._store.fs.pipe_file(f"{self._path}.cancel", b"")

    def asked_to_stop(self) -> bool:
        return bool(self._store.fs.exists(f"{self._path}.cancel"))

    def forget_request(self) -> None:
        if self.asked_to_stop():
            self._store.fs.rm_file(f"{self._path}.cancel")


def status(output: Path) -> Status:
    """How the fit that was submitted for `output` stands.

    With an active client a worker looks, so the storage need not be reachable from here.
    """
    return where_the_storage_is(partial(_status, StatusFile(output).output))


def cancel(output: Path) -> Status:
    """Ask a detached fit to stop within a few seconds, keeping its finished work. Returns how it stood."""
    return where_the_storage_is(partial(_cancel, StatusFile(output).output))


def where_the_storage_is(call: Callable[[], R]) -> R:
    if client := active_client():
        cluster_threads(client)
        result: R = map_on_cluster(client, [call])[0]
        return result
    return call()


def _status(output: str) -> Status:
    if found := StatusFile(output).read():
        return found
    raise ModelFileError(f"no fit was submitted for {output}: there is no {output}.status. Check the path.")


def _cancel(output: str) -> Status:
    if (found := _status(output)).state == "running":
        StatusFile(output).ask_to_stop()
    return found
