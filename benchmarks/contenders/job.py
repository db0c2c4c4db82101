"""What a contender is asked to fit."""

from dataclasses import dataclass
from pathlib import Path

from benchmarks.datasets import Gaussian


@dataclass(frozen=True)
class Job:
    """A Gaussian table and the parquet folder or zarr group that holds it."""

    table: Gaussian
    path: Path

    @property
    def is_zarr(self) -> bool:
        """Whether `path` is a zarr group."""
        return self.path.suffix == ".zarr"

    @property
    def target(self) -> str | list[str]:
        """The target's name, or a list of several."""
        return "y" if self.table.targets == 1 else self.table.target_names

    @property
    def columns(self) -> list[str]:
        """The columns that a fit must read."""
        weight = ["weight"] if self.table.weighted else []
        return self.table.features + self.table.target_names + weight
