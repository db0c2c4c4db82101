"""Decoding into a ready buffer plus BLAS, on two threads: no checks, no centring, no solve."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.contenders.job import Job
from benchmarks.harness import Clock, Contender

THREADS = 2


def of(job: Job, feature: str = "fit") -> Contender:
    """The floor row for a parquet folder or a zarr group. "predict" and "score" multiply by one vector."""
    return Contender("floor", partial(_zarr, job) if job.is_zarr else partial(_parquet, job, feature), "floor")


def time_on_threads(work: Callable[[int], None], clock: Clock) -> None:
    """Time `work(thread)` on every thread at once, each with a BLAS of one thread."""
    from threadpoolctl import threadpool_limits

    with threadpool_limits(1), ThreadPoolExecutor(THREADS) as pool:
        clock.time(lambda: list(pool.map(work, range(THREADS))))


def _parquet(job: Job, feature: str, clock: Clock) -> None:
    import pyarrow.parquet as pq

    files = sorted(job.path.iterdir())
    footers = [pq.read_metadata(file) for file in files]
    indices = [
        footers[0].schema.names.index(name) for name in (job.table.features if feature == "predict" else job.columns)
    ]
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
            np.dot(block[:, 0], block) if feature in ("predict", "score") else np.dot(block, block.T)

    time_on_threads(work, clock)


def _zarr(job: Job, clock: Clock) -> None:
    import zarr
    from numcodecs import Zstd

    x = zarr.open_array(job.path / "X")
    (height, width), in_shard = x.chunks, (x.shards or x.chunks)[0] // x.chunks[0]
    down, across = -(-x.shape[0] // height), x.shape[1] // width
    buffers = np.ones((THREADS, across, height, width))

    def stored(name: str, row: int, rest: str = "") -> bytes:
        with (job.path / f"{name}/c/{row // in_shard}{rest}").open("rb") as file:
            if not x.shards:
                return file.read()
            file.seek(16 * (row % in_shard - in_shard) - 4, os.SEEK_END)  # the index, and its checksum
            offset, size = np.frombuffer(file.read(16), "<u8")
            file.seek(offset)
            return file.read(size)

    def work(thread: int) -> None:
        chunks, y = buffers[thread], np.empty(height)
        for row in range(thread, down, THREADS):
            for column, chunk in enumerate(chunks):
                Zstd().decode(stored("X", row, f"/{column}"), chunk)
            Zstd().decode(stored("y", row), y)
            rows = min(height, x.shape[0] - row * height)
            block = np.hstack(list(chunks[:, :rows])) if across > 1 else chunks[0, :rows]
            np.dot(block.T, block)
            np.dot(y[:rows], block)

    time_on_threads(work, clock)


def of_csv(path: Path, columns: int, writing: bool = False) -> Contender:
    """DuckDB parsing the text on all cores, and then BLAS or Arrow's parquet writer."""
    return Contender("floor", partial(_csv, path, columns, writing), "floor")


def _csv(path: Path, columns: int, writing: bool, clock: Clock) -> None:
    import duckdb
    import pyarrow.parquet as pq
    from threadpoolctl import threadpool_limits

    types = {f"c{place}": "DOUBLE" for place in range(columns)}
    query = f"FROM read_csv(?, auto_detect = false, header = false, skip = 1, columns = {types})"

    def run() -> None:
        batches = duckdb.execute(query, [str(path)]).to_arrow_reader(1 << 16)
        with pq.ParquetWriter(clock.scratch / "out.parquet", batches.schema, use_dictionary=False) as writer:
            for batch in batches:
                if writing:
                    writer.write_batch(batch)
                else:
                    block = batch.to_tensor(row_major=False).to_numpy()
                    np.dot(block.T, block)

    with threadpool_limits(1):
        clock.time(run)
