"""Where a table is written: first to a hidden folder beside it, and into place only when it is whole."""

import os
import posixpath
import shutil
import uuid
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

from streamreg.errors import DataError, some
from streamreg.filesystem import REQUESTS_AT_ONCE, Path
from streamreg.sources.formats.parquet import ParquetTable
from streamreg.sources.listing import UNFINISHED, Listing, Location

_OTHER_SUFFIXES = (".csv", ".tsv", ".txt", ".gz", ".json", ".jsonl", ".xlsx", ".npy", ".feather", ".arrow", ".h5")


class Destination:
    """A context that leaves nothing behind unless `publish` is called."""

    def __init__(
        self,
        path: Path,
        storage_options: dict[str, Any] | None,
        overwrite: bool,
        source: Location | None,
        listing: Listing | None,
    ) -> None:
        if storage_options is None and source:
            storage_options = source.options_for(path)
        self._location, self._overwrite = Location(path, storage_options), overwrite
        self.store = self._location.store
        given = self._location.paths[0].rstrip("/")
        self.path = given if self.store.remote else os.path.realpath(given)
        self.format = "zarr" if given.lower().endswith(".zarr") else "parquet"
        if given.lower().endswith(_OTHER_SUFFIXES):
            raise DataError(f"only parquet and zarr are written, so {self} must end in .parquet or .zarr.")
        parent, name = posixpath.split(self.path)
        if not (parent and name):
            raise DataError(f"{self} is the top of its file system or bucket. Name a folder in it.")
        self.staging = f"{parent}/.{name}.{uuid.uuid4().hex[:12]}.tmp"
        if source:
            self._refuse_overlap(source, listing or source.read())
        self._existing()

    def __str__(self) -> str:
        return self.store.url(self.path)

    def _refuse_overlap(self, source: Location, listing: Listing) -> None:
        here = f"{self._location.canonical(self.path)}/"
        inputs = [*map(source.canonical, source.paths), *map(source.store.name, listing.named + listing.found)]
        if any(f"{name}/".startswith(here) for name in inputs):
            raise DataError(f"writing to {self} would destroy the input, {source}. Choose another destination.")
        searched = [source.canonical(root) for root in listing.roots if root in source.paths]
        if any(here.startswith(f"{root}/") for root in searched):
            raise DataError(
                f"{self} is inside the input, {source}, and would be read as part of it. Choose another destination."
            )

    def _existing(self) -> list[str]:
        """The files that would be replaced, provided that they may be."""
        try:
            file = self.store.stat(self.path)
            files = [file] if file else self.store.walk(self.path)
        except FileNotFoundError:
            return []
        if files and not self._overwrite:
            raise FileExistsError(f"{self} already exists. Pass overwrite=True to replace it.")
        names = {file.path.removeprefix(f"{self.path}/") for file in files}
        if not names & {"zarr.json", ".zgroup", ".zarray", UNFINISHED}:
            others = [f.path for f in files if not (ParquetTable.matches(f) or _is_bookkeeping(f.path))]
            if others:
                raise FileExistsError(
                    f"{self} is not a parquet or zarr table: it holds {some(others, 3)}. "
                    "Remove it yourself, or choose another destination."
                )
        return [file.path for file in files]

    def __enter__(self) -> "Destination":
        if not self.store.remote:
            os.makedirs(self.staging)
        return self

    def __exit__(self, *_: object) -> None:
        if self.store.remote:
            with suppress(OSError):  # it is hidden, and the error that led here matters more
                self.store.fs.rm(self.staging, recursive=True)
        else:
            shutil.rmtree(self.staging, ignore_errors=True)

    def publish(self, files: Mapping[str, str]) -> None:
        """Make the table of these staged files, each under its new name. Other staged files are dropped."""
        old = self._existing()
        (self._publish_objects if self.store.remote else self._publish_folder)(files, old)

    def _publish_folder(self, files: Mapping[str, str], old: list[str]) -> None:
        whole, aside = f"{self.staging}/whole", f"{self.staging}.old"
        for path, name in files.items():
            os.makedirs(os.path.dirname(f"{whole}/{name}"), exist_ok=True)
            os.rename(path, f"{whole}/{name}")
        if replacing := os.path.exists(self.path):
            os.rename(self.path, aside)
        try:
            os.rename(whole, self.path)
        finally:
            if replacing:
                os.rename(aside, f"{self.staging}/old" if os.path.exists(self.path) else self.path)

    def _publish_objects(self, files: Mapping[str, str], old: list[str]) -> None:
        """No folder can be renamed here. Meanwhile the marker stops readers of parquet, as it is none, and
        the absence of metadata stops those of zarr."""
        fs, marker = self.store.fs, f"{self.path}/{UNFINISHED}"
        if old == [self.path]:
            fs.rm_file(old.pop())
        fs.pipe_file(marker, b"This table is being written, or its writer was stopped.\n")
        metadata = ("zarr.json", ".zgroup", ".zarray", ".zmetadata")
        _each(fs.rm_file, [path for path in old if path.endswith(metadata)])
        if stale := [path for path in fs.find(self.path) if path != marker] if old else []:
            fs.rm(stale)
        for last in (False, True):
            some_files = [path for path, name in files.items() if name.endswith(metadata) == last]
            _each(lambda path: fs.cp_file(path, f"{self.path}/{files[path]}"), some_files)
        fs.rm_file(marker)


def _is_bookkeeping(path: str) -> bool:
    return path.endswith((".crc", "/_SUCCESS", "/_metadata", "/_common_metadata", "/.DS_Store"))


def _each(function: Callable[[str], Any], paths: Iterable[str]) -> None:
    with ThreadPoolExecutor(REQUESTS_AT_ONCE) as pool:
        list(pool.map(function, paths))
