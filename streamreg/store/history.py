"""The compact record of a model's updates."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from streamreg.block import Floats

_MOST_UPDATES = 1000
MOST_COEFFICIENTS = 500


class Update(NamedTuple):
    time: float
    rows_added: int
    rows: int
    rmse_before: float  # of the model as it was, on the rows that this update read; NaN for a first fit
    coef: Floats  # for the first so many of the history's names


@dataclass(frozen=True)
class History:
    names: tuple[str, ...] = ()
    updates: tuple[Update, ...] = ()

    def extended(self, rows: int, rmse_before: float, names: Sequence[str], values: Floats) -> "History":
        """With one more update. Past the limit, the older half is thinned by joining pairs."""
        place = {name: i for i, name in enumerate(dict.fromkeys([*self.names, *names][: 2 * MOST_COEFFICIENTS]))}
        coef = np.full(len(place), np.nan)
        known = [i for i, name in enumerate(names) if name in place]
        coef[[place[names[i]] for i in known]] = values[known]
        added = rows - (self.updates[-1].rows if self.updates else 0)
        updates = [*self.updates, Update(time.time(), added, rows, rmse_before, coef)]
        if len(updates) > _MOST_UPDATES:
            older = updates[1 : 1 + _MOST_UPDATES // 2]
            updates[1 : 1 + len(older)] = map(_joined, older[::2], older[1::2])
        return History(tuple(place), tuple(updates))

    def _coefficients(self) -> Floats:
        table = np.full((len(self.updates), len(self.names)), np.nan)
        for row, update in zip(table, self.updates, strict=True):
            row[: len(update.coef)] = update.coef
        return table

    def frame(self) -> pd.DataFrame:
        facts = pd.DataFrame([update[:-1] for update in self.updates], columns=Update._fields[:-1])
        facts["time"] = pd.to_datetime(facts["time"], unit="s", utc=True)
        return facts.join(pd.DataFrame(self._coefficients(), columns=[f"coef[{name}]" for name in self.names]))

    def state(self) -> dict[str, Any]:
        facts = {name: np.array([update[i] for update in self.updates]) for i, name in enumerate(Update._fields[:-1])}
        return {"names": self.names, **facts, "coef": self._coefficients()}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "History":
        facts = (state[name].tolist() for name in Update._fields[:-1])
        return cls(tuple(state["names"]), tuple(map(Update._make, zip(*facts, state["coef"], strict=True))))


def _joined(first: Update, second: Update) -> Update:
    scored = [update for update in (first, second) if not np.isnan(update.rmse_before)]
    squares, weights = [u.rmse_before**2 for u in scored], [max(1, u.rows_added) for u in scored]
    rmse = float(np.sqrt(np.average(squares, weights=weights))) if scored else np.nan
    return second._replace(rows_added=first.rows_added + second.rows_added, rmse_before=rmse)
