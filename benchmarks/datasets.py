"""Seeded Gaussian tables, and the ways that they are stored."""

import dataclasses
import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numpy.typing import NDArray

from benchmarks.harness import Data, Floats
from benchmarks.reference import least_squares

if TYPE_CHECKING:
    import pyarrow as pa

CHUNK_BYTES = 8 * 2**20


@dataclasses.dataclass(frozen=True)
class Gaussian:
    """Features x0, x1, ... of mean 3, and targets that are linear in them plus unit noise."""

    rows: int
    columns: int
    kind: Literal["float64", "float32", "integer", "nullable", "duplicated", "collinear"] = "float64"
    targets: int = 1
    weighted: bool = False
    used: int | None = None  # only so many columns, evenly spread, are features

    @property
    def name(self) -> str:
        """Every parameter, for the cache."""
        return "-".join(str(value) for value in dataclasses.astuple(self))

    @property
    def features(self) -> list[str]:
        """The names of the columns to fit on."""
        return [f"x{j}" for j in range(0, self.columns, self.columns // (self.used or self.columns))]

    @property
    def target_names(self) -> list[str]:
        """The names of the columns to predict."""
        return ["y"] if self.targets == 1 else [f"y{k}" for k in range(self.targets)]

    def scaled(self, data: Data) -> "Gaussian":
        """The same table under --scale, still with more rows than columns."""
        return dataclasses.replace(self, rows=data.scaled(self.rows, 2 * self.columns))

    def generate(self) -> dict[str, NDArray[Any]]:
        """Every column, in memory. NaN stands for null."""
        rng = np.random.default_rng(0)
        x: NDArray[Any] = rng.standard_normal((self.columns, self.rows))
        x += 3
        if self.kind == "integer":
            x = np.rint(100 * x)
        elif self.kind == "duplicated":
            x[-2:] = x[:2]
        elif self.kind == "collinear":
            x[-1] = x[0] + 1e-6 * x[-1]
        y = rng.standard_normal((self.targets, self.columns)) @ x
        y += 1 + rng.standard_normal(y.shape)
        if self.kind == "integer":
            x = x.astype(np.int64)
        elif self.kind == "float32":
            x, y = x.astype(np.float32), y.astype(np.float32)
        elif self.kind == "nullable":
            x[rng.random(x.shape) < 0.002] = np.nan
        table = {f"x{j}": column for j, column in enumerate(x)}
        table.update(zip(self.target_names, y, strict=True))
        if self.weighted:
            table["weight"] = rng.uniform(0.5, 2, self.rows)
        return table

    def arrays(self) -> tuple[NDArray[Any], NDArray[Any]]:
        """Row-major X, and the first target."""
        table = self.generate()
        x = np.array([table[name] for name in self.features])
        return np.ascontiguousarray(x.T), table[self.target_names[0]]

    def arrow(self) -> "pa.Table":
        """Every column, as an Arrow table."""
        import pyarrow as pa

        return pa.table({k: pa.array(v, from_pandas=True) for k, v in self.generate().items()})

    def reference(self, data: Data) -> Floats:
        """The right coefficients, with incomplete rows left out."""
        return data.array(f"{self.name}.reference", self._solve)

    def parquet(self, data: Data, files: int = 16, **options: Any) -> Path:
        """A folder of parquet files; `options` go to `pyarrow.parquet.write_table`."""
        name = "-".join([self.name, str(files), *(f"{k}_{v}" for k, v in options.items())])
        return data.cached(f"{name}.parquet", lambda path: write_parquet(self.arrow(), path, files, **options))

    def zarr(self, data: Data, chunk_columns: int | None = None, shard_chunks: int = 1) -> Path:
        """A group of the arrays X and y, X in chunks of 8 MB."""
        width = chunk_columns or self.columns
        height = CHUNK_BYTES // (8 * width)

        def write(path: Path) -> None:
            import zarr

            group = zarr.create_group(path)
            for name, array in zip("Xy", self.arrays(), strict=True):
                chunks = (height, width)[: array.ndim]
                shards = (height * shard_chunks, *chunks[1:]) if shard_chunks > 1 else None
                group.create_array(name, data=array, chunks=chunks, shards=shards)

        return data.cached(f"{self.name}-{width}-{shard_chunks}.zarr", write)

    def _solve(self) -> Floats:
        table = self.generate()
        if self.kind != "collinear":
            return least_squares(self._blocks(table), self.targets)
        # QR would lose 7 digits here. The difference of the two near-equal columns is exact and loses none.
        last = self.features[-1]
        table[last] = (table[last] - table["x0"]) * 2**20
        solution = least_squares(self._blocks(table), self.targets)
        solution[:, -1] *= 2**20
        solution[:, 1] -= solution[:, -1]
        return solution

    def _blocks(self, table: dict[str, NDArray[Any]]) -> Iterator[Floats]:
        columns = [np.ones(self.rows), *(table[k] for k in self.features + self.target_names)]
        step = max(8192, 32 * len(columns))
        for start in range(0, self.rows, step):
            rows = slice(start, start + step)
            block = np.array([column[rows] for column in columns]).T
            if self.weighted:
                block *= np.sqrt(table["weight"][rows, None])
            yield block[~np.isnan(block).any(axis=1)]


TALL = Gaussian(8_000_000, 32)
WIDE = Gaussian(1_000_000, 256)


def write_parquet(table: "pa.Table", folder: Path, files: int, **options: Any) -> None:
    """Cut a table into files of equal length."""
    import pyarrow.parquet as pq

    folder.mkdir()
    edges = np.linspace(0, len(table), files + 1).astype(int).tolist()
    for index, (start, stop) in enumerate(itertools.pairwise(edges)):
        pq.write_table(table[start:stop], folder / f"part-{index:05}.parquet", **options)


def repeated(data: Data, folder: Path, times: int) -> Path:
    """A folder with every file of `folder` hard-linked `times` over: more rows, the same fit."""

    def link(path: Path) -> None:
        path.mkdir()
        for file, copy in itertools.product(sorted(folder.iterdir()), range(times)):
            (path / f"copy-{copy:05}-{file.name}").hardlink_to(file)

    return data.cached(f"{times}-times-{folder.name}", link)
