"""Two workers against one, the costs that do not shrink with more workers, and a projection from them."""

import pickle
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import psutil

from benchmarks.scale.cluster import running
from benchmarks.scale.table import Table, verdict
from streamreg import LinearRegression
from streamreg.engine import scan, tasks
from streamreg.passes.designing import plan_design
from streamreg.sources.resolve import open_data
from streamreg.store.moments import MOST_SEGMENTS

_IDLE_TASKS = 1000
_NETWORK = 1.25e9  # bytes a second: an assumed 10 Gbit/s
_PROJECTED_BYTES = 1e12


class Costs(NamedTuple):
    """Seconds, but for the first and the last two."""

    rate: float  # bytes a second, of one worker
    scheduler_per_task: float  # with its share of the merges
    client_per_task: float
    client_per_file: float
    sums_bytes: int
    file_bytes: float


def run(table: Table, nbytes: float, scratch: Path) -> bool:
    times, seconds, right = table.repeat(scratch / "links", nbytes), {}, True
    size = times * table.nbytes
    for workers in (1, 2):
        with running(workers) as (_, processes):
            LinearRegression().fit(table.files, "y")  # the workers import streamreg, and the files are cached
            runs = []
            for _ in range(2):
                start = time.perf_counter()
                model = LinearRegression().fit(scratch / "links", "y")
                runs.append(time.perf_counter() - start)
            seconds[workers], right = min(runs), table.is_right(model, times) and right
            if workers == 2:
                fixed = _fixed_costs(table, scratch, processes, model.moments_.tally)
        print(f"{workers} of them: {size / 1e9:.1f} GB in {min(runs):.2f} s, {size / min(runs) / 1e9:.2f} GB/s")
    speed_up = seconds[1] / seconds[2]
    print(f"two workers against one: {int(100 * speed_up) / 100:.2f}x")
    _project(Costs(size / seconds[1], *fixed, table.nbytes / len(table.files)))
    return verdict("two workers are 1.7x one, with the right coefficients", speed_up >= 1.7 and right)


def _fixed_costs(
    table: Table, scratch: Path, processes: dict[str, psutil.Process], tally: Any
) -> tuple[float, float, float, int]:
    """From the processor time of the scheduler and the client, over tasks that read nothing."""

    def spent(job: Callable[[], object]) -> tuple[float, float]:
        before = [sum(processes[role].cpu_times()[:2]) for role in ("scheduler", "client")]
        job()
        after = [sum(processes[role].cpu_times()[:2]) for role in ("scheduler", "client")]
        return after[0] - before[0], after[1] - before[1]

    files = len(table.files) * table.repeat(scratch / "many", _IDLE_TASKS * table.nbytes / len(table.files))
    data: Any = open_data(scratch / "many", "y")
    request = plan_design(data, LinearRegression()._options()).request()
    # A fit lists the files before the pass and again after it.
    planning = spent(lambda: (scan.plan(data.source.relisted(), request), data.source.relisted().units(request)))
    partitions = scan.plan(data.source, request)
    for partition in partitions:
        partition.nbytes = tasks.task_bytes(1 << 60, 1)  # a task each
    step = -(-len(partitions) // MOST_SEGMENTS)
    groups = [partitions[i : i + step] for i in range(0, len(partitions), step)]
    scheduler, client = spent(
        partial(scan.scan_groups, groups, request, lambda batches: tally, lambda *_: None, lambda a, b: a)
    )
    return scheduler / len(partitions), client / len(partitions), sum(planning) / files, len(pickle.dumps(tally))


def _project(costs: Costs) -> None:
    print(f"a task: scheduler {costs.scheduler_per_task * 1e3:.2f} ms, client {costs.client_per_task * 1e3:.2f} ms")
    print(f"planning: {costs.client_per_file * 1e3:.2f} ms a file; the sums of a task: {costs.sums_bytes / 1e3:.0f} kB")
    print("\nPROJECTION, not a measurement: 1 TB of these files, if storage keeps up\n")
    print("| workers | tasks | reading | scheduler | client | moving sums | planning | total | limit | storage |")
    print("|---" * 10 + "|")
    files = _PROJECTED_BYTES / costs.file_bytes
    for workers in (10, 100, 1000):
        count = min(files, _PROJECTED_BYTES / tasks.task_bytes(int(_PROJECTED_BYTES), workers))
        at_once = {
            "reading": -(-count // workers) * _PROJECTED_BYTES / count / costs.rate,
            "scheduler": count * costs.scheduler_per_task,
            "client": count * costs.client_per_task,
            "moving sums": (count / workers + MOST_SEGMENTS) * costs.sums_bytes / _NETWORK,
        }
        planning, limit = files * costs.client_per_file, max(at_once, key=at_once.__getitem__)
        seconds = " | ".join(f"{value:.3g} s" for value in (*at_once.values(), planning, planning + at_once[limit]))
        print(
            f"| {workers:,} | {count:,.0f} | {seconds} | {limit} | {_PROJECTED_BYTES / at_once[limit] / 1e9:.0f} GB/s |"
        )
    print()
