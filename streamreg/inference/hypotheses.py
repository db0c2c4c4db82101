"""t tests of single coefficients, and Wald tests of several."""

from typing import Any, NamedTuple

import numpy as np
from scipy.special import fdtrc, stdtr, stdtrit

from streamreg.block import Floats, Mask
from streamreg.inference.covariance import Covariance

COLUMNS = ["coef", "se", "t", "p", "ci_low", "ci_high"]


class WaldTest(NamedTuple):
    """`f` has an F(df_num, df_denom) distribution if the restrictions hold; χ² is `f * df_num`."""

    f: float
    p: float
    df_num: int
    df_denom: float


def critical_value(level: float, df: float) -> float:
    if not 0 < level < 1:
        raise ValueError(f"level must lie between 0 and 1, such as 0.95, not {level!r}.")
    return float(stdtrit(df, (1 + level) / 2))


def t_tests(coef: Floats, covariance: Covariance | None, identified: Mask | bool, level: float) -> Floats:
    """Terms × `COLUMNS`."""
    variances, df = (covariance.variances(), covariance.df) if covariance else (coef * np.nan, np.nan)
    se = np.sqrt(np.where(identified & (variances >= 0), variances, np.nan))
    with np.errstate(divide="ignore", invalid="ignore"):  # a perfect fit has no error
        t = coef / se
    margin = critical_value(level, df) * se
    return np.column_stack([coef, se, t, 2 * stdtr(df, -np.abs(t)), coef - margin, coef + margin])


def wald(coef: Floats, covariance: Covariance, matrix: Any, values: Floats | float) -> WaldTest:
    """Test `matrix @ coef == values`. The result is NaN where the covariance is singular in those directions."""
    count, spread = matrix.shape[0], covariance.of(matrix)
    f = np.nan
    if count and (spread.diagonal() > 0).all():
        scale = np.sqrt(spread.diagonal())
        eigenvalues, vectors = np.linalg.eigh(spread / scale / scale[:, None])
        if eigenvalues[0] > 1e-13 * eigenvalues[-1]:
            f = float((((matrix @ coef - values) / scale @ vectors) ** 2 / eigenvalues).mean())
    return WaldTest(f, float(fdtrc(count, covariance.df, f)), count, covariance.df)
