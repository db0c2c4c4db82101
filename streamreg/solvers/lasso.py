"""The lasso and the elastic net from the sums.

scikit-learn's coordinate descent gets near the solution. Newton steps on the non-zero coefficients then
finish it exactly, where descent alone would crawl along correlated columns.
"""

import warnings
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from streamreg.block import Floats
from streamreg.solvers.penalised import Problem

_DAMPING = 1e-12  # of a unit diagonal: along dependent columns, a step then runs on until a coefficient is 0
_ROUNDING = 1e-14
_MOST_TO_FINISH_A_PATH = 500  # features; wider paths are left as descent leaves them


class CoordinateDescent(NamedTuple):
    positive: bool
    max_iter: int
    tol: float


class PenaltyPath(NamedTuple):
    parameters: Floats  # penalties × targets × [b, w]
    iterations: int  # the most that any of them took
    converged: bool


def largest_penalty(problem: Problem, l1_ratio: float, positive: bool) -> float:
    """The least alpha at which every coefficient is 0."""
    return float((problem.cross if positive else np.abs(problem.cross)).max(initial=0) / l1_ratio)


def elastic_net_path(problem: Problem, alphas: Floats, l1_ratio: float, descent: CoordinateDescent) -> PenaltyPath:
    """Minimise ½ mean squared error + alpha·l1_ratio·‖u‖₁ + ½alpha·(1 − l1_ratio)‖u‖², for falling alphas."""
    features, targets = problem.cross.shape
    solutions, iterations, converged = np.zeros((len(alphas), targets, features)), 1, True
    for target in np.flatnonzero(problem.spread > 0) if features else ():
        cross, size = np.ascontiguousarray(problem.cross[:, target]), float(np.sqrt(problem.spread[target]))
        solutions[:, target], sweeps = _descend(problem.gram, cross, size, alphas, l1_ratio, descent)
        iterations = max(iterations, sweeps)
        if len(alphas) > 1 and features > _MOST_TO_FINISH_A_PATH:
            converged &= sweeps < descent.max_iter
            continue
        converged &= _finish_path(solutions[:, target], problem.gram, cross, size, alphas, l1_ratio, descent.positive)
    return PenaltyPath(problem.parameters(solutions), iterations, converged)


def _descend(
    gram: Floats, cross: Floats, size: float, alphas: Floats, l1_ratio: float, descent: CoordinateDescent
) -> tuple[Floats, int]:
    from sklearn.linear_model import enet_path  # here, as it is slow to import

    # Given the sums, it takes only the shape from X and only the norm from y: one row stands for the mean.
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        _, solutions, _, sweeps = enet_path(
            np.zeros((1, len(gram))),
            np.array([size]),
            l1_ratio=l1_ratio,
            alphas=alphas,
            precompute=gram,
            Xy=cross,
            check_input=False,
            return_n_iter=True,
            **descent._asdict(),
        )
    return solutions.T, int(max(sweeps))


def _finish_path(
    path: Floats, gram: Floats, cross: Floats, size: float, alphas: Floats, l1_ratio: float, positive: bool
) -> bool:
    def finish(i: int) -> bool:
        return _finish(path[i], gram, cross, size, alphas[i] * l1_ratio, alphas[i] * (1 - l1_ratio), positive)

    converged = finish(0) & finish(-1)
    gaps = [(0, len(alphas) - 1)]
    while gaps:
        first, last = gaps.pop()
        if last - first < 2:
            continue
        # Between two lasso solutions with the same signs, the path is a straight line.
        if l1_ratio == 1 and alphas[first] > alphas[last] and (np.sign(path[first]) == np.sign(path[last])).all():
            shares = (alphas[first] - alphas[first + 1 : last]) / (alphas[first] - alphas[last])
            path[first + 1 : last] = path[first] + np.outer(shares, path[last] - path[first])
        else:
            converged &= finish(middle := (first + last) // 2)
            gaps += [(first, middle), (middle, last)]
    return converged


def _finish(u: Floats, gram: Floats, cross: Floats, size: float, l1: float, l2: float, positive: bool) -> bool:
    """Move `u` to the minimiser, in place, by an active-set method. Returns whether it got there."""
    scale = np.sqrt(gram.diagonal() + l2)
    scale[scale == 0] = np.inf
    signs = np.sign(u)
    for _ in range(100 + 10 * len(u)):
        active, pull = np.flatnonzero(signs), cross - gram @ u - l2 * u
        noise = _ROUNDING * (size + np.abs(u[active]) @ scale[active])
        if np.abs((pull - l1 * signs)[active] / scale[active]).max(initial=0) <= noise:
            excess = np.where(signs == 0, (pull if positive else np.abs(pull)) - l1, 0) / scale
            if excess[entering := excess.argmax()] <= 10 * noise:
                return True
            signs[entering] = np.sign(pull[entering])
            active = np.flatnonzero(signs)
        own = scale[active]
        hessian = gram[active][:, active] / own / own[:, None]
        np.fill_diagonal(hessian, 1 + _DAMPING)
        _, step, failed = lapack.dposv(hessian, (pull - l1 * signs)[active] / own)
        if failed:
            break
        step /= own
        shrinking = step * signs[active] < 0
        reach = np.divide(-u[active], step, out=np.full(len(step), np.inf), where=shrinking)
        length = min(1.0, reach.min())
        u[active] += length * step
        leaving = active[reach <= length]
        u[leaving] = signs[leaving] = 0
    return False
