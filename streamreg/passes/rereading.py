"""Reading the fitted rows again, and making sure that they are still the fitted rows."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from streamreg.batch import Batch, Request, Schema
from streamreg.block import Block, Floats, Ints
from streamreg.design.design import Design
from streamreg.design.encode import encode
from streamreg.engine.scan import plan
from streamreg.errors import DataError, some
from streamreg.moments.doubled import Doubled
from streamreg.moments.normal import NormalEquations
from streamreg.passes.counting import remembered_sources
from streamreg.passes.designing import design_for_rows, table_of
from streamreg.passes.predicting import Predictor
from streamreg.passes.review import changed_since, review
from streamreg.sources.base import Partition
from streamreg.sources.resolve import TARGET, Data, open_data, with_columns
from streamreg.sources.stored import StoredSource
from streamreg.store.moments import Moments


class Residuals(NamedTuple):
    """The rows of a block that have weight."""

    block: Block
    values: Floats  # rows × targets
    rows: Ints | slice  # where they are in their batch

    def weighted(self) -> Floats:
        return self.values if self.block.weights is None else self.values * self.block.weights[:, None]


@dataclass(frozen=True, repr=False)
class ResidualReader:
    design: Design  # that of the sums, adapted to the source: it decides which rows are complete
    predictor: Predictor
    columns: Ints | None = None  # those that the model uses, where it has fewer than its sums
    present: float | None = None  # under forgetting

    def __call__(self, batch: Batch) -> Iterator[Residuals]:
        coding = self.predictor.coding
        for block in encode(self.design, batch):
            rows: Any = slice(block.start, block.start + len(block))
            if block.kept is not None:
                rows = block.start + np.flatnonzero(block.kept)
            if self.columns is not None:
                block.matrix, block.precision = block.values[:, self.columns], block.precision[self.columns]
                block.categories = {name: block.categories[name] for name in coding.design.categories}
            if block.times is not None and self.design.forgetting and self.present is not None:
                decay = np.exp2(np.minimum((block.times - self.present) / self.design.forgetting.half_life, 1))
                block.weights = decay if block.weights is None else decay * block.weights
            if block.weights is not None and not block.weights.all():
                weighty = np.flatnonzero(block.weights)
                block, rows = block.take(weighty), np.r_[rows][weighty]
            if len(block):
                coding.unseen(block, batch.origin)
                yield Residuals(block, block.values[:, coding.layout.targets] - self.predictor(block), rows)

    def scores(self, residuals: Residuals) -> Floats:
        """Xᵀ(s·e), then yᵀ(s·e) and Σs. The sums say what these come to, and any change of a row moves them."""
        coding, block, weighted = self.predictor.coding, residuals.block, residuals.weighted()
        layout, dense = coding.layout, np.dot(block.values.T, weighted)
        scores = np.zeros((1 + layout.size, weighted.shape[1]))
        scores[0], scores[1 + layout.positions] = dense[0], dense[layout.columns]
        if layout.effects:
            scores[1:] += coding.sparse_features(block).T @ weighted
        weight = len(block) if block.weights is None else block.weights.sum()
        return np.vstack([scores, dense[layout.targets], np.full(weighted.shape[1], weight)])


class Reading(NamedTuple):
    partitions: Sequence[Partition]
    request: Request
    reader: ResidualReader


@dataclass(frozen=True, repr=False)
class Rereading:
    """The rows of a fit: the files in its ledger, and `data` for those that came from memory.

    `extra` maps the names of further columns to None, or to an array that goes beside the data.
    """

    moments: Moments
    predictor: Predictor
    equations: NormalEquations
    data: Any
    extra: Mapping[str, Any]

    def readings(self) -> list[Reading]:
        moments = self.moments
        if moments.design.ages_by_update:
            raise ValueError("with a half_life in updates, the rows do not tell their weights. Fit with a time_column.")
        from_memory = any(not segment.entries for segment in moments.segments)
        if self.data is None:
            if from_memory:
                raise DataError(
                    "this needs another pass over rows that were fitted from memory. "
                    "Pass them again as data=frame, data=(X, y) or data=(X, y, sample_weight)."
                )
            return [self._from_ledger()]
        given = self._from_data(reopen(self.data, moments.design))
        return [self._from_ledger(), given] if from_memory and moments.ledger else [given]

    @cached_property
    def _sources(self) -> list[StoredSource]:
        return remembered_sources(self.moments.sources, self.moments.credentials)

    def _from_ledger(self) -> Reading:
        if any(array is not None for array in self.extra.values()):
            raise DataError("an array of clusters cannot be matched with the model's files. Name a column of them.")
        design, ledger = self.moments.design, self.moments.ledger
        self._require_unchanged(changed_since(ledger, self._sources, design.request()))
        listed = next(source for source in reversed(self._sources) if source.units(design.request(), ledger))
        request = self._request(design, Data(listed, None, None))
        unread, partitions = set(ledger), []
        for source in self._sources:
            for name, found in review(ledger, [source], request, reread=unread).changed.items():
                if found.entry.selection == ledger[name].selection:
                    unread.remove(name)
                    partitions += found.parts
        self._require_unchanged(sorted(unread))
        return Reading(partitions, request, self._reader(design))

    def _from_data(self, data: Data) -> Reading:
        whole = self.moments.design
        design = design_for_rows(whole if whole.missing == "drop" else replace(whole, folds=None), data, "the model")
        data = with_columns(data, {name: array for name, array in self.extra.items() if array is not None})
        request = self._request(design, data)
        return Reading(plan(data.source, request), request, self._reader(design))

    def _request(self, design: Design, data: Data) -> Request:
        request, table = design.request(), table_of(data)
        extra: Schema = {name: table.field(name, "the clusters") for name in self.extra}
        for name, field in extra.items():
            if field.width is not None or field.kind == "other":
                raise DataError(f"column {name!r} of {data.source} cannot name clusters: it needs one label in a row.")
        labels = request.labels | (extra.keys() - request.fields.keys())
        stackable = request.stackable if extra.keys().isdisjoint(request.stackable) else ()
        return replace(request, fields=extra | request.fields, labels=labels, stackable=stackable)

    def _reader(self, design: Design) -> ResidualReader:
        whole, own = self.moments.design.column_keys(), self.predictor.coding.design.column_keys()
        places = {key: place for place, key in enumerate(whole)}
        columns = None if own == whole else np.array([places[key] for key in own])
        return ResidualReader(design, self.predictor, columns, self.moments.sums.present)

    def _require_unchanged(self, changed: Sequence[str]) -> None:
        if changed:
            raise DataError(
                f"{some(changed, 5)} has changed or gone since it was fitted, so the residuals cannot be found. "
                "Call refresh() to make the model follow the data as it is now."
            )

    def confirm(self, scores: Floats | float) -> None:
        """After the pass: refuse unless the total of `ResidualReader.scores` is what the sums say."""
        equations, predictor = self.equations, self.predictor
        directions = np.vstack([-predictor.intercept, -predictor.coef.T, np.eye(equations.targets)])
        expected = np.vstack([equations.times(Doubled(directions)).hi, np.full(equations.targets, equations.weight)])
        sizes = np.sqrt(equations.squares())
        rounding = np.vstack([np.outer(sizes, sizes @ np.abs(directions)), expected[-1]])
        # Sums by level, and weights that decay, are rounded more often than the others.
        share = 1e-10 if equations.has_levels or self.moments.design.forgetting else 1e-12
        if (np.abs(scores - expected) <= share * rounding).all():
            return
        weight = float(np.ravel(scores)[-1])
        what = "its values differ"
        if abs(weight - equations.weight) > share * equations.weight:
            what = f"its rows, by weight, come to {weight:,.10g} and not {equations.weight:,.10g}"
        remedy = "Call refresh()" if self.data is None else "Pass the rows, targets and weights that were fitted"
        raise DataError(f"the data is not what the model was fitted on: {what}. {remedy}, or fit again.")


def reopen(data: Any, design: Design) -> Data:
    """A table with the columns of the fit, or a tuple of what `fit` takes."""
    opened = open_data(*data) if isinstance(data, tuple) else open_data(data)
    if opened.targets is None and design.targets[0].name == TARGET:
        raise DataError("the model was fitted with y as an array, so pass data=(X, y) or data=(X, y, sample_weight).")
    return opened
