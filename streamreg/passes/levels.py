"""The pass that finds the levels of categories, for fits that must know every coefficient before they start."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from streamreg.batch import Batch, Request
from streamreg.block import Label
from streamreg.design.categories import check_levels, limit_levels
from streamreg.design.coding import Coding
from streamreg.design.design import Design
from streamreg.design.encode import encode
from streamreg.engine.scan import scan
from streamreg.passes.summing import require_rows
from streamreg.sources.base import Partition


class _Found(NamedTuple):
    counts: dict[str, Counter[Label]]  # of the rows that have weight
    rows: int
    dropped: int


@dataclass(frozen=True, repr=False)
class _Finding:
    design: Design

    def __call__(self, batches: Iterator[Batch]) -> _Found:
        counts: dict[str, Counter[Label]] = {name: Counter() for name in self.design.categories}
        rows = dropped = 0
        for batch in batches:
            for block in encode(self.design, batch):
                rows, dropped = rows + len(block), dropped + block.dropped
                for name, (codes, labels) in block.categories.items():
                    tally = np.bincount(codes if block.weights is None else codes[block.weights > 0])
                    counts[name].update({labels[code]: int(tally[code]) for code in np.flatnonzero(tally)})
                self._limit(counts, batch.origin)
        return _Found(counts, rows, dropped)

    def merge(self, a: _Found, b: _Found) -> _Found:
        counts = {name: a.counts[name] + b.counts[name] for name in a.counts}
        self._limit(counts, "the data")
        return _Found(counts, a.rows + b.rows, a.dropped + b.dropped)

    def _limit(self, counts: dict[str, Counter[Label]], origin: str) -> None:
        for name, levels in counts.items():
            limit_levels(self.design.categories[name], len(levels), origin)


def find_levels(
    partitions: Sequence[Partition], request: Request, design: Design, origin: object, rows_before: int = 0
) -> dict[str, list[Label]]:
    """The levels of each category. Without categories, nothing is read."""
    if not design.categories:
        return {}
    finding = _Finding(design)
    counts, rows, dropped = scan(partitions, request, finding, finding.merge)
    if not rows_before:
        require_rows(rows, dropped, all(counts.values()), origin)
    for name, levels in counts.items():
        if levels:
            shares = np.array(list(levels.values()), float)
            check_levels(design.categories[name], list(levels), shares, rows_before + rows, origin)
    return {name: list(levels) for name, levels in counts.items()}


def with_more_levels(coding: Coding, found: dict[str, list[Label]], origin: object) -> Coding:
    """A coding in which every coefficient keeps its meaning: a new level never becomes the baseline."""
    levels = {name: list(dict.fromkeys([*known, *found[name]])) for name, known in coding.levels.items()}
    if levels == coding.levels:
        return coding
    variables = dict(coding.design.variables)
    for name in coding.levels:
        check_levels(replace(variables[name], declared=True), levels[name], np.ones(len(levels[name])), 2**62, origin)
    fresh = Coding.of(coding.design, levels, coding.intercept)
    for name in coding.levels:
        if fresh.baseline(name) != coding.baseline(name):
            variables[name] = replace(variables[name], baseline=coding.baseline(name))
    return Coding.of(replace(coding.design, variables=variables), levels, coding.intercept)
