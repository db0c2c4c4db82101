"""Arrays of double-double numbers: a high and a low float64, good for about 32 digits."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from streamreg.block import Floats

_SLAB = 1 << 14  # elements at a time, so that the many temporaries stay in cache
_Pair: TypeAlias = tuple[Any, Any]


def _two_sum(a: Any, b: Any) -> _Pair:
    total = a + b
    b_part = total - a
    return total, (a - (total - b_part)) + (b - b_part)


def _normalised(hi: Any, lo: Any) -> _Pair:
    total = hi + lo
    return total, lo - (total - hi)


def _halves(a: Any) -> _Pair:
    spread = a * 134217729.0  # 2**27 + 1
    top = spread - (spread - a)
    return top, a - top


def _add(a_hi: Any, a_lo: Any, b_hi: Any, b_lo: Any) -> _Pair:
    hi, lo = _two_sum(a_hi, b_hi)
    return _normalised(hi, lo + (a_lo + b_lo))


def _multiply(a_hi: Any, a_lo: Any, b_hi: Any, b_lo: Any) -> _Pair:
    hi = a_hi * b_hi
    (a1, a2), (b1, b2) = _halves(a_hi), _halves(b_hi)
    lo = ((a1 * b1 - hi) + a1 * b2 + a2 * b1) + a2 * b2
    return _normalised(hi, lo + (a_hi * b_lo + a_lo * b_hi))


def _elementwise(operation: Callable[..., _Pair], a: Doubled, b: Doubled | Floats | float) -> Doubled:
    parts = (a.hi, a.lo, b.hi, b.lo) if isinstance(b, Doubled) else (a.hi, a.lo, b, 0.0)
    result = np.broadcast(parts[0], parts[2])
    if result.size <= _SLAB:
        return Doubled(*operation(*parts))
    hi, lo = np.empty(result.shape), np.empty(result.shape)
    step = max(1, _SLAB * len(hi) // result.size)
    for start in range(0, len(hi), step):
        rows = slice(start, start + step)
        slab = (p[rows] if np.ndim(p) == hi.ndim and len(p) > 1 else p for p in parts)  # type: ignore[index,arg-type]
        hi[rows], lo[rows] = operation(*slab)
    return Doubled(hi, lo)


class Doubled:
    """An array whose value is `hi + lo`. It broadcasts and indexes like a numpy array."""

    __slots__ = ("hi", "lo")
    __array_ufunc__ = None

    def __init__(self, hi: Floats, lo: Floats | None = None) -> None:
        self.hi = hi
        self.lo = np.zeros(hi.shape) if lo is None else lo

    @classmethod
    def zeros(cls, *shape: int) -> Doubled:
        return cls(np.zeros(shape))

    @property
    def T(self) -> Doubled:
        return Doubled(self.hi.T, self.lo.T)

    def copy(self) -> Doubled:
        return Doubled(self.hi.copy(), self.lo.copy())

    def scaled(self, power_of_two: Floats | float) -> Doubled:
        return Doubled(self.hi * power_of_two, self.lo * power_of_two)

    def plus_diagonal(self, values: Floats) -> Doubled:
        if not np.count_nonzero(values):
            return self
        matrix, diagonal = self.copy(), np.diag_indices(len(values))
        matrix[diagonal] = matrix[diagonal] + values
        return matrix

    def block(self, rows: Any, columns: Any) -> Doubled:
        return Doubled(self.hi.take(rows, 0).take(columns, 1), self.lo.take(rows, 0).take(columns, 1))

    def __len__(self) -> int:
        return len(self.hi)

    def __getitem__(self, index: Any) -> Doubled:
        return Doubled(self.hi[index], self.lo[index])

    def __setitem__(self, index: Any, value: Doubled) -> None:
        self.hi[index], self.lo[index] = value.hi, value.lo

    def __neg__(self) -> Doubled:
        return Doubled(-self.hi, -self.lo)

    def __add__(self, other: Doubled | Floats | float) -> Doubled:
        return _elementwise(_add, self, other)

    def __sub__(self, other: Doubled | Floats | float) -> Doubled:
        return self + -other

    def __mul__(self, other: Doubled | Floats | float) -> Doubled:
        return _elementwise(_multiply, self, other)

    def __truediv__(self, other: Doubled) -> Doubled:
        first = self.hi / other.hi
        return Doubled(*_normalised(first, (self - other * first).hi / other.hi))

    def __matmul__(self, other: Doubled) -> Doubled:
        # The product's error follows the largest entries, so move the scale of the inner axis to one side.
        return exact_product(self, other, power_of_two_above(np.abs(other.hi).max(axis=1, initial=0)))

    def sum_rows(self) -> Doubled:
        """The sum over the first axis of a matrix."""
        return exact_product(Doubled(np.ones((1, len(self)))), self)[0]


def power_of_two_above(magnitude: Floats) -> Floats:
    """Scaling by the result never rounds. It is 1 for 0."""
    return np.ldexp(1.0, np.frexp(magnitude)[1])


def leading_bits(values: Floats, bound: Floats, bits: int) -> Floats:
    """Round to multiples of `bound / 2**bits`, where `bound` is a power of two above the values."""
    carrier = bound * (1.5 * 2.0 ** (52 - bits))
    rounded = values + carrier
    rounded -= carrier
    return rounded


def _slices(values: Floats, axis: int, largest: Floats | None = None) -> tuple[Floats, Floats, Floats]:
    """Cut into two slices that BLAS sums along `axis` without rounding, and the rest (Ozaki splitting)."""
    bits = (53 - values.shape[axis].bit_length()) // 2
    if largest is None:
        largest = np.maximum.reduce(np.abs(values), axis, keepdims=True, initial=0)
    bound = power_of_two_above(largest)
    first = leading_bits(values, bound, bits)
    rest = values - first
    second = leading_bits(rest, bound, 2 * bits)
    rest -= second
    return first, second, rest


def _sum_of(large: Floats, middle: Floats, small: Floats) -> Doubled:
    hi, lo = _two_sum(large, middle)
    return Doubled(*_two_sum(hi, lo + small))


def exact_product(left: Doubled, right: Doubled, inner: Floats | None = None) -> Doubled:
    """The matrix product, to about 29 digits of each row's and column's largest entry.

    Those are judged with the powers of two `inner` multiplying the columns of `left` and dividing the rows of `right`.
    """
    right = right if inner is None else right.scaled(1 / inner[:, None])
    r1, r2, r3 = _slices(right.hi, axis=0)
    r3 += right.lo
    r23 = r2 + r3

    def times_right(rows: Doubled) -> Doubled:
        rows = rows if inner is None else rows.scaled(inner)
        l1, l2, l3 = _slices(rows.hi, axis=1)
        l3 += rows.lo
        return _sum_of(l1 @ r1, l1 @ r2 + l2 @ r1, l1 @ r3 + l2 @ r23 + l3 @ right.hi)

    step = max(min(128, 8 * right.hi.shape[1]), 1, 2 * _SLAB // max(1, *right.hi.shape))
    if len(left) <= step:
        return times_right(left)
    product = Doubled.zeros(len(left), right.hi.shape[1])
    for start in range(0, len(left), step):
        product[start : start + step] = times_right(left[start : start + step])
    return product


def exact_gram(values: Floats, largest: Floats) -> Doubled:
    """`values.T @ values` to the accuracy of `exact_product`, at half its cost.

    `largest` bounds the size of the values in each column.
    """
    first, second, rest = _slices(values, 0, largest)
    middle = np.dot(first.T, second)
    large = np.dot(first.T, first)
    first += second
    first += values  # twice (first + second + rest / 2)
    small = 0.5 * np.dot(rest.T, first)
    return _sum_of(large, middle + middle.T, small + small.T + np.dot(second.T, second))


def unshifted(sums: Doubled, left: Floats, right: Floats) -> Doubled:
    """Turn sums of (aᵢ − leftᵢ)(bⱼ − rightⱼ) into sums of aᵢbⱼ, in place. They are the last two axes; a₀ = b₀ = 1."""
    if len(rows := np.flatnonzero(left)):
        sums[..., rows, :] = sums[..., rows, :] + sums[..., :1, :] * left[rows, None]
    if len(columns := np.flatnonzero(right)):
        sums[..., columns] = sums[..., columns] + sums[..., :1] * right[columns]
    return sums
