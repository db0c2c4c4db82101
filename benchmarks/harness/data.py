"""The folder of generated datasets."""

import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from benchmarks.harness.case import Floats


@dataclass(frozen=True)
class Data:
    """Makes each dataset once. A name must spell out all that its contents depend on."""

    folder: Path
    scale: float

    def scaled(self, count: int, at_least: int = 1) -> int:
        """A full-size count of rows or files, under --scale."""
        return max(round(count * self.scale), at_least)

    def cached(self, name: str, write: Callable[[Path], object]) -> Path:
        """The file or folder `name`, which `write(path)` creates if it is not there yet."""
        path = self.folder / name
        if not path.exists():
            print(f"generating {name}", file=sys.stderr)
            self.folder.mkdir(parents=True, exist_ok=True)
            # An interrupted run must not leave half a dataset under the final name.
            with tempfile.TemporaryDirectory(dir=self.folder) as unfinished:
                write(Path(unfinished, name))
                Path(unfinished, name).rename(path)
        return path

    def array(self, name: str, compute: Callable[[], Floats]) -> Floats:
        """A cached array, such as a reference answer."""
        array: Floats = np.load(self.cached(f"{name}.npy", lambda path: np.save(path, compute())))
        return array
