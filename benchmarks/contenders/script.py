"""What a user of polars, scikit-learn and their kin would write for each feature. Each imports only what it needs.

As a command: python script.py PEER DATA LINE OUT, where LINE is a fitted intercept and slopes, as JSON.
"""

import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

PYTHON = sys.executable
RIDGE, LASSO, PENALTIES, EPS = 1000.0, 0.05, 20, 1e-9


def _arrays(data: Path, order: Any = "fortran") -> tuple[Any, Any]:
    import polars as pl

    frame = pl.read_parquet(data)
    return frame.drop("y").to_numpy(order=order, writable=True), frame["y"].to_numpy(writable=True)


def _estimator(name: str, **parameters: Any) -> Any:
    import sklearn.linear_model

    sklearn.set_config(assume_finite=True)
    return getattr(sklearn.linear_model, name)(**parameters)


def _fit(name: str, **parameters: Any) -> Callable[..., list[float]]:
    def fit(data: Path, *_: object) -> list[float]:
        model = _estimator(name, **parameters).fit(*_arrays(data))
        return [model.intercept_, *model.coef_]

    return fit


def _sgd(data: Path, *_: object) -> list[float]:
    """One epoch, centred and averaged: the best that a search over its settings found."""
    model, means = _estimator("SGDRegressor", penalty=None, shuffle=False, learning_rate="constant", average=500), None
    for file in sorted(data.iterdir()):
        x, y = _arrays(file, "c")
        means = means or (x.mean(axis=0), y.mean())
        x -= means[0]
        model.partial_fit(x, y - means[1])
    assert means
    return [model.intercept_[0] + means[1] - means[0] @ model.coef_, *model.coef_]


def _prediction(line: list[float]) -> Any:
    import polars as pl

    intercept, *slopes = line
    return sum((slope * pl.col(f"x{j}") for j, slope in enumerate(slopes)), pl.lit(intercept)).alias("prediction")


def _predict(data: Path, line: list[float], out: Path) -> Any:
    import polars as pl

    return pl.scan_parquet(data).select(_prediction(line)).collect(engine="streaming").to_series().to_numpy()


def _write_predictions(data: Path, line: list[float], out: Path) -> None:
    import polars as pl

    pl.scan_parquet(data).select(_prediction(line)).sink_parquet(out, compression="snappy")


def _score(data: Path, line: list[float], out: Path) -> float:
    """1 − R², since any R² is near 1 here."""
    import polars as pl

    unexplained = ((pl.col("y") - _prediction(line)) ** 2).mean() / pl.col("y").var(ddof=0)
    return float(pl.scan_parquet(data).select(unexplained).collect(engine="streaming").item())


def _pyfixest(data: Path, *_: object) -> list[float]:
    import polars as pl
    from pyfixest import feols

    frame = pl.read_parquet(data).to_pandas()
    formula = f"y ~ {' + '.join(frame.columns[:-1])}"
    return list(feols(formula, frame, vcov="HC1", copy_data=False, lean=True).se())


def _statsmodels(data: Path, *_: object) -> list[float]:
    import polars as pl
    from statsmodels.regression.linear_model import OLS

    frame = pl.read_parquet(data)
    x, y = frame.select(pl.lit(1.0), pl.exclude("y")).to_numpy(), frame["y"].to_numpy()
    return list(OLS(y, x, hasconst=True).fit(cov_type="HC1").bse)


def _to_zarr(data: Path, line: list[float], out: Path) -> None:
    import dask.dataframe as dd
    import pyarrow.parquet as pq
    from zarr.codecs import BloscCodec

    files = sorted(data.iterdir())
    frame = dd.read_parquet([str(file) for file in files], split_row_groups=False)
    array = frame.to_dask_array(lengths=[pq.read_metadata(file).num_rows for file in files])
    array.to_zarr(str(out), compressors=BloscCodec(cname="lz4", shuffle="shuffle"))  # streamreg's codec


PEERS: dict[str, Callable[..., Any]] = {
    "polars + Ridge(0)": _fit("Ridge", alpha=0, solver="cholesky", copy_X=False),
    "polars + Ridge": _fit("Ridge", alpha=RIDGE, solver="cholesky", copy_X=False),
    "polars + Lasso": _fit("Lasso", alpha=LASSO, precompute=True, copy_X=False, tol=1e-9),
    "polars + SGDRegressor": _sgd,
    "polars + RidgeCV": _fit("RidgeCV", alphas=[10.0**power for power in range(-10, PENALTIES - 10)]),
    "polars + LassoCV": _fit("LassoCV", alphas=PENALTIES, eps=EPS, cv=5, precompute=True, copy_X=False),
    "polars, predicting": _predict,
    "polars, writing predictions": _write_predictions,
    "polars, scoring": _score,
    "polars + pyfixest": _pyfixest,
    "polars + statsmodels": _statsmodels,
    "dask": _to_zarr,
}

if __name__ == "__main__":
    peer, data, line, out = sys.argv[1:]
    print(json.dumps(PEERS[peer](Path(data), json.loads(line), Path(out))))
