"""The sums as penalised solvers take them: centred, per row, and in the units that are penalised."""

from dataclasses import dataclass

import numpy as np

from streamreg.block import Floats, Mask
from streamreg.moments.normal import NormalEquations


def _varies(equations: NormalEquations) -> Mask:
    return equations.centred_squares() > equations.rounding(stored=False)


def penalty_units(equations: NormalEquations, standardize: bool) -> Floats:
    """What each coefficient is multiplied by in the penalty: its column's standard deviation, or 1."""
    deviations = np.sqrt(equations.centred_squares() / equations.weight)
    return np.where(standardize & _varies(equations), deviations, 1.0)[1 : 1 + equations.features]


@dataclass(frozen=True, repr=False)
class Problem:
    """Half the mean squared error of u = w · units is ½uᵀ·gram·u − crossᵀu + ½·spread, for each target."""

    gram: Floats
    cross: Floats  # features × targets
    spread: Floats
    means: Floats  # of the features, then the targets; zero without an intercept
    units: Floats

    @classmethod
    def of(cls, equations: NormalEquations, intercept: bool, standardize: bool) -> "Problem":
        features, units = equations.features, penalty_units(equations, standardize)
        scale = 1 / np.append(units, np.ones(equations.targets))
        if intercept:
            scale *= _varies(equations)[1:]
        sums = equations.dense(centred=intercept).hi[1:, 1:] / equations.weight * scale * scale[:, None]
        means = intercept * equations.totals()[1:] / equations.weight
        gram = np.ascontiguousarray(sums[:features, :features])
        return cls(gram, sums[:features, features:], sums.diagonal()[features:], means, units)

    def parameters(self, solutions: Floats) -> Floats:
        """From any × targets × u to any × targets × [b, w], in the user's units."""
        coef, features = solutions / self.units, len(self.units)
        intercept = self.means[features:] - coef @ self.means[:features]
        return np.concatenate([intercept[..., None], coef], axis=-1)
