"""Sums for each level of a category, which stand in for dummy columns."""

import math
from collections.abc import Iterator, Sequence
from functools import reduce
from itertools import combinations_with_replacement
from typing import NamedTuple, TypeAlias

import numpy as np

from streamreg.block import Block, Floats, Group, Ints, Label
from streamreg.moments.basis import large_means
from streamreg.moments.doubled import Doubled, unshifted

_PENDING_SUMS = 1 << 19
_Pair: TypeAlias = tuple[int, int]  # two block columns whose product is summed


class LevelSums(NamedTuple):
    """Sums of products of block columns, for each combination of levels (a cell) that has rows."""

    groups: tuple[int, ...]  # the two groups that it joins, or one group twice
    factors: tuple[str, ...]
    left: tuple[int, ...]
    right: tuple[int, ...]
    cells: Ints  # factors × cells, as positions in the list of each factor's levels
    sums: Doubled  # cells × left × right

    def recoded(self, codes: dict[str, Ints]) -> "LevelSums":
        return self._replace(cells=np.stack([codes[f][c] for f, c in zip(self.factors, self.cells, strict=True)]))

    def merged(self, other: "LevelSums") -> "LevelSums":
        """The sum of two tables whose cells use the same codes."""
        cells, index = _distinct(np.concatenate([self.cells, other.cells], axis=1))
        mine, theirs = np.split(index, [len(self.sums)])
        sums = Doubled.zeros(cells.shape[1], len(self.left), len(self.right))
        sums[mine] = self.sums
        sums[theirs] = sums[theirs] + other.sums
        return self._replace(cells=cells, sums=sums)


def _empty_tables(groups: Sequence[Group], width: int) -> Iterator[LevelSums]:
    """Each group with all block columns, and each pair of groups."""
    for (i, a), (j, b) in combinations_with_replacement(enumerate(groups), 2):
        factors = tuple(dict.fromkeys(a.factors + b.factors))
        left, right = a.multipliers, tuple(range(width)) if i == j else b.multipliers
        cells = np.zeros((len(factors), 0), np.intp)
        yield LevelSums((i, j), factors, left, right, cells, Doubled.zeros(0, len(left), len(right)))


