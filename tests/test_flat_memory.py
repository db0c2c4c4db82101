import weakref

import dask
import numpy as np
import pyarrow as pa
import pytest

import streamreg as sr
from streamreg.sources.formats import parquet
from streamreg.sources.spare import reusable
from tests.support import make_frame, write_parts


def test_memory_is_not_lent_again_while_a_view_of_it_lives():
    column = pa.array(reusable(3, 1000)[1])
    second = reusable(3, 1000)
    assert not np.shares_memory(column.to_numpy(), second)


@pytest.mark.parametrize("job", ["fit", "score", "predict", "robust errors", "sgd"])
def test_a_partition_is_freed_before_the_next_is_decoded(tmp_path, monkeypatch, job):
    write_parts(make_frame(30_000), tmp_path, 1, row_group_size=10_000)
    model, held, original = sr.LinearRegression().fit(tmp_path, "y"), [], parquet._Groups._decode

    def decode(*args):
        held.append(sum(column() is not None for column in decoded))
        batch = original(*args)
        columns = {name: column.to_numpy().copy() for name, column in batch.columns.items()}
        decoded.append(weakref.ref(columns["a"]))
        batch.columns = {name: pa.array(column) for name, column in columns.items()}
        return batch

    decoded = []
    monkeypatch.setattr(parquet, "PARTITION_BYTES", 1)
    monkeypatch.setattr(parquet._Groups, "_decode", decode)
    with dask.config.set(num_workers=1):
        {
            "fit": lambda: model.fit(tmp_path, "y"),
            "score": lambda: float(model.score(tmp_path)),
            "predict": lambda: model.predict(tmp_path).compute(),
            "robust errors": lambda: model.coef_table("HC1"),
            "sgd": lambda: sr.SGDRegressor(max_iter=1, tol=None).fit(tmp_path, "y"),
        }[job]()
    assert len(held) >= 3
    assert not any(held)
