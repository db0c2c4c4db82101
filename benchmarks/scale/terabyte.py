"""One terabyte of hard links through a scheduler and two worker processes."""

import time
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

import numpy as np

from benchmarks.scale.cluster import running
from benchmarks.scale.table import Table, verdict
from streamreg import LinearRegression

_PERIODS = 5
_MOST_GROWTH = 1.15


def run(table: Table, nbytes: float, scratch: Path) -> bool:
    times = table.repeat(scratch / "links", nbytes)
    with running(2) as (_, processes), ThreadPoolExecutor(1) as pool:
        start, samples = time.perf_counter(), []
        fit = pool.submit(LinearRegression().fit, scratch / "links", "y")
        while not wait([fit], 0.25).done:
            samples.append([process.memory_info().rss for process in processes.values()])
        seconds, model = time.perf_counter() - start, fit.result()
    size = times * table.nbytes
    print(f"{size / 1e9:,.0f} GB in {times * len(table.files):,} hard links: {seconds:.0f} s, ", end="")
    print(f"{size / seconds / 1e9:.2f} GB/s")
    peaks = np.array([period.max(axis=0) for period in np.array_split(np.array(samples), _PERIODS)])
    print("\nPeak resident MB in each fifth of the fit")
    for role, row in zip(processes, peaks.T, strict=True):
        print(f"{role:10}", *(f"{peak / 1e6:6.0f}" for peak in row))
    right = verdict("the right coefficients and row count", table.is_right(model, times))
    flat = bool((peaks[2:] <= _MOST_GROWTH * peaks[:2].max(axis=0)).all())
    return verdict(f"no process grows by {_MOST_GROWTH - 1:.0%} after the second fifth", flat) and right
