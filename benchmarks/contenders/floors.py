"""Decoding plus BLAS on two threads, with no checks, no centring and no solve."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from benchmarks.contenders.job import Job
from benchmarks.harness import Clock, Contender

T = TypeVar("T")

THREADS = 2


def of(job: Job) -> Contender:
    """The floor row for a parquet folder or a zarr group."""
    return Contender("floor", partial(_zarr if job.is_zarr else _parquet, job), "floor")


def _on_threads(work: Callable[[Sequence[T]], None], parts: Sequence[T], clock: Clock) -> None:
    from threadpoolctl import threadpool_limits

    shares = [parts[thread::THREADS] for thread in range(THREADS)]
    with threadpool_limits(1), ThreadPoolExecutor(THREADS) as pool:
        clock.time(lambda: list(pool.map(work, shares)))


def _parquet(job: Job, clock: Clock) -> None:
    import pyarrow.parquet as pq

    files = sorted(job.path.iterdir())
    names = pq.read_schema(files[0]).names
    indices = [names.index(name) for name in job.columns]
    groups = [(f, g) for f in files for g in range(pq.read_metadata(f).num_row_groups)]

    def work(share: Sequence[tuple[Path, int]]) -> None:
        buffer = np.empty((len(indices), 0))
        for path, group in share:
            file: Any = pq.ParquetFile(path, memory_map=True, pre_buffer=False)
            rows = file.metadata.row_group(group).num_rows
            if rows > buffer.shape[1]:
                buffer = np.empty((len(indices), rows))
            block = buffer.ravel()[: len(indices) * rows].reshape(-1, rows)
            # Long columns decode fastest one by one, while the cache holds them.
            step = 1 if rows > 10_000 else len(indices)
            for start in range(0, len(indices), step):
                chosen = indices[start : start + step]
                table = file.reader.read_row_group(group, column_indices=chosen, use_threads=False)
                for row, column in enumerate(table.columns, start):
                    block[row] = column.to_numpy()
            np.dot(block, block.T)

    _on_threads(work, groups, clock)


def _zarr(job: Job, clock: Clock) -> None:
    import zarr
    from numcodecs import Zstd

    x = zarr.open_array(job.path / "X")
    height, width = x.chunks
    across = x.shape[1] // width

    def work(share: Sequence[int]) -> None:
        chunks, y = np.empty((across, height, width)), np.empty(height)
        for row in share:
            for column, chunk in enumerate(chunks):
                Zstd().decode((job.path / f"X/c/{row}/{column}").read_bytes(), chunk)
            Zstd().decode((job.path / f"y/c/{row}").read_bytes(), y)
            block = (np.hstack(list(chunks)) if across > 1 else chunks[0])[: x.shape[0] - row * height]
            np.dot(block.T, block)
            np.dot(y[: len(block)], block)

    _on_threads(work, range(x.cdata_shape[0]), clock)
