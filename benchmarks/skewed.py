"""A sparse table whose columns are as unevenly used as the words of a language."""

import dataclasses
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from benchmarks.harness import Data, Floats

ENTRIES = 30  # in each row, before repeats of a column are merged


@dataclasses.dataclass(frozen=True)
class Skewed:
    """Column k is used in proportion to 1/k. Values, coefficients and noise are standard normal."""

    rows: int
    columns: int

    @property
    def name(self) -> str:
        return f"skewed-{self.rows}-{self.columns}"

    def scaled(self, data: Data) -> "Skewed":
        return Skewed(data.scaled(self.rows), data.scaled(self.columns))

    def path(self, data: Data) -> Path:
        """An npz file for `load`."""

        def write(path: Path) -> None:
            rng = np.random.default_rng(0)
            ranks = (self.columns ** rng.random(self.rows * ENTRIES)).astype(np.int32) - 1
            columns = rng.permutation(self.columns).astype(np.int32)[ranks]
            starts = np.arange(self.rows + 1, dtype=np.int32) * ENTRIES
            x = sparse.csr_array((rng.standard_normal(len(ranks)), columns, starts), dataclasses.astuple(self))
            x.sum_duplicates()
            y = x @ rng.standard_normal(self.columns) + 1 + rng.standard_normal(self.rows)
            np.savez(path, data=x.data, indices=x.indices, indptr=x.indptr, shape=x.shape, y=y)

        return data.cached(f"{self.name}.npz", write)

    def best_objective(self, data: Data, penalty: float) -> float:
        """From scipy's conjugate gradients on the normal equations."""

        def solve() -> Floats:
            x, y = load(self.path(data))

            def product(coef: Floats) -> Floats:
                fitted = x @ coef
                return x.T @ (fitted - fitted.mean()) / self.rows + penalty * coef

            scaling = sparse.diags_array(1 / ((x * x).mean(axis=0) + penalty))
            matrix = sparse.linalg.LinearOperator(scaling.shape, product)
            coef, failed = sparse.linalg.cg(matrix, x.T @ (y - y.mean()) / self.rows, rtol=1e-9, M=scaling)
            assert not failed
            return np.array(objective(x, y, penalty, np.append(np.mean(y - x @ coef), coef)))

        return float(data.array(f"{self.name}-{penalty}.objective", solve))

    def vowpal_cache(self, data: Data) -> Path | None:
        """The rows in Vowpal Wabbit's own binary format, which is its fastest input. None if it is not installed."""
        if find_spec("vowpalwabbit") is None:
            return None

        def write(path: Path) -> None:
            import vowpalwabbit

            x, y = load(self.path(data))
            text = path.with_suffix(".txt")
            with text.open("w") as file:
                for target, start, stop in zip(y, x.indptr, x.indptr[1:], strict=False):
                    entries = zip(x.indices[start:stop].tolist(), x.data[start:stop].tolist(), strict=True)
                    print(f"{target:.7g} |", *(f"{j}:{value:.7g}" for j, value in entries), file=file)
            arguments = ["--data", str(text), "--cache_file", str(path), "-b", str(BITS), "--noop", "--quiet"]
            vowpalwabbit.Workspace(arg_list=arguments).finish()

        return data.cached(f"{self.name}.vwcache", write)


SKEWED = Skewed(2_000_000, 1_000_000)
BITS = 21  # of Vowpal Wabbit's table: each numbered feature, and the constant, gets a slot of its own


def load(path: Path) -> tuple[Any, Floats]:
    stored = np.load(path)
    parts = stored["data"], stored["indices"], stored["indptr"]
    return sparse.csr_array(parts, tuple(stored["shape"])), stored["y"]


def objective(x: Any, y: Floats, penalty: float, parameters: Floats) -> float:
    """Mean squared error + penalty·‖w‖², for the parameters [b, w]."""
    coef = parameters[1:]
    return float(np.mean((x @ coef + parameters[0] - y) ** 2) + penalty * coef @ coef)
