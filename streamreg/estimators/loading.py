"""`sr.load`."""

import os
from typing import Any

from streamreg.errors import ModelFileError
from streamreg.estimators.catalogue import estimators
from streamreg.filesystem import Path
from streamreg.store.ledger import Credentials
from streamreg.store.modelfile import read_model
from streamreg.store.moments import Moments


def load(path: Path, storage_options: dict[str, Any] | None = None) -> Any:
    """Read an estimator or `Moments` that `save` wrote. No code in the file is run.

    `storage_options` also serve later updates from sources of the same protocol.
    """
    state, revisions = read_model(path, storage_options)
    credentials = Credentials().including(os.fspath(path), storage_options)
    if state["class"] == "Moments":
        moments = Moments.from_state(state["moments"], credentials)
        moments.revisions.update(revisions)
        return moments
    if state["class"] not in estimators():
        raise ModelFileError(
            f"{path} holds a {state['class']!r}, which this streamreg does not have. Upgrade streamreg."
        )
    if "fit" not in state:
        raise ModelFileError(f"{path} is the checkpoint of an unfinished fit. Run the same fit again to finish it.")
    return estimators()[state["class"]]._from_state(state, revisions, credentials)
