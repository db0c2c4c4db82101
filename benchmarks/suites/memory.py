"""Peak memory must not follow the number of rows or the size of a row group."""

from functools import partial

from benchmarks.contenders import ours
from benchmarks.contenders.job import Job
from benchmarks.datasets import TALL, WIDE, Gaussian, repeated
from benchmarks.harness import Case, Data, distance_from


def _many_rows(full_size: Gaussian, times: int, data: Data) -> Case:
    table = full_size.scaled(data)
    return _case(Job(table, repeated(data, table.parquet(data), times)), data)


def _one_row_group(full_size: Gaussian, data: Data) -> Case:
    table = full_size.scaled(data)
    return _case(Job(table, table.parquet(data, files=1, row_group_size=table.rows)), data)


def _case(job: Job, data: Data) -> Case:
    contenders = [ours.on_threads(partial(ours.fit, job))]
    return Case(contenders, distance_from(job.table.reference(data)), [job.path], repeats=1)


CASES = {
    "8M × 32": partial(_many_rows, TALL, 1),
    "80M × 32 (hard links)": partial(_many_rows, TALL, 10),
    "8M × 32 in one row group": partial(_one_row_group, TALL),
    "1M × 256": partial(_many_rows, WIDE, 1),
    "10M × 256 (hard links)": partial(_many_rows, WIDE, 10),
    "1M × 256 in one row group": partial(_one_row_group, WIDE),
}