def _distinct(codes: Ints | Sequence[Ints]) -> tuple[Ints, Ints]:
    """The distinct cells among rows of codes, and the position among them of each row."""
    index = np.zeros(len(codes[0]), np.intp)
    cells = np.zeros((0, 1), np.intp)
    for factor in codes:  # one at a time, so that keys cannot overflow
        size = int(factor.max(initial=0)) + 1
        keys, index = np.unique(index * size + factor, return_inverse=True)
        cells = np.vstack([cells[:, keys // size], keys % size])
    return cells, index


class _Cells:
    """The cells that some rows fall in."""

    def __init__(self, codes: Sequence[Ints], sizes: Sequence[int]) -> None:
        self._present: Ints | slice = slice(None)
        if math.prod(sizes) > 8 * len(codes[0]):
            self.codes, self._index = _distinct(codes)
            self._counts = np.bincount(self._index)
            return
        self._index = codes[0]
        for factor, size in zip(codes[1:], sizes[1:], strict=True):
            self._index = self._index * size
            self._index += factor
        self._counts = np.bincount(self._index)
        self._present = np.flatnonzero(self._counts)
        self.codes = np.array(np.unravel_index(self._present, sizes))

    def sums(self, term: Floats | None) -> Floats:
        """The sum of a term in each cell. None stands for ones."""
        sums = self._counts if term is None else np.bincount(self._index, term)
        return sums[self._present].astype(float, copy=False)


def _leading(term: Floats, out: Floats) -> Floats:
    """A term's leading bits, so few that no sum of them rounds.

    Plain sums would lose several digits: a level often repeats one value, so that their errors do not cancel.
    """
    with np.errstate(all="ignore"):  # beyond the range of squares, the sums are just plain ones
        above_any_sum = math.sqrt(len(term) * np.dot(term, term))
    carrier = math.ldexp(6.0, math.frexp(above_any_sum)[1])
    np.add(term, carrier, out=out)
    out -= carrier
    return out


class _Pile:
    """Sums by cell from many blocks, which are added up only now and then."""

    def __init__(self, factors: tuple[str, ...], pairs: Sequence[_Pair]) -> None:
        self.factors = factors
        self.places = {pair: place for place, pair in enumerate(dict.fromkeys(pairs))}
        self.parts: list[tuple[Ints, Floats]] = []  # factors × cells, and [leading, rest] × pairs × cells
        self._size = 0

    def add(self, cells: Ints, sums: Floats) -> None:
        self.parts.append((cells, sums))
        self._size += sums.size

    @property
    def full(self) -> bool:
        return self._size > _PENDING_SUMS + 3 * self.parts[0][1].size if self.parts else False

    def emptied(self) -> tuple[Ints, Floats]:
        """Take out everything, with each cell once."""
        parts, self.parts, self._size = self.parts, [], 0
        codes = np.concatenate([codes for codes, _ in parts], axis=1)
        cells = _Cells(list(codes), (codes.max(axis=1) + 1).tolist())
        totals = np.empty((2, len(self.places), cells.codes.shape[1]))
        for place in self.places.values():
            large, small = np.concatenate([sums[:, place] for _, sums in parts], axis=1)
            leading = _leading(large, np.empty_like(large))
            totals[:, place] = cells.sums(leading), cells.sums(large - leading + small)
        return cells.codes, totals


class LevelAccumulator:
    """Sums blocks by level, about a shift that keeps products accurate. Levels are coded as they appear."""

    def __init__(self, groups: Sequence[Group], width: int) -> None:
        self._tables = list(_empty_tables(groups, width))
        self._piles = [_Pile(table.factors, _pairs(table)) for table in self._tables]
        self._codes: dict[str, dict[Label, int]] = {factor: {} for g in groups for factor in g.factors}
        # While all the categories have few combinations, one table is summed, of which the others are margins.
        self._joint = _Pile(tuple(self._codes), [pair for pile in self._piles for pair in pile.places])
        self._recodings: dict[str, tuple[list[Label], Ints]] = {}
        self._shift: Floats | None = None
        self._scratch = np.empty((2, 0))

    def level_counts(self) -> dict[str, int]:
        return {factor: len(codes) for factor, codes in self._codes.items()}

    def add(self, block: Block) -> None:
        if self._shift is None:
            self._shift = large_means(block.values, block.weights)
        values = np.asfortranarray(block.values - self._shift if self._shift.any() else block.values)
        codes = {factor: block.categories[factor].codes for factor in self._codes}
        sizes = {factor: len(block.categories[factor].labels) for factor in self._codes}
        jointly = len(self._piles) > 1 and 2 * math.prod(sizes.values()) < len(block)
        piles = [self._joint] if jointly else self._piles
        cells = [_Cells([codes[f] for f in pile.factors], [sizes[f] for f in pile.factors]) for pile in piles]
        sums = [np.zeros((2, len(pile.places), c.codes.shape[1])) for pile, c in zip(piles, cells, strict=True)]
        for pair in self._joint.places:
            halves = self._halves(values, block.weights, pair)
            for pile, its_cells, its_sums in zip(piles, cells, sums, strict=True):
                if pair in pile.places:
                    for i, half in enumerate(halves):
                        its_sums[i, pile.places[pair]] = its_cells.sums(half)
        for pile, its_cells, its_sums in zip(piles, cells, sums, strict=True):
            recoded = [self._recode(f, block, c) for f, c in zip(pile.factors, its_cells.codes, strict=True)]
            pile.add(np.stack(recoded), its_sums)
        if self._joint.full:
            self._take_margins()
        for pile in self._piles:
            if pile.full:
                pile.add(*pile.emptied())

    def _halves(self, values: Floats, weights: Floats | None, pair: _Pair) -> Sequence[Floats | None]:
        """A weighted product of two columns as its leading bits and any rest. They last until the next call."""
        factors = [values[:, column] for column in pair if column] + ([] if weights is None else [weights])
        if not factors:
            return [None]
        if self._scratch.shape[1] < len(values):
            self._scratch = np.empty((2, len(values)))  # fresh arrays would cost more in page faults than the sums
        leading, rest = self._scratch[:, : len(values)]
        term = reduce(lambda a, b: np.multiply(a, b, out=rest), factors)
        if (_leading(term, leading) == term).all():
            return [leading]
        return [leading, np.subtract(term, leading, out=rest)]

    def _recode(self, factor: str, block: Block, codes: Ints) -> Ints:
        labels = block.categories[factor].labels
        if factor not in self._recodings or self._recodings[factor][0] is not labels:
            self._recodings[factor] = labels, np.full(len(labels), -1, np.intp)
        recoding, known = self._recodings[factor][1], self._codes[factor]
        if len(new := codes[recoding[codes] < 0]):
            new = np.flatnonzero(np.bincount(new))
            recoding[new] = [known.setdefault(labels[code], len(known)) for code in new.tolist()]
        return recoding[codes]

    def _take_margins(self) -> None:
        joint = self._joint
        if joint.parts:
            codes, sums = joint.emptied()
            for pile in self._piles:
                factors, places = [*map(joint.factors.index, pile.factors)], [joint.places[p] for p in pile.places]
                pile.add(codes[factors], sums[:, places])

    def total(self) -> tuple[dict[str, list[Label]], tuple[LevelSums, ...]]:
        """Each factor's levels, and the tables."""
        self._take_margins()
        tables = self._tables.copy()
        if (shift := self._shift) is not None:
            for i, (table, pile) in enumerate(zip(tables, self._piles, strict=True)):
                cells, halves = pile.emptied()
                pile.add(cells, halves)
                places = [pile.places[pair] for pair in _pairs(table)]
                leading, rest = (half.T.take(places, axis=1).reshape(-1, *table.sums.hi.shape[1:]) for half in halves)
                sums = unshifted(Doubled(leading) + rest, shift[[*table.left]], shift[[*table.right]])
                tables[i] = table._replace(cells=cells, sums=sums)
        return {factor: list(codes) for factor, codes in self._codes.items()}, tuple(tables)


def _pairs(table: LevelSums) -> list[_Pair]:
    return [(min(a, b), max(a, b)) for a in table.left for b in table.right]
