"""The same fit on a dask cluster: planned, run, and then left to run by itself.

    python examples/on_a_cluster.py

It starts two worker processes. For a cluster of your own, see docs/clusters.md.
"""

import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from distributed import Client, LocalCluster

import streamreg as sr


def write_trips(folder: Path, days: int = 20, rows: int = 50_000) -> None:
    """Fares of 3 + 1.8 a kilometre + 0.4 a minute, with noise."""
    folder.mkdir()
    rng = np.random.default_rng(0)
    for day in range(days):
        km = rng.gamma(2, 2, rows)
        minutes = 2 * km + rng.gamma(2, 3, rows)
        fare = 3 + 1.8 * km + 0.4 * minutes + rng.normal(size=rows)
        pd.DataFrame({"km": km, "minutes": minutes, "fare": fare}).to_parquet(folder / f"day-{day:02}.parquet")


def main(folder: Path) -> None:
    trips, output = folder / "trips", folder / "fare.streamreg"
    write_trips(trips)
    # Unless told otherwise, dask's dashboard listens on every interface.
    with LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0") as cluster:
        with Client(cluster):
            plan = sr.plan(trips, "fare")
            print(f"{plan.rows:,} rows in {plan.tasks} tasks on {plan.threads} threads")
            model = sr.LinearRegression().fit(trips, "fare")
            print(pd.Series([model.intercept_, *model.coef_], ["Intercept", *model.terms_]).round(2).to_string())
            sr.submit(trips, "fare", estimator=sr.Ridge(lam=1e-3), output=output)

        # The client is gone, and the fit goes on.
        while (status := sr.status(output)).state == "running":
            time.sleep(0.2)
    print(f"The detached fit is {status.state}: {sr.load(output).coef_.round(2)}")


if __name__ == "__main__":  # worker processes import this file
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
