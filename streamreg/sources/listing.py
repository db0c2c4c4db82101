"""From paths, folders and globs to the files that they name."""

import glob
import os
import posixpath
import re
from collections.abc import Collection, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple, TypeAlias

from streamreg.errors import DataError, some
from streamreg.filesystem import REQUESTS_AT_ONCE, File, Path, Store, described, is_hidden, protocol_of

Paths: TypeAlias = Path | Sequence[Path]

UNFINISHED = "UNFINISHED.parquet"  # marks a table that is being moved into place on an object store

_NO_DATA = re.compile(
    r".*\.(md|rst|html?|pdf|png|jpe?g|svg|log|ya?ml|toml|ini|py|r|sh|sql|ipynb|crc|md5|sha\d*|lock|streamreg)"
    r"|.*\.(tmp|temp|part|partial|inprogress|crdownload|_copying_)|~\$.*|thumbs\.db|(readme|licen[cs]e).*",
    re.IGNORECASE,
)
_NOTES = re.compile(
    r"\D*\.(txt|json|xml)|notes?|notice|makefile|version|changelog|manifest|done|success", re.IGNORECASE
)
_MOST_NOTE_BYTES = 64 << 10
_TABLE_FOLDERS = {"_delta_log": "a Delta Lake", ".hoodie": "a Hudi"}
_ICEBERG_FILE = re.compile(r"/metadata/[^/]*\.metadata\.json(\.gz)?$")


def may_hold_rows(file: File) -> bool:
    """False for documents, scripts, a writer's unfinished files, and small notes with no digit in their names."""
    name = file.path.rpartition("/")[2]
    note = _NOTES.fullmatch(name) and file.size <= _MOST_NOTE_BYTES
    return bool(file.size) and not (note or _NO_DATA.fullmatch(name))


class Listing(NamedTuple):
    named: list[File]  # files that the user named, one by one or by their suffix
    found: list[File]  # files in folders and globs, hidden ones too
    roots: list[str]  # the folders that were searched
    absent: list[str]  # paths that lead nowhere

    def visible(self) -> list[File]:
        return [file for file in self.found if not is_hidden(file.path.rpartition("/")[2])]


