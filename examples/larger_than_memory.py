"""Fit a folder of parquet files in memory that does not grow with it.

python examples/larger_than_memory.py [FILES]    # each file holds 20 MB
"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

import streamreg as sr

files = int(sys.argv[1]) if len(sys.argv) > 1 else 8
rng = np.random.default_rng(0)

with tempfile.TemporaryDirectory() as folder:
    for number in range(files):
        trips = pd.DataFrame({"km": rng.gamma(2, 3, 800_000), "minutes": rng.gamma(3, 6, 800_000)})
        trips["fare"] = 3 + 1.8 * trips["km"] + 0.4 * trips["minutes"] + rng.normal(size=len(trips))
        trips.to_parquet(Path(folder, f"part-{number:05}.parquet"))

    started = time.perf_counter()
    sums = sr.accumulate(folder, "fare")
    print(f"read {sums.n_samples:,} rows once, in {time.perf_counter() - started:.2f} s")

# The files are gone. The sums are all that any of these fits needs.
for model in (sr.LinearRegression(), sr.Ridge(lam=5), sr.LinearRegression(features=["km"])):
    model.fit(sums)
    slopes = " + ".join(f"{value:.3f} {term}" for term, value in zip(model.terms_, model.coef_, strict=True))
    print(f"{model}: fare = {model.intercept_:.3f} + {slopes}")
