"""Saving a fit as it goes, and finding it again."""

import os
import time
from collections.abc import Callable, Sequence
from typing import Any

from streamreg.errors import DataError, ModelFileError
from streamreg.filesystem import Path, protocol_of
from streamreg.sources.resolve import Data
from streamreg.sources.stored import StoredSource
from streamreg.store.ledger import Ledger, Spec
from streamreg.store.modelfile import Revisions, read_model, write_model

_WORK_PER_SAVE = 10  # so that saving takes a tenth of the time at most


def resumable_call(
    call: dict[str, Any] | None, ledger: Ledger, sources: Sequence[Spec], from_memory: bool
) -> dict[str, Any] | None:
    """The call that made a model, unless running it again would lose rows that the model has gained since."""
    if call is None or from_memory or len(sources) > 1 or any(entry.deleted for entry in ledger.values()):
        return None
    folders = tuple(f"{path}/" for path in call["source"]["paths"])
    paths = (path if protocol_of(path) else os.path.realpath(path) for spec in sources for path in spec["paths"])
    return call if all(f"{path}/".startswith(folders) for path in paths) else None


class Checkpoint:
    """The file of one fit: this estimator, with these parameters, on this data."""

    def __init__(self, path: Path, identity: dict[str, Any], data: Data, revisions: Revisions) -> None:
        if not isinstance(data.source, StoredSource):
            raise DataError(
                "a checkpoint needs data in files: rows in memory or in a dask graph cannot be found again."
            )
        self.path, self._revisions = path, revisions
        self.storage_options = data.source.location.options_for(path)
        self.call = {"source": data.source.canonical_spec(), "y": data.targets, "sample_weight": data.weight}
        self._identity = identity
        self._unsaved: Callable[[], dict[str, Any]] | None = None
        self._due = 0.0

    def saved_state(self) -> dict[str, Any] | None:
        """What an earlier run of the same call left, finished or not."""
        try:
            state, revisions = read_model(self.path, self.storage_options)
        except FileNotFoundError:
            return None
        if not state.get("call"):
            raise ModelFileError(
                f"{self.path} is not a checkpoint of this fit: it holds a model of other rows, which would be lost. "
                "Remove it, or choose another path."
            )
        for what, saved, given in (
            ("model", {key: state.get(key) for key in self._identity}, self._identity),
            ("dataset or target", state.get("call"), self.call),
        ):
            if saved != given:
                raise ModelFileError(
                    f"{self.path} is not a checkpoint of this fit: it belongs to another {what}, {saved}. "
                    "Remove it, or choose another path."
                )
        self._revisions.update(revisions)
        return state

    def offer(self, state: Callable[[], dict[str, Any]]) -> None:
        """Save this state if enough work has been done since the last save, and otherwise on a failure."""
        self._unsaved = state
        if time.monotonic() >= self._due:
            self._flush()

    def _flush(self) -> None:
        started, state, self._unsaved = time.monotonic(), self._unsaved, None
        if state:
            write_model(
                self.path,
                self._identity | {"call": self.call} | state(),
                self._revisions,
                self.storage_options,
            )
        self._due = started + _WORK_PER_SAVE * (time.monotonic() - started)

    def __enter__(self) -> "Checkpoint":
        return self

    def __exit__(self, error: object, *_: object) -> None:
        if error:
            self._flush()