class Location:
    """Paths on one file system, made absolute so that they mean the same in any process."""

    def __init__(self, paths: Paths, storage_options: dict[str, Any] | None = None) -> None:
        urls = [os.fspath(path) for path in ([paths] if isinstance(paths, str | os.PathLike) else paths)]
        if not urls:
            raise DataError("the list of files is empty, so there are no rows.")
        if len({protocol_of(url) or "file" for url in urls}) > 1:
            raise DataError("the paths are on different file systems. Fit one, and add the other with partial_fit.")
        self.store = Store(urls[0], storage_options)
        self.paths = [self.store.path(url if self.store.remote else _absolute(url)) for url in urls]

    @property
    def urls(self) -> list[str]:
        return [self.store.url(path) for path in self.paths]

    def options_for(self, path: Path) -> dict[str, Any] | None:
        """The storage options, if `path` is on this kind of file system."""
        return self.store.options if protocol_of(str(path)) == protocol_of(self.urls[0]) else None

    def refuse_unread(self, files: Collection[File], format: str) -> None:
        """Refuse to pass over files that may hold rows."""
        if unread := [self.store.url(file.path) for file in files if may_hold_rows(file)]:
            raise DataError(
                f"{self} holds {format} data and also {some(unread, 3)}, which would be left out. Move that away, "
                f"or choose the files with a pattern such as '**/*.{format.split()[-1]}'."
            )

    def canonical(self, path: str) -> str:
        return self.store.url(path) if self.store.remote else os.path.realpath(path)

    def __str__(self) -> str:
        more = f" and {len(self.paths) - 1:,} more" if len(self.paths) > 1 else ""
        return self.store.url(self.paths[0]) + more

    def read(self) -> Listing:
        listing = Listing([], [], [], [])
        try:
            with ThreadPoolExecutor(REQUESTS_AT_ONCE) as pool:
                # The folders above are probed while the listing is under way.
                above = {posixpath.dirname(path) for path in self.paths[:1] if _looks_like_folder(path)}
                early = {probe: pool.submit(self._table_at, probe) for probe in _probes(above) if self.store.remote}
                for part in (pool.map if self.store.remote else map)(self._list_path, self.paths):
                    for everything, some_of_it in zip(listing, part, strict=True):
                        everything.extend(some_of_it)  # type: ignore[attr-defined]
                self._refuse_tables(listing, pool, early)
        except DataError:
            raise
        except Exception as error:  # each store has errors of its own
            raise self.store.failure("list", self.paths[0], error) from None
        return listing

    def _list_path(self, path: str) -> Listing:
        store = self.store
        try:
            if file := store.stat(path):
                return Listing([file], [], [], [])
            return Listing([], sorted(store.walk(path)), [path], [])
        except (FileNotFoundError, NotADirectoryError):
            if not glob.has_magic(path):
                return Listing([], [], [], [path])
        root = posixpath.dirname(re.split(r"[*?\[]", path)[0])
        named, found = [], []
        # fsspec's local glob would stat every file of each folder, matching or not.
        matches = store.fs.glob(path, detail=True) if store.remote else dict.fromkeys(glob.glob(path, recursive=True))
        for match, info in matches.items():
            match = match.rstrip("/")
            if not any(is_hidden(name) for name in match[len(root) :].split("/")):
                file = described(info) if info and info["type"] == "file" else store.stat(match)
                found += [file] if file else store.walk(match)
                named += [file] if file and not path.endswith("*") else []
        return Listing(sorted(named), sorted(set(found)), [root], [])

    def _refuse_tables(
        self, listing: Listing, pool: ThreadPoolExecutor, early: dict[tuple[str, str], Future[str | None]]
    ) -> None:
        """Table formats keep superseded and deleted rows among their files."""
        for file in listing.found:
            folder, _, name = file.path.rpartition("/")
            if name == UNFINISHED:
                raise DataError(
                    f"{self.store.url(folder)} is being written, or its writer was stopped. Wait, or write it again."
                )
            if name in _TABLE_FOLDERS:
                raise self._table_error(folder, _TABLE_FOLDERS[name])
            if name.endswith((".json", ".json.gz")) and _ICEBERG_FILE.search(file.path):
                raise self._table_error(posixpath.dirname(folder), "an Iceberg")
        # A walk has seen its own folder; a glob has not, and neither has seen the folders above.
        walked = set(listing.roots) & set(self.paths)
        starts = {posixpath.dirname(root) for root in walked}
        if len(walked) < len(listing.roots):
            starts |= {re.sub(r"(/[^/]*=[^/]*)*/[^/]*$", "", file.path) for file in listing.found}
        probes = _probes(starts)
        asked = {probe: early.get(probe) or pool.submit(self._table_at, probe) for probe in probes if self.store.remote}
        for probe in probes:
            if kind := asked[probe].result() if asked else self._table_at(probe):
                raise self._table_error(probe[0], kind)

    def _table_at(self, probe: tuple[str, str]) -> str | None:
        try:
            self.store.fs.info("/".join(probe))  # asked to list an absent folder, s3fs lists all of its parent
            paths = self.store.fs.ls("/".join(probe), detail=False)
        except OSError:  # absent, or above what this user may read
            return None
        return _TABLE_FOLDERS.get(probe[1]) or ("an Iceberg" if any(map(_ICEBERG_FILE.search, paths)) else None)

    def _table_error(self, folder: str, kind: str) -> DataError:
        return DataError(
            f"{self.store.url(folder)} is {kind} table: its files also hold superseded and deleted rows. "
            "Read it with that format's own library and pass the batches, or export it to plain parquet."
        )

    def require_present(self, listing: Listing) -> None:
        if listing.absent:
            raise DataError(f"no such file or folder: {some(map(self.store.url, listing.absent))}. Check the path.")

    def gone(self, names: Collection[str]) -> list[str]:
        """Those of the file names, as `Store.name` gives them, that are on this file system and are no more."""
        mine = [name for name in names if protocol_of(name) == protocol_of(self.urls[0])]
        present: set[str] = set()
        for folder in {posixpath.dirname(name) for name in mine}:
            try:
                children = self.store.fs.ls(folder, detail=False) if self.store.remote else os.listdir(folder)
            except (FileNotFoundError, NotADirectoryError):
                continue
            present.update(f"{folder}/{posixpath.basename(child)}" for child in children)
        return [name for name in mine if name not in present]


def _looks_like_folder(path: str) -> bool:
    return not glob.has_magic(path) and posixpath.splitext(path)[1] in ("", ".zarr", ".parquet")


def _absolute(url: str) -> str:
    path = os.path.expanduser(url.rpartition("://")[2])
    if glob.has_magic(path) and glob.has_magic(os.getcwd()) and not os.path.exists(path):
        path = os.path.join(glob.escape(os.getcwd()), path)
    # ".." after a symbolic link does not cancel it.
    return os.path.realpath(path) if ".." in path.split("/") else os.path.abspath(path)


def _probes(folders: Iterable[str]) -> list[tuple[str, str]]:
    return [(folder, name) for folder in _with_parents(folders) for name in (*_TABLE_FOLDERS, "metadata")]


def _with_parents(folders: Iterable[str]) -> set[str]:
    found = set()
    for folder in folders:
        while folder.strip("/") and folder not in found and not folder.endswith(":"):
            found.add(folder)
            folder = posixpath.dirname(folder)
    return found
