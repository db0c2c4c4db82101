"""Exact linear regression on data larger than memory."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from streamreg.errors import ClusterError as ClusterError
    from streamreg.errors import ConflictError as ConflictError
    from streamreg.errors import DataError as DataError
    from streamreg.errors import ModelFileError as ModelFileError
    from streamreg.errors import RankWarning as RankWarning
    from streamreg.errors import SkippedWarning as SkippedWarning
    from streamreg.estimators.accumulate import accumulate as accumulate
    from streamreg.estimators.gd import GDRegressor as GDRegressor
    from streamreg.estimators.lasso import ElasticNet as ElasticNet
    from streamreg.estimators.lasso import Lasso as Lasso
    from streamreg.estimators.lasso_cv import ElasticNetCV as ElasticNetCV
    from streamreg.estimators.lasso_cv import LassoCV as LassoCV
    from streamreg.estimators.linear import LinearRegression as LinearRegression
    from streamreg.estimators.linear import Ridge as Ridge
    from streamreg.estimators.loading import load as load
    from streamreg.estimators.ridge_cv import RidgeCV as RidgeCV
    from streamreg.estimators.sgd import SGDRegressor as SGDRegressor
    from streamreg.jobs.detached import submit as submit
    from streamreg.jobs.planning import plan as plan
    from streamreg.jobs.state import cancel as cancel
    from streamreg.jobs.state import status as status
    from streamreg.jobs.to_file import fit_to as fit_to
    from streamreg.output.convert import convert as convert
    from streamreg.solvers.schedule import DivergenceError as DivergenceError
    from streamreg.sources.formats.csv import read_csv as read_csv
    from streamreg.sources.formats.parquet import read_parquet as read_parquet
    from streamreg.sources.formats.sparse_parquet import read_sparse as read_sparse
    from streamreg.sources.formats.zarr import read_zarr as read_zarr
    from streamreg.store.moments import Moments as Moments

__version__ = "0.1.0"

# Names load on first use, so that `streamreg --help` and workers import only what they need.
# Estimators and readers are not listed: they are found in their folders.
_HOMES = {
    "errors": ("ClusterError", "ConflictError", "DataError", "ModelFileError", "RankWarning", "SkippedWarning"),
    "estimators.accumulate": ("accumulate",),
    "estimators.loading": ("load",),
    "jobs.detached": ("submit",),
    "jobs.planning": ("plan",),
    "jobs.state": ("cancel", "status"),
    "jobs.to_file": ("fit_to",),
    "output.convert": ("convert",),
    "solvers.schedule": ("DivergenceError",),
    "store.moments": ("Moments",),
}


def _estimators() -> dict[str, object]:
    return dict(import_module("streamreg.estimators.catalogue").estimators())


def _readers() -> dict[str, object]:
    return dict(import_module("streamreg.sources.formats").readers())


def __dir__() -> list[str]:
    return sorted([*(name for names in _HOMES.values() for name in names), *_estimators(), *_readers()])


if not TYPE_CHECKING:  # hidden, or type checkers would accept any misspelt name

    def __getattr__(name: str) -> object:
        if name == "__all__":
            return __dir__()
        if home := next((home for home, names in _HOMES.items() if name in names), None):
            return getattr(import_module(f"streamreg.{home}"), name)
        found = _readers() if name.startswith("read_") else _estimators() if name[:1].isupper() else {}
        if name not in found:
            raise AttributeError(f"module 'streamreg' has no attribute {name!r}")
        return found[name]
