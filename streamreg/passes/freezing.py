"""The passes in which center, scale, poly and bs learn from their whole columns. All share each pass."""

import math
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from streamreg.batch import Batch
from streamreg.block import Floats
from streamreg.design.design import Design
from streamreg.design.formulas.computed import Computed, Evaluation
from streamreg.design.formulas.nodes import Transformed, transformed_in
from streamreg.design.formulas.transforms import Learned, Polynomial, Scale, Spline, Transform
from streamreg.design.variables import Variable
from streamreg.engine.scan import plan, scan
from streamreg.errors import DataError
from streamreg.moments.powers import PowerSums
from streamreg.moments.ranks import Histogram
from streamreg.moments.sums import add_pairwise
from streamreg.sources.base import Source

_ROWS = 1 << 18
_LARGEST = 1e140  # whose square can still be summed

# A lesson yields what to make of each piece of its column, and is sent the sum of those over all pieces.
_Summary: TypeAlias = Callable[[Floats], Any]
_Lesson: TypeAlias = Generator[_Summary, Any, Learned]


def frozen(design: Design, source: Source) -> Design:
    """The design with all that its transforms must know. As in statsmodels, every value present counts once."""
    computed = [v for v in (*design.variables.values(), *design.targets) if isinstance(v, Computed)]
    owners = {node: variable for variable in computed for node in transformed_in(variable.node)}
    if not owners:
        return design
    known: dict[Transformed, Learned] = {}
    lessons = {node: _lesson(node.transform) for node in owners}
    answers: dict[Transformed, Any] = {}
    while len(known) < len(owners):
        questions = {}
        for node, owner in owners.items():  # inner ones come first
            if node not in known and all(inner in known for inner in transformed_in(node.argument)):
                try:
                    questions[node] = owner, lessons[node].send(answers.get(node))
                except StopIteration as finished:
                    known[node] = finished.value
                except ValueError as error:
                    raise DataError(f"{owner.name} cannot be fitted to {source}: {error}.") from None
        if questions:
            readers: dict[str, Variable] = {owner.name: owner for owner, _ in questions.values()}
            request = replace(design.for_features(), variables=readers, terms=(), sparse=None).request()
            asking = _Asking(questions, dict(known))
            answers = dict(zip(questions, scan(plan(source, request), request, asking, add_pairwise), strict=True))

    def taught(variable: Any) -> Any:
        return variable.knowing(known) if isinstance(variable, Computed) else variable

    variables = {name: taught(variable) for name, variable in design.variables.items()}
    return replace(design, variables=variables, targets=tuple(map(taught, design.targets)))


@dataclass(frozen=True, repr=False)
class _Asking:
    questions: dict[Transformed, tuple[Computed, _Summary]]
    known: dict[Transformed, Learned]

    def __call__(self, batches: Iterator[Batch]) -> tuple[Any, ...]:
        totals = tuple(summary(np.zeros(0)) for _, summary in self.questions.values())
        for batch in batches:
            for start in range(0, batch.rows, _ROWS):
                rows = batch.sliced(slice(start, start + _ROWS))
                totals = add_pairwise(totals, tuple(self._answer(node, rows) for node in self.questions))
        return totals

    def _answer(self, node: Transformed, batch: Batch) -> Any:
        owner, summary = self.questions[node]
        rows = Evaluation(owner, batch, self.known)
        x = np.asarray(rows.values(node.argument), float)
        x = x[~(rows.absent(node.argument) | np.isnan(x))]
        if (largest := np.abs(x).max(initial=0)) > _LARGEST:
            raise DataError(
                f"{owner.name} is given values of size {largest:.3g} in {batch.origin}. "
                'Correct or rescale them, or make them null and pass missing="drop".'
            )
        return summary(x)


def _lesson(transform: Transform) -> _Lesson:
    if isinstance(transform, Scale):
        return _scale(transform)
    return _polynomial(transform) if isinstance(transform, Polynomial) else _spline(transform)


def _require_values(count: Any) -> None:
    if not count:
        raise ValueError("there are no rows with a value. Check the column, the path and any filters")


def _powers(highest: int) -> Generator[_Summary, Any, PowerSums]:
    found: PowerSums = yield partial(PowerSums.of, highest=highest)
    _require_values(found.sums[0])
    return found


def _scale(scale: Scale) -> _Lesson:
    count, total, *squares = (yield from _powers(2 if scale.rescale else 1)).sums
    mean = float(total / count) if scale.center else 0.0
    if not scale.rescale:
        return mean, 1.0
    spread = float(squares[0] - total**2 / count)
    if spread <= 0 or count <= scale.ddof:
        raise ValueError("its values do not vary, so they have no scale. Leave the term out")
    return mean, math.sqrt(spread / (count - scale.ddof))


def _polynomial(polynomial: Polynomial) -> _Lesson:
    if polynomial.raw:
        return ()
    first = yield from _powers(1)
    mean, unit = float(first.sums[1] / first.sums[0]), first.greatest - first.least or 1.0
    second: PowerSums = yield partial(PowerSums.of, highest=2 * polynomial.degree, mean=mean, unit=unit)
    if (constants := second.recurrence()) is None:
        raise ValueError("it has too few distinct values for this degree. Lower the degree")
    return mean, unit, *constants


def _spline(spline: Spline) -> _Lesson:
    least, greatest, inner = spline.lower_bound, spline.upper_bound, spline.knots or ()
    if len(inner) < spline.inner:
        least, *quantiles, greatest = yield from _quantiles(np.linspace(0, 1, spline.inner + 2))
        inner = tuple(quantiles)
    elif least is None or greatest is None:
        found = yield from _powers(0)
        least, greatest = found.least, found.greatest
    lower = least if spline.lower_bound is None else spline.lower_bound
    upper = greatest if spline.upper_bound is None else spline.upper_bound
    if not lower < upper:
        raise ValueError(f"its lower bound, {lower:.15g}, is not below its upper bound, {upper:.15g}")
    if not all(lower <= knot <= upper for knot in inner):
        raise ValueError(
            f"its knots must lie within its bounds, {lower:.15g} to {upper:.15g}. Give other knots or bounds"
        )
    return lower, *inner, upper


def _quantiles(shares: Floats) -> Generator[_Summary, Any, list[float]]:
    """As numpy's `quantile` would give them."""
    histogram: Histogram = yield Histogram.of
    _require_values(histogram.total)
    places = shares * (histogram.total - 1)
    ranks = np.concatenate([np.floor(places), np.ceil(places)]).astype(np.intp)
    while histogram.dropped_bits:
        wanted, ranks = histogram.around(ranks)
        histogram = yield partial(Histogram.of, within=wanted)
        if histogram.total != wanted.total:
            raise ValueError("the data changed between two passes. Try again when its writer is done")
    below, above = np.split(histogram.values(ranks), 2)
    return [float(value) for value in below + (above - below) * (places % 1)]
