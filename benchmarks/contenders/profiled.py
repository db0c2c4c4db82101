"""Where the time of a fit goes: timers around the three steps that any fit needs."""

import time
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from benchmarks.contenders.floors import THREADS
from benchmarks.harness import Clock, Contender


def of(run: Callable[[Clock], Any]) -> Contender:
    """A row whose note has the shares of both cores' time. The rest is planning, checks, solving and waiting."""
    return Contender("profile", partial(_profiled, run), "floor")


def _profiled(run: Callable[[Clock], Any], clock: Clock) -> None:
    from streamreg.design import assembly
    from streamreg.engine.tasks import Work
    from streamreg.moments import basis, tiles

    spans: list[tuple[int, str, float]] = []

    def timed(step: str, function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: Any) -> Any:
            start = time.perf_counter()
            result = function(*arguments)
            spans.append((len(clock.runs), step, time.perf_counter() - start))
            return result

        return call

    def batches(work: Work, inputs: Iterator[Any], read: Any = Work._batches) -> Iterator[Any]:
        return iter(partial(timed("decoding", next), read(work, inputs), None), None)

    Work._batches = batches
    assembly._from_arrow = timed("copying", assembly._from_arrow)
    assembly._from_numpy = timed("copying", assembly._from_numpy)
    basis.product = timed("multiplying", basis.product)
    tiles.tiled_gram = timed("multiplying", tiles.tiled_gram)
    run(clock)
    shares: Counter[str] = Counter(dict.fromkeys(("decoding", "copying", "multiplying"), 0))
    for number, step, seconds in spans:
        if clock.runs[number] == min(clock.runs):
            shares[step] += seconds / THREADS / clock.runs[number]
    shares["rest"] = 1 - shares.total()
    clock.note = ", ".join(f"{step} {share:.0%}" for step, share in shares.items())
