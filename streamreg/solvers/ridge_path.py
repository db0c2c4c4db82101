"""Ridge regression for many penalties at the cost of a few."""

import numpy as np
from scipy.linalg import eigh

from streamreg.block import Floats
from streamreg.moments.normal import NormalEquations
from streamreg.solvers.exact import solve
from streamreg.solvers.penalised import Problem, penalty_units

_DECADES = 6  # of penalties that share a decomposition; each decade from its middle can cost a digit
_LEAST_PENALTY = 1e-14  # beside a column's own squares; less is lost in rounding
_MANY_LEVELS = 1000


def default_alphas(equations: NormalEquations, standardize: bool, count: int) -> Floats:
    """From a penalty that shrinks every column to nearly nothing, down to one that none of them feels."""
    features = slice(1, 1 + equations.features)
    squares = equations.centred_squares()[features]
    squares = (squares / penalty_units(equations, standardize) ** 2)[squares > equations.rounding(False)[features]]
    least, most = (squares.min(), squares.max()) if len(squares) else (1.0, 1.0)
    return np.geomspace(100 * most, least * min(1e-6, 1e-3 / equations.weight), count)


def ridge_path(equations: NormalEquations, alphas: Floats, intercept: bool, standardize: bool) -> tuple[Floats, Floats]:
    """Penalties × targets × [b, w], and the effective number of parameters at each penalty."""
    if len(equations.absorbed) > max(_MANY_LEVELS, 10 * len(equations.kept)):
        return _by_elimination(equations, alphas, intercept, standardize)
    problem, penalties = Problem.of(equations, intercept, standardize), alphas / equations.weight
    solutions, parameters = np.zeros((len(alphas), *problem.cross.T.shape)), np.zeros(len(alphas))
    bands = np.log10(penalties / penalties.min()) // _DECADES
    for band in np.unique(bands) if equations.features else ():
        solutions[bands == band], parameters[bands == band] = _band(problem, penalties[bands == band])
    return problem.parameters(solutions), parameters + intercept


def _band(problem: Problem, penalties: Floats) -> tuple[Floats, Floats]:
    """Diagonalise the sums together with those at a middle penalty. Unlike the eigenvalues of the sums
    alone, that stays accurate when the columns have very different scales."""
    middle, squares = np.sqrt(penalties.min()) * np.sqrt(penalties.max()), problem.gram.diagonal()
    ridge = np.maximum(middle, _LEAST_PENALTY * len(squares) * squares)
    scale = 1 / np.sqrt(squares + ridge)
    scaled = problem.gram * scale * scale[:, None]
    shares, vectors = eigh(scaled, scaled + np.diag(ridge * scale**2))
    shares, vectors = shares.clip(0, 1), vectors * scale[:, None]
    gains = 1 / (shares + np.outer(penalties / middle, 1 - shares))
    return (gains[:, None] * (problem.cross.T @ vectors)) @ vectors.T, gains @ shares


def _by_elimination(
    equations: NormalEquations, alphas: Floats, intercept: bool, standardize: bool
) -> tuple[Floats, Floats]:
    """A solve for each penalty, which needs no matrix of levels × levels."""
    fits, parameters, features = [], [], slice(1, 1 + equations.features)
    for penalty in np.outer(alphas, penalty_units(equations, standardize) ** 2):
        solution = solve(equations, penalty, intercept)
        fits.append(np.column_stack([solution.intercept, solution.coef]))
        diagonal = (solution.elimination.inverse_root() ** 2).sum(axis=1)
        diagonal[equations.absorbed] += 1 / (equations.counts.hi + penalty[equations.absorbed - 1])
        parameters.append(intercept + equations.features - penalty @ diagonal[features])
    return np.array(fits), np.array(parameters)
