"""Exact linear regression on data larger than memory."""

from importlib import import_module
from typing import TYPE_CHECKING

from streamreg.errors import ClusterError, ConflictError, DataError, ModelFileError, RankWarning, SkippedWarning

if TYPE_CHECKING:
    from streamreg.estimators.accumulate import accumulate
    from streamreg.estimators.gd import GDRegressor
    from streamreg.estimators.lasso import ElasticNet, Lasso
    from streamreg.estimators.lasso_cv import ElasticNetCV, LassoCV
    from streamreg.estimators.linear import LinearRegression, Ridge
    from streamreg.estimators.loading import load
    from streamreg.estimators.ridge_cv import RidgeCV
    from streamreg.estimators.sgd import SGDRegressor
    from streamreg.jobs.detached import submit
    from streamreg.jobs.planning import plan
    from streamreg.jobs.state import cancel, status
    from streamreg.jobs.to_file import fit_to
    from streamreg.output.convert import convert
    from streamreg.solvers.schedule import DivergenceError
    from streamreg.sources.formats.csv import read_csv
    from streamreg.sources.formats.parquet import read_parquet
    from streamreg.sources.formats.sparse_parquet import read_sparse
    from streamreg.sources.formats.zarr import read_zarr
    from streamreg.store.moments import Moments

__version__ = "0.1.0"

__all__ = [
    "ClusterError",
    "ConflictError",
    "DataError",
    "DivergenceError",
    "ElasticNet",
    "ElasticNetCV",
    "GDRegressor",
    "Lasso",
    "LassoCV",
    "LinearRegression",
    "ModelFileError",
    "Moments",
    "RankWarning",
    "Ridge",
    "RidgeCV",
    "SGDRegressor",
    "SkippedWarning",
    "accumulate",
    "cancel",
    "convert",
    "fit_to",
    "load",
    "plan",
    "read_csv",
    "read_parquet",
    "read_sparse",
    "read_zarr",
    "status",
    "submit",
]

# Names load on first use, so that `streamreg --help` and workers import only what they need.
_HOMES = {
    "DivergenceError": "solvers.schedule",
    "ElasticNet": "estimators.lasso",
    "ElasticNetCV": "estimators.lasso_cv",
    "GDRegressor": "estimators.gd",
    "Lasso": "estimators.lasso",
    "LassoCV": "estimators.lasso_cv",
    "LinearRegression": "estimators.linear",
    "Moments": "store.moments",
    "Ridge": "estimators.linear",
    "RidgeCV": "estimators.ridge_cv",
    "SGDRegressor": "estimators.sgd",
    "accumulate": "estimators.accumulate",
    "cancel": "jobs.state",
    "fit_to": "jobs.to_file",
    "convert": "output.convert",
    "load": "estimators.loading",
    "plan": "jobs.planning",
    "status": "jobs.state",
    "submit": "jobs.detached",
    "read_csv": "sources.formats.csv",
    "read_parquet": "sources.formats.parquet",
    "read_sparse": "sources.formats.sparse_parquet",
    "read_zarr": "sources.formats.zarr",
}


def __dir__() -> list[str]:
    return __all__


if not TYPE_CHECKING:  # hidden, or type checkers would accept any misspelt name

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'streamreg' has no attribute {name!r}")
        return getattr(import_module(f"streamreg.{_HOMES[name]}"), name)
