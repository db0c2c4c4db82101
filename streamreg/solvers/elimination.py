"""Rank-revealing block elimination of the normal equations, to double-double accuracy.

Each step takes the variables that float64 can tell apart, solves for them with refinement, and hands the
exact remainder of the others to the next step, where they are large again. Usually one step does it all.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack

from streamreg.block import Floats, Ints
from streamreg.moments.doubled import Doubled, power_of_two_above
from streamreg.moments.normal import NormalEquations
from streamreg.solvers.cholesky import Cholesky

_PIVOT = 1e-7  # a step leaves for later the variables with less of their variance unexplained


@dataclass(frozen=True)
class _Step:
    pivots: Ints  # variables
    rest: Ints
    fits: Doubled  # pivots × rest: each remaining variable regressed on the pivots
    block: Cholesky | Doubled  # the pivots' own sums; a column of them where they are diagonal

    def inverse_root(self) -> Floats:
        if isinstance(self.block, Cholesky):
            root: Floats = self.block.scale * np.triu(lapack.dtrtri(self.block.factor)[0])
            return root
        return np.diag(self.block.hi[:, 0] ** -0.5)


class Elimination:
    """Factors the sums of [1, X] with `penalty` added for each feature.

    Afterwards `dependent` lists the variables that add nothing to the others, and `null_space` has a
    direction for each in which the fit does not change.
    """

    def __init__(self, equations: NormalEquations, penalty: Floats, intercept: bool) -> None:
        self.equations = equations
        self._steps: list[_Step] = []
        self._stored = not penalty.any()  # a penalised fit is unique for the numbers as they are stored
        self._rounding = equations.rounding(self._stored)
        self.dependent: Ints = np.zeros(0, np.intp)
        self.null_space: Floats = np.zeros((equations.size, 0))
        self._first_target = 1 + equations.features
        penalties = np.concatenate([[0], penalty, np.zeros(equations.targets)])

        variables, matrix = equations.kept, equations.gram.plus_diagonal(penalties[equations.kept])
        used = equations.counts.hi > 0
        self.empty: Ints = equations.absorbed[~used]  # levels without rows: their coefficient is 0
        if used.any():
            pivots, cross = equations.absorbed[used], equations.cross[used]
            counts = (equations.counts[used] + penalties[pivots])[:, None]
            self._steps.append(_Step(pivots, variables, cross / counts, counts))
            matrix = matrix - cross.T @ self._steps[-1].fits
        if intercept and matrix.hi[0, 0] > 1e-13 * equations.weight:
            count = matrix[:1, :1]
            self._steps.append(_Step(variables[:1], variables[1:], matrix[:1, 1:] / count, count))
            variables, matrix = variables[1:], matrix[1:, 1:] - matrix[1:, :1] * self._steps[-1].fits
        elif not intercept:
            variables, matrix = variables[1:], matrix[1:, 1:]
        floor = self._rounding[variables]
        if equations.has_levels:
            variables, matrix, floor = self._without_dependent(variables, matrix)
        while variables[0] < self._first_target:
            variables, matrix, floor = self._eliminate(variables, matrix, floor)

    def _eliminate(self, variables: Ints, matrix: Doubled, floor: Floats) -> tuple[Ints, Doubled, Floats]:
        candidates = len(variables) - self.equations.targets
        squares, floor = matrix.hi.diagonal()[:candidates], floor[:candidates]
        if (squares <= floor).any():
            return self._without_dependent(variables, matrix)
        # Scaled so that a pivot that passes is also above the noise, and so that ties go to earlier columns.
        exact = 1 / power_of_two_above(np.sqrt(squares))[:, None]
        scale = np.linspace(1, 0.999, candidates) / np.sqrt(np.maximum(squares, floor / _PIVOT))
        scaled = matrix.hi[:candidates, :candidates] * scale * scale[:, None]
        factor, order, rank, _ = lapack.dpstrf(scaled.T, tol=min(_PIVOT, scaled.diagonal().max() / 2), overwrite_a=True)
        pivots = order[:rank] - 1
        rest = np.concatenate([np.sort(order[rank:] - 1), np.arange(candidates, len(variables))])
        exact = exact[pivots]
        block = Cholesky(
            exact,
            matrix.block(pivots, pivots),
            np.asfortranarray(factor[:rank, :rank] * (exact.T / scale[pivots])),
        )
        cross = matrix.block(pivots, rest)
        fits = block.solve(cross)
        self._steps.append(_Step(variables[pivots], variables[rest], fits, block))
        if rank == candidates:
            return variables[rest], matrix, floor
        # The diagonal alone shows who is dependent, which spares the product for them.
        squares = (matrix[rest, rest] - (cross * fits).sum_rows()).hi
        alive, floor = self._judge(variables[rest], squares)
        remainder = matrix.block(rest[alive], rest[alive]) - cross[:, alive].T @ fits[:, alive]
        return variables[rest[alive]], remainder, floor

    def _without_dependent(self, variables: Ints, matrix: Doubled) -> tuple[Ints, Doubled, Floats]:
        alive, floor = self._judge(variables, matrix.hi.diagonal())
        return variables[alive], matrix.block(alive, alive), floor

    def _judge(self, variables: Ints, squares: Floats) -> tuple[Ints, Floats]:
        """Record the variables whose remainder is noise; return the positions and noise of the others."""
        directions = self.residual_directions(variables).hi
        noise = self.equations.noise(directions, self._stored)
        dependent = (squares <= noise) & (variables < self._first_target)
        null = directions[:, dependent]
        # Entries that rounding explains would leak between columns of very different scales.
        spread = self.equations.centred_squares() if self._centred else self.equations.squares()
        spread[0] = self.equations.weight
        own = variables[dependent], np.arange(null.shape[1])
        null[null**2 * spread[:, None] <= noise[dependent]] = 0
        null[own] = 1
        self.dependent = np.concatenate([self.dependent, variables[dependent]])
        self.null_space = np.hstack([self.null_space, null])
        return np.flatnonzero(~dependent), noise[~dependent]

    @property
    def _centred(self) -> bool:
        return any(step.pivots[0] == 0 for step in self._steps)

    def residual_directions(self, variables: Ints) -> Doubled:
        """For each variable, the combination of all variables that is its residual on those eliminated."""
        directions = Doubled.zeros(self.equations.size, len(variables))
        directions.hi[variables, np.arange(len(variables))] = 1
        for step in reversed(self._steps):
            if step is self._steps[-1]:
                directions[step.pivots] = -step.fits[:, np.searchsorted(step.rest, variables)]
            else:
                directions[step.pivots] = -(step.fits @ directions[step.rest])
        return directions

    def inverse_root(self) -> Floats:
        """R, by variable, such that RRᵀ is a generalised inverse but for 1 / count on the absorbed diagonal."""
        steps = [step for step in self._steps if step.pivots[0] not in self.equations.absorbed]
        root = np.zeros((self.equations.size, sum(len(step.pivots) for step in steps)))
        start = 0
        for step in steps:
            root[step.pivots, start : start + len(step.pivots)] = step.inverse_root()
            start += len(step.pivots)
        for step in reversed(self._steps):
            root[step.pivots] -= step.fits.hi @ root[step.rest]
        return root
