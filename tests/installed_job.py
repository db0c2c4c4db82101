"""The main job, as `installs.py` runs it in an environment that has streamreg and none of its extras."""

import json
import subprocess
import sys
from importlib import metadata
from pathlib import Path

import dask
import numpy as np
import pandas as pd

import streamreg as sr


def main():
    assert Path(sr.__file__).is_relative_to(sys.prefix)
    assert Path(sr.__file__).with_name("py.typed").exists()
    assert any(file.name == "LICENSE" for file in metadata.files("streamreg"))
    rng = np.random.default_rng(0)
    trips = pd.DataFrame({"km": rng.gamma(2, 3, 60_000), "zone": rng.choice(["a", "b"], 60_000)})
    trips["fare"] = 3 + 1.5 * trips["km"] + (trips["zone"] == "b") + rng.normal(size=len(trips))
    X = np.c_[np.ones(len(trips)), trips["km"], trips["zone"] == "b"]
    expected = np.linalg.lstsq(X, trips["fare"])[0]
    for folder, files in (("few", 3), ("many", 300)):
        Path(folder).mkdir()
        for part in range(files):
            trips[part::files].to_parquet(f"{folder}/{part}.parquet", index=False)
    trips.to_csv("trips.csv", index=False)
    sr.convert("few", "trips.zarr")
    for data in ("few", "many", "trips.csv", "trips.zarr", trips):
        model = sr.LinearRegression().fit(data, "fare")
        np.testing.assert_allclose([model.intercept_, *model.coef_], expected, rtol=1e-10)
    with dask.config.set({"streamreg.compile": True}):
        model = sr.LinearRegression().fit(np.tile(X[:, 1:], (20, 1)), np.tile(trips["fare"], 20))
    np.testing.assert_allclose([model.intercept_, *model.coef_], expected, rtol=1e-10)
    assert "streamreg.moments.tiles" in sys.modules
    command = Path(sys.executable).with_name("streamreg")
    for data, *where in (["trips.csv"], ["few"], ["few", "--workers", "2"]):
        fit = [command, "fit", data, "--target", "fare", "-o", "fare.streamreg", "--overwrite", "--json", *where]
        shown = json.loads(subprocess.check_output(fit))
        np.testing.assert_allclose([shown["intercept"], *shown["coef"].values()], expected, rtol=1e-10)
    for extra, call in (("s3", lambda: sr.read_parquet("s3://bucket/trips")), ("plot", model.plot_history)):
        np.testing.assert_raises_regex(ModuleNotFoundError, rf"pip install .*\[{extra}\]", call)
    print("passed, with", *(f"{name} {metadata.version(name)}" for name in ("numpy", "pyarrow", "zarr", "dask")))


if __name__ == "__main__":
    main()
