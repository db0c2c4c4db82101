"""Sums for each level of a category, which stand in for dummy columns."""

import math
from collections.abc import Iterator, Sequence
from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np

from streamreg.block import Block, Floats, Group, Ints, Label
from streamreg.moments.basis import large_means
from streamreg.moments.doubled import Doubled, unshifted

_PENDING_CELLS = 1 << 17


class Table(NamedTuple):
    """Sums of products of block columns, for each combination of levels (a cell) that has rows."""

    groups: tuple[int, ...]  # the two groups that it joins, or one group twice
    factors: tuple[str, ...]
    left: tuple[int, ...]
    right: tuple[int, ...]
    cells: Ints  # factors × cells, as positions in the list of each factor's levels
    sums: Doubled  # cells × left × right

    def recoded(self, codes: dict[str, Ints]) -> "Table":
        return self._replace(cells=np.stack([codes[f][c] for f, c in zip(self.factors, self.cells, strict=True)]))

    def merged(self, other: "Table") -> "Table":
        """The sum of two tables whose cells use the same codes."""
        cells, index = _distinct(np.concatenate([self.cells, other.cells], axis=1))
        mine, theirs = np.split(index, [len(self.sums)])
        sums = Doubled.zeros(cells.shape[1], len(self.left), len(self.right))
        sums[mine] = self.sums
        sums[theirs] = sums[theirs] + other.sums
        return self._replace(cells=cells, sums=sums)


def _empty_tables(groups: Sequence[Group], width: int) -> Iterator[Table]:
    """Each group with all block columns, and each pair of groups."""
    for (i, a), (j, b) in combinations_with_replacement(enumerate(groups), 2):
        factors = tuple(dict.fromkeys(a.factors + b.factors))
        left, right = a.multipliers, tuple(range(width)) if i == j else b.multipliers
        cells = np.zeros((len(factors), 0), np.intp)
        yield Table((i, j), factors, left, right, cells, Doubled.zeros(0, len(left), len(right)))


def _distinct(codes: Ints | Sequence[Ints]) -> tuple[Ints, Ints]:
    """The distinct cells among rows of codes, and the position among them of each row."""
    index = np.zeros(len(codes[0]), np.intp)
    cells = np.zeros((0, 1), np.intp)
    for factor in codes:  # one at a time, so that keys cannot overflow
        size = int(factor.max(initial=0)) + 1
        keys, index = np.unique(index * size + factor, return_inverse=True)
        cells = np.vstack([cells[:, keys // size], keys % size])
    return cells, index


def _sum_by_cell(
    codes: Sequence[Ints], sizes: Sequence[int], terms: Sequence[Floats | None]
) -> tuple[Ints, list[Floats]]:
    """The cells that have rows, and the sum in each of every term. None stands for ones."""
    grid = math.prod(sizes)
    if grid > 8 * len(codes[0]):
        cells, index = _distinct(codes)
        return cells, [np.bincount(index, term).astype(float, copy=False) for term in terms]
    index = codes[0]
    for factor, size in zip(codes[1:], sizes[1:], strict=True):
        index = index * size
        index += factor
    counts = np.bincount(index)
    present = np.flatnonzero(counts)
    sums = [counts if term is None else np.bincount(index, term) for term in terms]
    return np.array(np.unravel_index(present, sizes)), [s[present].astype(float, copy=False) for s in sums]


class LevelAccumulator:
    """Sums blocks by level, about a shift that keeps float64 accurate. Levels are coded as they appear."""

    def __init__(self, groups: Sequence[Group], width: int) -> None:
        self._tables = list(_empty_tables(groups, width))
        self._products = [[(min(a, b), max(a, b)) for a in t.left for b in t.right] for t in self._tables]
        self._codes: dict[str, dict[Label, int]] = {factor: {} for g in groups for factor in g.factors}
        self._recodings: dict[str, tuple[list[Label], Ints]] = {}
        self._shift: Floats | None = None
        self._pending: list[list[tuple[Ints, Floats]]] = [[] for _ in self._tables]

    def level_counts(self) -> dict[str, int]:
        return {factor: len(codes) for factor, codes in self._codes.items()}

    def add(self, block: Block) -> None:
        if self._shift is None:
            self._shift = large_means(block.values, block.weights)
        values = block.values - self._shift if self._shift.any() else block.values
        terms = {pair: _product(values, block.weights, *pair) for pair in set().union(*self._products)}
        codes = {factor: block.categories[factor].codes for factor in self._codes}
        sizes = {factor: len(block.categories[factor].labels) for factor in self._codes}
        if len(self._tables) > 1 and math.prod(sizes.values()) < len(block):
            # One pass over the rows serves every table, as each is a margin of the joint one.
            cells, joint = _sum_by_cell(list(codes.values()), list(sizes.values()), list(terms.values()))
            codes, terms = dict(zip(codes, cells, strict=True)), dict(zip(terms, joint, strict=True))
        for table, products, pending in zip(self._tables, self._products, self._pending, strict=True):
            factors = table.factors
            cells, sums = _sum_by_cell(
                [codes[f] for f in factors], [sizes[f] for f in factors], [terms[pair] for pair in products]
            )
            cells = np.stack([self._recode(f, block, c) for f, c in zip(factors, cells, strict=True)])
            pending.append((cells, np.stack(sums)))
            if sum(c.shape[1] for c, _ in pending[1:]) > max(_PENDING_CELLS, pending[0][0].shape[1]):
                pending[:] = [self._combined(factors, pending)]

    def _recode(self, factor: str, block: Block, codes: Ints) -> Ints:
        labels = block.categories[factor].labels
        if factor not in self._recodings or self._recodings[factor][0] is not labels:
            self._recodings[factor] = labels, np.full(len(labels), -1, np.intp)
        recoding, known = self._recodings[factor][1], self._codes[factor]
        for code in set(codes[recoding[codes] < 0].tolist()):
            recoding[code] = known.setdefault(labels[code], len(known))
        return recoding[codes]

    def _combined(self, factors: Sequence[str], pending: list[tuple[Ints, Floats]]) -> tuple[Ints, Floats]:
        cells, sums = (list(np.concatenate(parts, axis=1)) for parts in zip(*pending, strict=True))
        distinct, totals = _sum_by_cell(cells, [len(self._codes[f]) for f in factors], sums)
        return distinct, np.stack(totals)

    def total(self) -> tuple[dict[str, list[Label]], tuple[Table, ...]]:
        """Each factor's levels, and the tables."""
        tables = self._tables.copy()
        if (shift := self._shift) is not None:
            for i, (table, pending) in enumerate(zip(tables, self._pending, strict=True)):
                cells, sums = self._combined(table.factors, pending)
                shifted = Doubled(np.ascontiguousarray(sums.T).reshape(-1, len(table.left), len(table.right)))
                tables[i] = table._replace(
                    cells=cells, sums=unshifted(shifted, shift[[*table.left]], shift[[*table.right]])
                )
        return {factor: list(codes) for factor, codes in self._codes.items()}, tuple(tables)


def _product(values: Floats, weights: Floats | None, a: int, b: int) -> Floats | None:
    product = weights
    for column in (a, b):
        if column:
            product = values[:, column] if product is None else product * values[:, column]
    return product
