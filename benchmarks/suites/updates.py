"""An update costs only the new data, and a model stays small however many files it has seen."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.contenders import ours, scikit
from benchmarks.contenders.job import Job
from benchmarks.datasets import Gaussian, repeated
from benchmarks.harness import Case, Clock, Contender, Data, Floats, distance_from
from benchmarks.reference import coefficients, with_share_of_rows

FULL_FIT = "streamreg, full fit"


def _add_last_file(job: Job, clock: Clock) -> Floats:
    from streamreg import LinearRegression, load

    folder, saved = clock.scratch / "data", str(clock.scratch / "model.streamreg")
    *old, new = sorted(job.path.iterdir())
    folder.mkdir()
    for file in old:
        (folder / file.name).hardlink_to(file)
    LinearRegression().fit(str(folder), "y").save(saved)
    (folder / new.name).hardlink_to(new)
    models: list[Any] = []
    updated = clock.time(
        lambda: models.pop().partial_fit(str(folder), "y"),
        before=lambda: models.append(load(saved)),
    )
    return coefficients(updated)


def _load(folder: Path, rows: int, clock: Clock) -> Floats:
    from streamreg import LinearRegression, load

    saved = clock.scratch / "model.streamreg"
    LinearRegression().fit(str(folder), "y").save(str(saved))
    clock.note = f"the file has {saved.stat().st_size / 1e6:.1f} MB; the memory is that of the fit"
    return with_share_of_rows(clock.time(lambda: load(str(saved))), rows)


def _one_new_file(data: Data) -> Case:
    table = Gaussian(8_000_000, 32).scaled(data)
    job = Job(table, table.parquet(data, files=data.scaled(1000, at_least=2)))
    contenders = [
        Contender("streamreg, update", partial(_add_last_file, job), "streamreg", versus=FULL_FIT),
        Contender(FULL_FIT, partial(ours.fit, job), "streamreg"),
        scikit.with_ridge("polars", job),
    ]
    return Case(contenders, distance_from(table.reference(data)), [job.path])


def _many_files(data: Data) -> Case:
    # Ten different files, since ext4 allows only 65,000 links to one.
    table, times = Gaussian(200, 100), data.scaled(10_000)
    folder = repeated(data, table.parquet(data, files=10), times)
    contenders = [Contender("streamreg, load", partial(_load, folder, times * table.rows), "streamreg")]
    return Case(contenders, distance_from(np.append(table.reference(data), 1)))


CASES = {
    "one new file among 1,000 (8M × 32)": _one_new_file,
    "100 columns over 100,000 files (hard links)": _many_files,
}
