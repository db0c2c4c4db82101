"""Decoding into a ready buffer plus BLAS, on two threads: no checks, no centring, no solve."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np

from benchmarks.contenders.job import Job
from benchmarks.harness import Clock, Contender

THREADS = 2


def of(job: Job, predicting: bool = False) -> Contender:
    """The floor row for a parquet folder or an unsharded zarr group. A prediction multiplies by one vector."""
    return Contender("floor", partial(_zarr, job) if job.is_zarr else partial(_parquet, job, predicting), "floor")


def time_on_threads(work: Callable[[int], None], clock: Clock) -> None:
    """Time `work(thread)` on every thread at once, each with a BLAS of one thread."""
    from threadpoolctl import threadpool_limits

    with threadpool_limits(1), ThreadPoolExecutor(THREADS) as pool:
        clock.time(lambda: list(pool.map(work, range(THREADS))))


def _parquet(job: Job, predicting: bool, clock: Clock) -> None:
    import pyarrow.parquet as pq

    files = sorted(job.path.iterdir())
    footers = [pq.read_metadata(file) for file in files]
    indices = [footers[0].schema.names.index(name) for name in job.columns]
    groups = [
        (file, group, footer.row_group(group).num_rows)
        for file, footer in zip(files, footers, strict=True)
        for group in range(footer.num_row_groups)
    ]
    buffers = np.ones((THREADS, len(indices) * max(rows for _, _, rows in groups)))

    def work(thread: int) -> None:
        for path, group, rows in groups[thread::THREADS]:
            file: Any = pq.ParquetFile(path, memory_map=True, pre_buffer=False)
            block = buffers[thread, : len(indices) * rows].reshape(-1, rows)
            # Long columns decode fastest one by one, while the cache holds them.
            step = 1 if rows > 10_000 else len(indices)
            for start in range(0, len(indices), step):
                chosen = indices[start : start + step]
                table = file.reader.read_row_group(group, column_indices=chosen, use_threads=False)
                for row, column in enumerate(table.columns, start):
                    block[row] = column.to_numpy()
            np.dot(block[:, 0], block) if predicting else np.dot(block, block.T)

    time_on_threads(work, clock)


def _zarr(job: Job, clock: Clock) -> None:
    import zarr
    from numcodecs import Zstd

    x = zarr.open_array(job.path / "X")
    (down, across), (height, width) = x.cdata_shape, x.chunks
    buffers = np.ones((THREADS, across, height, width))

    def work(thread: int) -> None:
        chunks, y = buffers[thread], np.empty(height)
        for row in range(thread, down, THREADS):
            for column, chunk in enumerate(chunks):
                Zstd().decode((job.path / f"X/c/{row}/{column}").read_bytes(), chunk)
            Zstd().decode((job.path / f"y/c/{row}").read_bytes(), y)
            rows = min(height, x.shape[0] - row * height)
            block = np.hstack(list(chunks[:, :rows])) if across > 1 else chunks[0, :rows]
            np.dot(block.T, block)
            np.dot(y[:rows], block)

    time_on_threads(work, clock)
