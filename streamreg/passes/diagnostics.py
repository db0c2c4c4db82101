"""The pass that bins residuals against fitted values."""

from collections.abc import Iterator, Sequence
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np

from streamreg.batch import Batch
from streamreg.block import Floats, Ints
from streamreg.engine.scan import scan
from streamreg.moments.doubled import Doubled
from streamreg.moments.normal import NormalEquations
from streamreg.moments.sums import add_pairwise
from streamreg.passes.predicting import Predictor
from streamreg.passes.rereading import Reading, ResidualReader
from streamreg.passes.summing import require_rows

_BINS, _REACH = 400, 10.0  # sinh(10) is 11,000 standard deviations; rows beyond that go in the last bin


class Axis(NamedTuple):
    """Bins that are narrow near the centre and widen outwards, so that they need no range beforehand."""

    centre: float
    scale: float

    def edges(self) -> Floats:
        return self.centre + self.scale * np.sinh(np.linspace(-_REACH, _REACH, _BINS + 1))

    def bins(self, values: Floats) -> Ints:
        places = (np.arcsinh((values - self.centre) / self.scale) / _REACH + 1) * (_BINS / 2)
        return places.clip(0, _BINS - 1).astype(np.intp)


class Binned(NamedTuple):
    counts: Floats  # fitted bins × residual bins
    sums: Floats  # Σe and Σe² in each fitted bin
    fitted: Floats  # edges
    residual: Floats
    scores: Floats  # see `ResidualReader.scores`


def _axes(mean: float, variance: float, mean_square: float) -> tuple[Axis, Axis]:
    least = 1e-12 * (abs(mean) + np.sqrt(variance)) or 1.0  # a perfect or a constant fit needs bins too
    return Axis(mean, max(np.sqrt(variance), least)), Axis(0.0, max(np.sqrt(mean_square), least))


def axes_from_sums(equations: NormalEquations, predictor: Predictor, target: int) -> tuple[Axis, Axis]:
    direction = np.concatenate([predictor.intercept[[target]], predictor.coef[target], np.zeros(equations.targets)])
    mean = float(equations.totals() @ direction) / equations.weight
    direction[0] -= mean
    variance = max(float(direction @ equations.times(Doubled(direction[:, None])).hi[:, 0]), 0) / equations.weight
    return _axes(
        mean, variance, equations.squared_errors(predictor.coef, predictor.intercept)[target] / equations.weight
    )


def axes_from_rows(reading: Reading, target: int) -> tuple[Axis, Axis]:
    """For a model without sums, at the cost of a pass."""
    rows, *sums = scan(reading.partitions, reading.request, partial(_sum_powers, reading.reader, target))
    require_rows(rows, 0, 1, "the data")
    mean, fitted_square, residual_square = (total / rows for total in sums)
    return _axes(mean, max(fitted_square - mean**2, 0), residual_square)


def _sum_powers(reader: ResidualReader, target: int, batches: Iterator[Batch]) -> Floats:
    totals, column = np.zeros(4), reader.design.target_columns[target]
    for batch in batches:
        for block, residuals, _ in reader(batch):
            fitted = block.values[:, column] - residuals[:, target]
            totals += np.array([len(block), fitted.sum(), fitted @ fitted, residuals[:, target] @ residuals[:, target]])
    return totals


def bin_residuals(
    readings: Sequence[Reading], target: int, axes: tuple[Axis, Axis], unit_weight: float, scored: bool
) -> Binned:
    """Each row counts once, with its residual scaled to what it would be at `unit_weight`."""
    folds = ((r, partial(_bin, r.reader, target, axes, unit_weight, scored)) for r in readings)
    counts, sums, scores = reduce(add_pairwise, (scan(r.partitions, r.request, f, add_pairwise) for r, f in folds))
    return Binned(counts, sums, axes[0].edges(), axes[1].edges(), scores)


def _bin(
    reader: ResidualReader,
    target: int,
    axes: tuple[Axis, Axis],
    unit_weight: float,
    scored: bool,
    batches: Iterator[Batch],
) -> tuple[Any, ...]:
    counts, sums, scores = np.zeros(_BINS * _BINS), np.zeros((2, _BINS)), np.zeros(1)
    column = reader.predictor.coding.layout.targets[target]
    for batch in batches:
        for residuals in reader(batch):
            block, errors = residuals.block, residuals.values[:, target]
            across = axes[0].bins(block.values[:, column] - errors)
            if block.weights is not None:
                errors = errors * np.sqrt(block.weights / unit_weight)
            np.add.at(counts, across * _BINS + axes[1].bins(errors), 1.0)
            sums += [np.bincount(across, errors, _BINS), np.bincount(across, errors**2, _BINS)]
            if scored:
                scores = scores + reader.scores(residuals)
    return counts.reshape(_BINS, _BINS), sums, scores
