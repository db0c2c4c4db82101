"""Peak memory must not follow the number of rows or the size of a row group."""

from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.contenders import ours
from benchmarks.datasets import TALL, WIDE, Gaussian, repeated
from benchmarks.harness import Case, Clock, Data, Floats, distance_from
from benchmarks.reference import with_share_of_rows


def _fit(path: Path, rows: int, clock: Clock) -> Floats:
    from streamreg import LinearRegression

    return with_share_of_rows(clock.time(lambda: LinearRegression().fit(str(path), "y")), rows)


def _many_rows(full_size: Gaussian, times: int, data: Data) -> Case:
    table = full_size.scaled(data)
    return _case(repeated(data, table.parquet(data), times), times * table.rows, table.reference(data))


def _one_row_group(full_size: Gaussian, data: Data) -> Case:
    table = full_size.scaled(data)
    return _case(table.parquet(data, files=1, row_group_size=table.rows), table.rows, table.reference(data))


def _case(path: Path, rows: int, reference: Floats) -> Case:
    contenders = [ours.on_threads(partial(_fit, path, rows))]
    return Case(contenders, distance_from(np.append(reference, 1)), [path], repeats=1)


CASES = {
    "8M × 32": partial(_many_rows, TALL, 1),
    "80M × 32 (hard links)": partial(_many_rows, TALL, 10),
    "8M × 32 in one row group": partial(_one_row_group, TALL),
    "1M × 256": partial(_many_rows, WIDE, 1),
    "10M × 256 (hard links)": partial(_many_rows, WIDE, 10),
    "1M × 256 in one row group": partial(_one_row_group, WIDE),
}
