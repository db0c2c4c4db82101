"""The pass for robust and clustered standard errors."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial, reduce
from typing import Any

import numpy as np

from streamreg.batch import Batch
from streamreg.block import Floats, Mask
from streamreg.design.coding import Coding
from streamreg.design.keys import keys_of, scrambled
from streamreg.design.variables import shown_name
from streamreg.engine.scan import scan, scan_groups
from streamreg.engine.tasks import pack
from streamreg.errors import DataError
from streamreg.inference.covariance import Covariance, cluster_sandwich, row_sandwich
from streamreg.inference.inverse import Inverse
from streamreg.inference.statistics import LeastSquares
from streamreg.moments.accumulator import Accumulator
from streamreg.moments.normal import normal_equations
from streamreg.moments.sums import add_pairwise
from streamreg.passes.cluster_scores import ClusterScores, SpillingScores
from streamreg.passes.intervals import leverages
from streamreg.passes.rereading import Rereading, ResidualReader
from streamreg.passes.summing import Summing
from streamreg.sources.base import PARTITION_BYTES

LEVERAGE_POWERS = {"HC0": 0, "HC1": 0, "HC2": 1, "HC3": 2}
SCORE_BYTES = 512 << 20  # the scores of more clusters than fit in this go to temporary files
_SIGNS = {1: [1], 2: [1, 1, -1]}  # two ways give the sum of their sandwiches, less that of their intersections
_WORTH_COMPILING = 50_000_000  # values
_FITTED_EXACTLY = 1e-10  # a row whose leverage is this near 1 has no residual to speak of


def robust_covariances(fit: LeastSquares, rows: Rereading, cov_type: str) -> list[Covariance]:
    """For each target. The middle of the sandwich is the sums again, with squared residuals as weights."""
    coding, power = rows.predictor.coding, LEVERAGE_POWERS[cov_type]
    least_bytes = Summing(coding.design).least_bytes
    totals = []
    for partitions, request, reader in rows.readings():
        fold = partial(_sum_meat, reader, fit.inverse if power else None, power, fit.frequency)
        totals.append(scan(partitions, request, fold, add_pairwise, least_bytes))
    scores, *meats = reduce(add_pairwise, totals)
    rows.confirm(scores)
    factor = fit.observations / fit.df if cov_type == "HC1" else 1.0 if fit.df > 0 else np.nan
    return [row_sandwich(fit.inverse, normal_equations(m, coding.layout)).scaled(factor, fit.df) for m in meats]


def _sum_meat(
    reader: ResidualReader, inverse: Inverse | None, power: int, frequency: bool, batches: Iterator[Batch]
) -> tuple[Any, ...]:
    coding, scores = reader.predictor.coding, np.zeros(1)
    design = coding.design
    meats = [Accumulator(design.width, len(design.target_columns), design.groups) for _ in design.target_columns]
    for batch in batches:
        for residuals in reader(batch):
            scores = scores + reader.scores(residuals)
            block, weighted = residuals.block, residuals.weighted()
            squares = weighted * (residuals.values if frequency else weighted)
            if inverse:
                own_weight = 1 if frequency or block.weights is None else block.weights
                left = 1 - own_weight * leverages(coding, inverse, block)
                squares /= np.where(left > _FITTED_EXACTLY, left, np.inf)[:, None] ** power
            for meat, weights in zip(meats, squares.T, strict=True):
                values = block.values if meat is meats[-1] else block.values.copy("K")  # it is written to
                meat.add(replace(block, matrix=values, weights=weights))
    return scores, *(meat.total() for meat in meats)


def clustered_covariances(fit: LeastSquares, rows: Rereading, jointly: Mask) -> tuple[list[Covariance], list[int]]:
    """For each target, and the number of clusters in each column of `rows.extra`."""
    names, coding, targets = list(rows.extra), rows.predictor.coding, len(rows.predictor.coef)
    signs, width = _SIGNS[len(names)], coding.design.target_columns.start
    new_table = partial(ClusterScores, width, fit.sums.rows * width > _WORTH_COMPILING)
    with ExitStack() as stack:
        limit = SCORE_BYTES // (len(signs) * targets)
        tables = [[stack.enter_context(SpillingScores(new_table(), limit)) for _ in range(targets)] for _ in signs]
        _gather(rows, new_table, [table for way in tables for table in way])
        sandwiches = [[cluster_sandwich(fit.inverse, _whitened(t, coding, fit), jointly) for t in w] for w in tables]
    counts = [way[0].clusters for way in tables]
    if min(counts) < 2:
        name = shown_name(names[counts.index(min(counts))])
        raise DataError(f"column {name!r} puts all the rows in one cluster, and clustered errors need at least two.")
    factors = [sign * g / (g - 1) * (fit.observations - 1) / fit.df for sign, g in zip(signs, counts, strict=True)]
    scaled = [tuple(s.scaled(f, min(counts) - 1) for s in way) for way, f in zip(sandwiches, factors, strict=True)]
    return list(reduce(add_pairwise, scaled)), counts[: len(names)]


def _gather(rows: Rereading, new_table: Callable[[], ClusterScores], tables: list[SpillingScores]) -> None:
    totals = [np.zeros(1)]

    def finished(_: int, result: tuple[Any, ...]) -> None:
        totals[0] = totals[0] + result[0]
        for table, pieces in zip(tables, result[1:], strict=True):
            while pieces:  # emptied, as the scheduler holds on to results
                table.add(pieces.pop())

    # Scores are as large as the rows where each cluster has few, so no task gets many, and none merges them.
    for partitions, request, reader in rows.readings():
        fold = partial(_sum_scores, reader, list(rows.extra), new_table)
        scan_groups(pack(partitions, PARTITION_BYTES), request, fold, finished, add_pairwise)
    rows.confirm(totals[0])


def _sum_scores(
    reader: ResidualReader, names: list[str], new_table: Callable[[], ClusterScores], batches: Iterator[Batch]
) -> tuple[Any, ...]:
    coding, scores = reader.predictor.coding, np.zeros(1)
    targets = coding.design.target_columns
    ways = [[new_table() for _ in targets] for _ in _SIGNS[len(names)]]
    for batch in batches:
        if not batch.rows:
            continue
        keys, missing = zip(*(keys_of(batch.columns[name]) for name in names), strict=True)
        if len(keys) == 2:
            keys += (scrambled(scrambled(keys[0]) + np.uint64(1)) + keys[1],)
        slots = [[table.slots(its_keys) for table in way] for way, its_keys in zip(ways, keys, strict=True)]
        for residuals in reader(batch):
            _require_labels(names, missing, residuals.rows, batch.origin)
            scores = scores + reader.scores(residuals)
            block, weighted = residuals.block, residuals.weighted().T.copy()
            dummies = coding.sparse_features(block)
            for way, its_slots in zip(ways, slots, strict=True):
                for table, places, factors in zip(way, its_slots, weighted, strict=True):
                    table.add(places[residuals.rows], factors, block.values[:, : targets.start], dummies)
    return scores, *(table.pieces() for way in ways for table in way)


def _require_labels(names: list[str], missing: Sequence[Mask], rows: Any, origin: str) -> None:
    for name, absent in zip(names, missing, strict=True):
        if absent[rows].any():
            raise DataError(
                f"column {shown_name(name)!r} has missing values in {origin}, so some fitted rows have no "
                "cluster. Fill them in, or leave those rows out of the fit."
            )


def _whitened(table: SpillingScores, coding: Coding, fit: LeastSquares) -> Iterator[tuple[Floats, Any]]:
    root = fit.inverse.root
    by_column = coding.by_column(coding.design.target_columns.start, root[1:].T, root[0])
    for scores in table.drained(max(1, (1 << 21) // max(1, root.shape[1]))):
        whitened = np.dot(scores.dense, by_column)
        yield whitened if scores.dummies is None else whitened + scores.dummies @ root[1:], scores.dummies
