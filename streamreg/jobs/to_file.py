"""`sr.fit_to`: a fit that ends in a model file, and resumes if it is run again."""

import glob
import os
import posixpath
from typing import Any

from streamreg.errors import DataError
from streamreg.estimators.linear import LinearRegression
from streamreg.filesystem import Path, Store
from streamreg.sources.resolve import open_data
from streamreg.sources.stored import StoredSource, digest


def fit_to(
    X: Any, y: Any = None, sample_weight: Any = None, *, output: Path, estimator: Any = None, overwrite: bool = False
) -> Any:
    """Fit data in files, save the model at `output`, and return it. The estimator defaults to `LinearRegression()`.

    Finished work is kept in a hidden checkpoint beside `output`, so the same call carries on after a failure.
    A model that is already there stays whole until the new one is complete.
    """
    estimator = LinearRegression() if estimator is None else estimator
    store, path = require_vacant(output, overwrite)
    source = open_data(X, y, sample_weight).source
    if not isinstance(source, StoredSource):
        raise DataError("fit_to needs data in files. For rows in memory or in a dask graph, call fit and then save.")
    folder, name = posixpath.split(path)
    # Named after the call, so that the leftovers of one fit never block a corrected one.
    call = digest(estimator._identity(), source.canonical_spec(), y, sample_weight)
    estimator.fit(source, y, sample_weight, checkpoint=store.url(f"{folder}/.{name}.{call}.checkpoint"))
    require_vacant(output, overwrite)
    estimator.save(output)
    pattern = glob.escape(f"{name}.") + "[0-9a-f]" * len(call) + ".checkpoint"
    for leftovers in (f".{pattern}", f"..{pattern}.lock"):
        for leftover in store.fs.glob(f"{glob.escape(folder)}/{leftovers}"):
            store.fs.rm_file(leftover)
    return estimator


def require_vacant(output: Path, overwrite: bool) -> tuple[Store, str]:
    """The file system of `output` and its path there, if a model may be written to it."""
    store = Store(os.fspath(output))
    path = store.path(os.fspath(output))
    if store.fs.isdir(path):
        raise IsADirectoryError(f"{store.url(path)} is a folder. Name the model's file.")
    if not overwrite and store.fs.exists(path):
        raise FileExistsError(f"{store.url(path)} exists. Pass overwrite=True to replace it.")
    return store, path
