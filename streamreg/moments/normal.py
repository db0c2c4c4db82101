"""The sums laid out by coefficient: the normal equations of one model."""

from dataclasses import dataclass
from functools import cache
from itertools import combinations_with_replacement

import numpy as np
import psutil

from streamreg.block import Codes, Effect, Floats, Ints, Layout, Mask
from streamreg.errors import DataError
from streamreg.moments.doubled import Doubled
from streamreg.moments.levels import LevelSums
from streamreg.moments.sums import Sums

# Errors of the sums, as shares of a column's sum of squares.
_RAW_NOISE = 1e-30  # double-double itself
_CENTRED_NOISE = 1e-27  # the kernel
_LEVEL_NOISE = 3e-13  # where dummies cancel other columns, which the kernel cannot foresee

_MATRICES_TO_SOLVE = 14  # float64 matrices of the width squared that a solve holds at its peak


def solving_bytes(width: int, absorbed: int = 0) -> int:
    return 8 * _MATRICES_TO_SOLVE * width * (width + absorbed)


@cache
def machine_memory() -> int:
    return int(psutil.virtual_memory().total)


def require_memory(needed: int, width: int, remedy: str) -> None:
    if needed > (total := machine_memory()):
        raise DataError(
            f"the sums of {width:,} columns need about {needed / 1e9:,.0f} GB of memory, "
            f"and this machine has {total / 1e9:,.0f} GB. {remedy}"
        )


@dataclass(frozen=True)
class NormalEquations:
    """Sums of products of the variables [1, features, targets], numbered in that order.

    The dummies of the largest category never meet in a row, so their block is diagonal and is held apart:
    those variables are `absorbed`, and all others `kept`.
    """

    features: int
    targets: int
    kept: Ints
    gram: Doubled  # kept × kept
    absorbed: Ints
    counts: Doubled  # the diagonal for the absorbed
    cross: Doubled  # absorbed × kept
    precision: Floats  # by variable
    slopes: tuple[tuple[Ints, Ints, float], ...] = ()  # slopes by level, their dummies, the multiplier's mean
    by_level: Mask | None = None  # which variables are dummies or slopes by level, if any are

    @property
    def has_levels(self) -> bool:
        return self.by_level is not None

    @property
    def size(self) -> int:
        return 1 + self.features + self.targets

    @property
    def weight(self) -> float:
        return float(self.gram.hi[0, 0])

    def squares(self) -> Floats:
        """The sum of squares of each variable."""
        return self._by_variable(self.gram.hi.diagonal(), self.counts.hi)

    def totals(self) -> Floats:
        """The sum of each variable."""
        return self._by_variable(self.gram.hi[0], self.counts.hi)

    def _by_variable(self, kept: Floats, absorbed: Floats) -> Floats:
        values = np.empty(self.size)
        values[self.kept], values[self.absorbed] = kept, absorbed
        return values

    def centred_squares(self) -> Floats:
        """The sum of squares of each variable about its mean."""
        totals, diagonal = self.gram[0], Doubled(self.gram.hi.diagonal(), self.gram.lo.diagonal())
        kept = (diagonal - totals * (totals / totals[:1])).hi
        return np.maximum(self._by_variable(kept, self.counts.hi * (1 - self.counts.hi / self.weight)), 0)

    def dense(self, centred: bool = False) -> Doubled:
        """All the sums as one matrix over the variables, about the means if `centred`."""
        full = self.gram
        if len(self.absorbed):
            require_memory(solving_bytes(self.size), self.size, "Use fewer levels.")
            full = Doubled.zeros(self.size, self.size)
            full[np.ix_(self.kept, self.kept)] = self.gram
            full[np.ix_(self.absorbed, self.kept)] = full.T[np.ix_(self.absorbed, self.kept)] = self.cross
            full[self.absorbed, self.absorbed] = self.counts
        return full - full[:, :1] * (full[:1] / full[:1, :1]) if centred else full

    def times(self, directions: Doubled) -> Doubled:
        """The sums times each column of `directions` (variables × any)."""
        if not len(self.absorbed):
            return self.gram @ directions
        kept, absorbed = directions[self.kept], directions[self.absorbed]
        product = Doubled.zeros(*directions.hi.shape)
        product[self.kept] = self.gram @ kept + self.cross.T @ absorbed
        product[self.absorbed] = self.cross @ kept + absorbed * self.counts[:, None]
        return product

    def squared_errors(self, coef: Floats, intercept: Floats) -> Floats:
        """Σ sᵢ(xᵢ·w + b − yᵢ)² for each target, with `coef` as targets × features."""
        directions = Doubled(np.vstack([intercept, coef.T, -np.eye(self.targets)]))
        return np.maximum((directions * self.times(directions)).sum_rows().hi, 0)

    def rounding(self, stored: bool) -> Floats:
        """For each variable, the sum of squares that rounding alone accounts for."""
        shares = np.maximum((2 * self.precision) ** 2, _RAW_NOISE) if stored else _RAW_NOISE
        return self.squares() * shares

    def noise(self, directions: Floats, stored: bool) -> Floats:
        """For each direction (variables × any), the sum of squares that cannot be told from zero.

        It follows the sums' own accuracy and, if `stored`, the types of the columns, never the row count.
        """
        spread, shifted = self.centred_squares(), directions.copy()
        for slopes, dummies, mean in self.slopes:  # these were summed about the mean
            squares, totals = self.squares(), self.totals()
            about_mean = squares[slopes] - mean * (2 * totals[slopes] - mean * totals[dummies])
            spread[slopes] = np.maximum(about_mean, 0)
            np.add.at(shifted, dummies, mean * directions[slopes])
        summing = _CENTRED_NOISE * spread @ shifted**2
        if self.by_level is not None:
            levels, plain = (spread[part] @ shifted[part] ** 2 for part in (self.by_level, ~self.by_level))
            # Plain columns that cancel one another, with little help from levels, keep the kernel's accuracy.
            summing += _LEVEL_NOISE * (levels + np.minimum(plain, 256 * np.sqrt(levels) * np.sqrt(plain)))
        noise: Floats = self.rounding(stored) @ directions**2 + summing
        return noise


