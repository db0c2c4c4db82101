"""Run one measurement of scale and print its figures. The exit code is 1 if a target is missed."""

import argparse
import sys
import tempfile
from pathlib import Path

import psutil

from benchmarks.scale import disk, terabyte, workers
from benchmarks.scale.table import Table

RUNS = {
    "disk": (disk.run, 1.1 * psutil.virtual_memory().total),
    "terabyte": (terabyte.run, 1e12),
    "workers": (workers.run, 20e9),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.scale", description=__doc__)
    parser.add_argument("run", choices=RUNS)
    parser.add_argument("--scale", type=float, default=1.0, metavar="F", help="multiply the size of the data by F")
    parser.add_argument("--data", type=Path, default=Path(tempfile.gettempdir(), "streamreg-benchmarks"), metavar="DIR")
    arguments = parser.parse_args()
    run, size = RUNS[arguments.run]
    plain = {"compression": "none", "use_dictionary": False} if arguments.run == "terabyte" else {}
    table = Table(arguments.data.resolve(), **plain)
    with tempfile.TemporaryDirectory(dir=arguments.data) as scratch:
        met = run(table, size * arguments.scale, Path(scratch))
    sys.exit(not met)
