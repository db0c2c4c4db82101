"""The script that a user of polars and scikit-learn would write in place of the command.

python script.py fit DATA MODEL
python script.py predict MODEL DATA OUT
"""

import json
import sys
from pathlib import Path

import polars as pl


def fit(data: str, model: str) -> None:
    """Save the intercept and the slopes as JSON."""
    import sklearn
    from sklearn.linear_model import Ridge

    sklearn.set_config(assume_finite=True)
    frame = pl.read_parquet(data)
    ridge = Ridge(alpha=0, solver="cholesky", copy_X=False)
    ridge.fit(frame.drop("y").to_numpy(writable=True), frame["y"].to_numpy())
    Path(model).write_text(json.dumps([ridge.intercept_, *ridge.coef_]))


def prediction(coefficients: list[float]) -> pl.Expr:
    """The fitted line as an expression, which polars streams."""
    intercept, *slopes = coefficients
    terms = (slope * pl.col(f"x{j}") for j, slope in enumerate(slopes))
    return sum(terms, pl.lit(intercept)).alias("prediction")


def predict(model: str, data: str, out: str) -> None:
    """Write one prediction for each row."""
    line = prediction(json.loads(Path(model).read_text()))
    pl.scan_parquet(data).select(line).sink_parquet(out)


if __name__ == "__main__":
    step, *paths = sys.argv[1:]
    (fit if step == "fit" else predict)(*paths)
