"""Sums of powers of one column, without rounding, so that they cannot depend on how its rows are cut."""

import math
import operator
from dataclasses import dataclass
from fractions import Fraction

from streamreg.block import Floats
from streamreg.moments.doubled import Doubled

_SLAB = 1 << 14


@dataclass(frozen=True)
class PowerSums:
    """Σ zᵏ for k from 0. Squares are exact, and each higher power has about 32 digits. They add with `+`."""

    sums: tuple[Fraction, ...]
    least: float = math.inf
    greatest: float = -math.inf

    @classmethod
    def of(cls, x: Floats, highest: int, mean: float = 0.0, unit: float = 1.0) -> "PowerSums":
        """The sums for z = (x − mean) / unit."""
        sums = [Fraction(len(x))] + [Fraction(0)] * highest
        for start in range(0, len(x), _SLAB):
            z = (x[start : start + _SLAB] - mean) / unit
            power = Doubled(z)
            for k in range(1, highest + 1):
                power = power * z if k > 1 else power
                sums[k] += _exact_sum(power.hi) + _exact_sum(power.lo)
        return cls(tuple(sums), float(x.min(initial=math.inf)), float(x.max(initial=-math.inf)))

    def __add__(self, other: "PowerSums") -> "PowerSums":
        sums = tuple(map(operator.add, self.sums, other.sums))
        return PowerSums(sums, min(self.least, other.least), max(self.greatest, other.greatest))

    def recurrence(self) -> list[float] | None:
        """[b₀, a₀, b₁, ..., bₙ] such that bₖ₊₁pₖ₊₁ = (z − aₖ)pₖ − bₖpₖ₋₁ and p₀ = 1/b₀ are orthonormal over the rows.

        None if there are too few distinct values. This is Chebyshev's algorithm, in fractions.
        """
        before, products = [Fraction(0)] * len(self.sums), list(self.sums)  # of each power with pₖ₋₁ and pₖ
        constants: list[float] = []
        for k in range(len(self.sums) // 2 + 1):
            if products[k] <= self.sums[2 * k] * Fraction(1, 10**22):
                return None
            ratio = products[k] / before[k - 1] if k else products[0]
            constants.append(math.sqrt(ratio))
            if len(products) > k + 1:
                centre = products[k + 1] / products[k] - (before[k] / before[k - 1] if k else 0)
                constants.append(float(centre))
                triples = zip(products[1:], products, before, strict=False)
                before, products = products, [up - centre * same - ratio * old for up, same, old in triples]
        return constants


def _exact_sum(values: Floats) -> Fraction:
    """Round after round, cut off leading bits so few that adding them up cannot round."""
    total = Fraction(0)
    while largest := max(values.max(), -values.min()):
        grid = math.ldexp(4.0 * _SLAB, math.frexp(largest)[1])
        leading = (values + grid) - grid
        total, values = total + Fraction(leading.sum()), values - leading
    return total
