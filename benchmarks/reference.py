"""Reference answers by Householder QR, which shares neither code nor method with streamreg."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from benchmarks.harness import Floats


def coefficients(model: Any) -> Floats:
    """The form every fit answers in: a row for each target, the intercept and then the slopes."""
    return np.column_stack([np.atleast_1d(model.intercept_), np.atleast_2d(model.coef_)])


def with_share_of_rows(model: Any, rows: int) -> Floats:
    """The coefficients, then the share of `rows` counted: on repeated files only that shows a loss."""
    return np.append(coefficients(model), model.n_samples_seen_ / rows)


def least_squares(blocks: Iterable[Floats], targets: int = 1) -> Floats:
    """The minimum-norm coefficients of row blocks of [1, X, y], the intercept not in the norm."""
    triangles = [np.linalg.qr(block, mode="r") for block in blocks]
    triangle = np.asarray(np.linalg.qr(np.vstack(triangles), mode="r"))
    # Below the first row, the triangle is that of the centred columns.
    top, centred = triangle[0], triangle[1:]
    slopes = np.linalg.lstsq(centred[:, 1:-targets], centred[:, -targets:], rcond=1e-11)[0]
    intercepts = (top[-targets:] - top[1:-targets] @ slopes) / top[0]
    return np.column_stack([intercepts, slopes.T])


def robust_errors(x: Floats, residuals: Floats, clusters: Any = None) -> Floats:
    """The textbook sandwich, HC1 or clustered. `x` has a row for each term, and is overwritten."""
    terms, rows = x.shape
    bread, factor = np.linalg.inv(x @ x.T), rows / (rows - terms)
    x *= residuals
    if clusters is not None:
        codes = np.unique(clusters, return_inverse=True)[1]
        x = np.array([np.bincount(codes, scores) for scores in x])
        factor *= (rows - 1) / rows * x.shape[1] / (x.shape[1] - 1)
    errors: Floats = np.sqrt(factor * np.diag(bread @ (x @ x.T) @ bread))
    return errors
