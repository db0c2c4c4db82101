"""What a model that keeps no sums needs in their place: a ledger, a checkpoint and a way to start over."""

import json
from collections.abc import Callable
from typing import Any

import numpy as np

from streamreg.errors import DataError
from streamreg.estimators.base import LinearModel
from streamreg.estimators.checkpoint import Checkpoint, resumable_call
from streamreg.estimators.from_sums import stored_like
from streamreg.estimators.iterative import Reached, Start
from streamreg.filesystem import Path
from streamreg.passes.lots import Lot, Provenance
from streamreg.passes.model_rows import RowReader
from streamreg.passes.predicting import Predictor
from streamreg.sources.resolve import Data
from streamreg.sources.stored import digest
from streamreg.store.history import History
from streamreg.store.journal import Journal, in_first_pass
from streamreg.store.ledger import Credentials


class PassesModel(LinearModel):
    _provenance: Provenance
    _call: dict[str, Any] | None = None  # the arguments of a checkpointed fit
    _subject: dict[str, str] | None = None  # its files and its start, until the model moves on

    def _fit_resumably(
        self, data: Data, lot: Lot, start: Start, path: Path | None, fit: Callable[[Journal], None]
    ) -> None:
        """Fit with a journal that resumes the checkpoint at `path`.

        If files have changed since, only lanes of the first pass that did not read them are kept.
        """
        if path is None:
            fit(Journal())
            self._call = None
            return
        setting = digest(json.dumps(lot.design.state(), default=lambda value: value.tolist()), start.digest())
        subject = {"setting": setting, "files": digest(lot.marks)}
        with Checkpoint(path, self._identity(), data, self._revisions) as checkpoint:
            saved = checkpoint.saved_state() or {}
            if saved.get("subject") != subject:
                lanes_hold = "journal" in saved and saved["subject"]["setting"] == setting
                saved = saved if lanes_hold and in_first_pass(saved["journal"]) else {}
            if "fit" in saved:
                finished = self._from_state(saved, self._revisions, lot.provenance.credentials)
                self._adopt(finished._predictor, finished._results, finished._history)
                self._restore(saved, lot.provenance.credentials)
                return
            fit(
                Journal(
                    saved.get("journal"),
                    lambda state: checkpoint.offer(lambda: {"subject": subject, "journal": state()}),
                )
            )
        self._call, self._subject = checkpoint.call, subject
        self.save(path, checkpoint.storage_options)

    def _whole_again(self, data: Data | None) -> Lot | None:
        """All the rows of the sources as they are now, or None if they are just those that were learned."""
        known, design = self._provenance, self._predictor.coding.design
        if known.loose and (known.sources or data):
            raise DataError("some of this model's rows came from memory, and cannot be read again. Call fit instead.")
        sources = known.remembered() if data is None else [stored_like(design, data, type(self).__name__)]
        lot = Lot.new_in(sources, design, design.request(), Provenance(credentials=known.credentials))
        return None if (lot.read, lot.provenance.sources) == (known.ledger, known.sources) else lot

    def _arrive(
        self,
        reached: Reached,
        reader: RowReader,
        lot: Lot,
        counts: tuple[int, int],
        history: History,
        rmse_before: float = np.nan,
    ) -> None:
        """Become a finished fit or update. `counts` are the rows seen and dropped."""
        predictor = Predictor(reader.coding, reader.outward(reached.coef), reached.intercept)
        results = {"n_samples_seen_": counts[0], "n_samples_dropped_": counts[1]} | reached.results()
        self._adopt(predictor, results, self._recorded(history, predictor, counts[0], rmse_before))
        self._provenance, self._subject = lot.provenance, None

    def _state(self) -> dict[str, Any]:
        known = self._provenance
        call = resumable_call(self._call, known.ledger, known.sources, known.loose)
        return {"provenance": known.state(), "call": call, "subject": self._subject}

    def _restore(self, state: dict[str, Any], credentials: Credentials) -> None:
        self.__dict__.pop("moments_", None)
        self._provenance = Provenance.from_state(state["provenance"], credentials)
        self._call, self._subject = state["call"], state["subject"]