def normal_equations(sums: Sums, layout: Layout) -> NormalEquations:
    """Pick the sums that `layout` names. Levels that the sums have not seen get zeros."""
    targets = len(layout.targets)
    size = 1 + layout.size + targets
    columns = np.concatenate([[0], layout.columns, layout.targets])
    variables = np.concatenate([[0], 1 + layout.positions, np.arange(size - targets, size)])
    precision = np.zeros(size)
    precision[variables] = sums.precision[columns]
    if not layout.effects:
        whole = len(columns) == len(sums.gram) and (columns == variables).all()
        gram = sums.gram if whole else sums.gram.block(columns, columns)
        empty = variables[:0], Doubled.zeros(0), Doubled.zeros(0, size)
        return NormalEquations(layout.size, targets, variables, gram, *empty, precision)

    largest = max((e for e in layout.effects if not e.multiplier), key=lambda e: e.size, default=None)
    absorbed = _variables(largest) if largest else variables[:0]
    kept = np.setdiff1d(np.arange(size), absorbed)
    require_memory(
        solving_bytes(len(kept), len(absorbed)),
        size,
        'Only the largest category is held as counts: use solver="cg", merge rare levels, or drop interactions.',
    )
    row = np.empty(size, np.intp)
    row[np.concatenate([kept, absorbed])] = np.arange(size)
    stacked, counts = Doubled.zeros(size, len(kept)), Doubled.zeros(len(absorbed))

    def put(first: Ints, second: Ints, values: Doubled) -> None:
        first, second = np.broadcast_arrays(row[first], row[second])
        for i, j in ((first, second), (second, first)):
            inside = j < len(kept)
            stacked[i[inside], j[inside]] = values[inside]
        diagonal = (first == second) & (first >= len(kept))
        counts[first[diagonal] - len(kept)] = values[diagonal]

    tables = {table.groups: table for table in sums.tables}
    put(variables[:, None], variables, sums.gram.block(columns, columns))
    for effect in layout.effects:
        table = tables[effect.group, effect.group]
        found = _cell_variables(sums, table, effect)
        products = table.sums[found > 0, table.left.index(effect.multiplier)]
        put(found[found > 0, None], variables, products[:, columns])
        precision[_variables(effect)] = sums.precision[effect.multiplier]
    for a, b in combinations_with_replacement(sorted(layout.effects, key=lambda e: e.group), 2):
        table = tables[a.group, b.group]
        first, second = _cell_variables(sums, table, a), _cell_variables(sums, table, b)
        both = (first > 0) & (second > 0)
        put(
            first[both],
            second[both],
            table.sums[both, table.left.index(a.multiplier), table.right.index(b.multiplier)],
        )

    dummies = {(e.factors, e.levels): _variables(e) for e in layout.effects if not e.multiplier}
    slopes = tuple(
        (_variables(e), dummies[e.factors, e.levels], float(sums.gram.hi[0, e.multiplier]) / sums.weight)
        for e in layout.effects
        if e.multiplier and (e.factors, e.levels) in dummies and sums.weight
    )
    by_level = ~np.isin(np.arange(size), variables)
    gram, cross = stacked[: len(kept)], stacked[len(kept) :]
    return NormalEquations(layout.size, targets, kept, gram, absorbed, counts, cross, precision, slopes, by_level)


def _variables(effect: Effect) -> Ints:
    return 1 + effect.first + np.arange(effect.size)


def _cell_variables(sums: Sums, table: LevelSums, effect: Effect) -> Ints:
    """The variable of `effect` in each cell of the table, or 0 where it has none."""
    cells = {f: Codes(codes, sums.levels[f]) for f, codes in zip(table.factors, table.cells, strict=True)}
    return 1 + effect.positions(cells)
