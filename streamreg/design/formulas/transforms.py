"""Functions that depend on the whole of a column. What they learn from it is a tuple of numbers."""

from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from streamreg.block import Floats

Learned: TypeAlias = tuple[float, ...]

MOST_DEGREE = 12
MOST_SPLINES = 200


@dataclass(frozen=True)
class Scale:
    """It learns a mean and a standard deviation."""

    center: bool
    rescale: bool
    ddof: float

    columns = None
    learned_size = 2

    def apply(self, x: Floats, learned: Learned) -> Floats:
        return (x - learned[0]) / learned[1]


@dataclass(frozen=True)
class Polynomial:
    """It learns a mean and a unit, then the constants of the recurrence of orthonormal polynomials."""

    degree: int
    raw: bool

    @property
    def columns(self) -> range:
        return range(self.degree) if self.raw else range(1, self.degree + 1)

    @property
    def learned_size(self) -> int:
        return 0 if self.raw else 3 + 2 * self.degree

    def apply(self, x: Floats, learned: Learned) -> Floats:
        if self.raw:
            return np.array([x**power for power in range(1, self.degree + 1)]).T
        mean, unit, *constants = learned
        z, norms, centres = (x - mean) / unit, constants[::2], constants[1::2]
        basis = [np.zeros(len(x)), np.full(len(x), 1 / norms[0])]
        for k, centre in enumerate(centres):
            basis.append(((z - centre) * basis[-1] - norms[k] * basis[-2]) / norms[k + 1])
        return np.array(basis[2:]).T


@dataclass(frozen=True)
class Spline:
    """It learns its knots: the lower bound, the inner ones, the upper bound."""

    inner: int
    knots: Learned | None
    degree: int
    include_intercept: bool
    lower_bound: float | None
    upper_bound: float | None
    extrapolation: str

    @property
    def columns(self) -> range:
        return range(self.inner + self.degree + self.include_intercept)

    @property
    def learned_size(self) -> int:
        return self.inner + 2

    def apply(self, x: Floats, learned: Learned) -> Floats:
        from scipy.interpolate import BSpline

        lower, upper = learned[0], learned[-1]
        if self.extrapolation == "clip":
            x = np.where(np.isinf(x), x, np.clip(x, lower, upper))
        if (outside := x[np.isinf(x) if self.extrapolation == "extend" else (x < lower) | (x > upper)]).size:
            raise ValueError(
                f"{outside[0]:.15g} is outside its bounds, {lower:.15g} to {upper:.15g}. Fit with a wider lower_bound "
                'and upper_bound, or with extrapolation="clip" or "extend"'
            )
        # Knots that repeat the upper bound only add splines that are zero everywhere.
        knots = np.array([*[lower] * self.degree, *(k for k in learned if k < upper), *[upper] * (self.degree + 1)])
        splines = np.eye(len(knots) - self.degree - 1, self.inner + self.degree + 1)
        basis: Floats = BSpline(knots, splines, self.degree)(x)
        return basis[:, 0 if self.include_intercept else 1 :]


Transform: TypeAlias = Scale | Polynomial | Spline


def _flag(name: str, value: Any) -> bool:
    if not isinstance(value, bool):
        raise ValueError(f"{name} must be True or False")
    return value


def _whole(name: str, value: Any, least: int, most: int) -> int:
    if type(value) is not int or not least <= value <= most:
        raise ValueError(f"{name} must be a whole number from {least} to {most}")
    return value


def _number(name: str, value: Any) -> float:
    if type(value) not in (int, float) or not abs(value) < 1e300:
        raise ValueError(f"{name} must be a finite number")
    return float(value)


def center() -> Scale:
    return Scale(True, False, 0.0)


def standardize(center: Any = True, rescale: Any = True, ddof: Any = 0) -> Scale:
    return Scale(_flag("center", center), _flag("rescale", rescale), _number("ddof", ddof))


def poly(degree: Any = 1, raw: Any = False) -> Polynomial:
    return Polynomial(_whole("degree", degree, 1, MOST_DEGREE), _flag("raw", raw))


def bs(
    df: Any = None,
    knots: Any = None,
    degree: Any = 3,
    include_intercept: Any = False,
    lower_bound: Any = None,
    upper_bound: Any = None,
    extrapolation: Any = "raise",
) -> Spline:
    fewest = _whole("degree", degree, 0, MOST_DEGREE) + _flag("include_intercept", include_intercept)
    if knots is None:
        inner = _whole("df", df, max(1, fewest), MOST_SPLINES) - fewest
    elif isinstance(knots, list | tuple) and 1 <= len(knots) + fewest <= MOST_SPLINES:
        inner, knots = len(knots), tuple(sorted(_number("each knot", knot) for knot in knots))
    else:
        raise ValueError(f"knots must be a list of numbers that gives 1 to {MOST_SPLINES} splines")
    if df not in (None, inner + fewest):
        raise ValueError(f"these knots mean df={inner + fewest}")
    if extrapolation not in ("raise", "clip", "extend"):
        raise ValueError('extrapolation must be "raise", "clip" or "extend"')
    lower, upper = (None if bound is None else _number("a bound", bound) for bound in (lower_bound, upper_bound))
    return Spline(inner, knots, degree, include_intercept, lower, upper, extrapolation)


TRANSFORMS: dict[str, Any] = {
    "center": center,
    "scale": standardize,
    "standardize": standardize,
    "poly": poly,
    "bs": bs,
}
