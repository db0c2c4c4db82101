"""Keep a saved model up to date as daily partitions arrive, and follow a correction."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import streamreg as sr

rng = np.random.default_rng(0)


def write_day(trips: Path, day: int, price: float) -> None:
    km = rng.gamma(2, 3, 10_000)
    folder = trips / f"day=2026-03-{day:02}"
    folder.mkdir(parents=True, exist_ok=True)
    pd.DataFrame({"km": km, "fare": 3 + price * km + rng.normal(size=len(km))}).to_parquet(folder / "part-0.parquet")


with tempfile.TemporaryDirectory() as scratch:
    trips, saved = Path(scratch, "trips"), Path(scratch, "fare.streamreg")
    write_day(trips, 1, price=1.8)
    sr.LinearRegression(features=["km"]).fit(trips, "fare").save(saved)

    for day in range(2, 7):
        write_day(trips, day, price=18 if day == 5 else 1.8)  # one day arrives with a misplaced decimal point
        sr.load(saved).partial_fit().save(saved)  # reads that day alone

    write_day(trips, 5, price=1.8)
    model = sr.load(saved).refresh()  # reads the corrected day alone
    print(model.history_.drop(columns="time").round(3).to_string())
