"""One file system, local or remote, and the files on it."""

import os
import re
import time
from collections.abc import Callable, Iterator
from datetime import datetime
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import fsspec
import pyarrow as pa
from fsspec.implementations.local import LocalFileSystem

from streamreg.errors import DataError, import_extra
from streamreg.remote import SMALL_BYTES, RemoteFile

Path: TypeAlias = str | os.PathLike[str]

REQUESTS_AT_ONCE = 32
ZARR_MARKERS = ("/zarr.json", "/.zarray", "/.zgroup")
_LOCAL_URL = re.compile(r"(\w*cached?::)*(file|local)://")  # a cache in between would give a file a second name
_RETRY_SECONDS = (0.2, 1.0)
_VERSION_KEYS = ("ETag", "etag", "generation", "mtime", "LastModified", "last_modified", "updated", "created")
_TIME_KEYS = ("mtime", "LastModified", "last_modified", "updated", "created")


def protocol_of(url: str) -> str:
    """Such as "s3". It is empty for a local path."""
    return url.rpartition("://")[0]


def without_secrets(url: str) -> str:
    """A URL, or a message that quotes some, without passwords and signed queries."""
    url = re.sub(r"(://[^/:@\s]*):[^/\s]*@", r"\1@", url)
    return re.sub(r"(https?://[^?\s]*)\?[^\s'\"]*", r"\1", url)


def is_hidden(name: str) -> bool:
    """Names such as `_SUCCESS`, `_temporary` and `.part-0.crc`, which writers use for their own books."""
    return name.startswith(".") or (name.startswith("_") and "=" not in name)


class File(NamedTuple):
    path: str  # as the user reached it, which is where partition values come from
    size: int
    version: str
    modified: float
    target: str | None = None  # where symbolic links lead, if there are any


class Store:
    """A file system that never answers from a cached listing and never shows its credentials."""

    def __init__(self, url: str, options: dict[str, Any] | None = None) -> None:
        self.options = options or {}
        self.remote = "://" in url and not _LOCAL_URL.match(url)
        self._settings = {**self.options, "use_listings_cache": False}
        if url.startswith(("s3://", "s3a://")):
            import_extra("s3fs", "s3")
            # With botocore's 10 connections, most requests would queue behind the latency of others.
            pool = {"max_pool_connections": 2 * REQUESTS_AT_ONCE}
            self._settings["config_kwargs"] = pool | (self.options.get("config_kwargs") or {})
            self._settings.setdefault("max_concurrency", 1)  # or s3fs asks for each chunk's size before reading it
        self.fs = fsspec.url_to_fs(url, **self._settings)[0] if self.remote else LocalFileSystem()

    def __repr__(self) -> str:
        return "<Store>"

    def path(self, url: str) -> str:
        return str(self.fs._strip_protocol(url))

    def url(self, path: str) -> str:
        return without_secrets(self.fs.unstrip_protocol(path)) if self.remote else path

    def name(self, file: File) -> str:
        return self.url(file.target or file.path)

    def open(self, file: File) -> Any:
        """A binary file to read: Arrow's own, or a `RemoteFile`."""
        if self.remote:
            return RemoteFile(partial(self._fetch, file), file.size)
        if file.size > SMALL_BYTES:
            return pa.OSFile(file.path)
        with pa.OSFile(file.path) as whole:
            return pa.BufferReader(whole.read_buffer())

    def _fetch(self, file: File, start: int, stop: int) -> bytes:
        waits = iter(_RETRY_SECONDS)
        while True:
            try:
                data = bytes(self.fs.cat_file(file.path, start=start, end=stop))
                if len(data) != stop - start:
                    raise OSError(f"{len(data):,} bytes came where {stop - start:,} were asked for")
                return data
            except Exception as error:  # each store has errors of its own
                lasting = isinstance(error, FileNotFoundError | PermissionError | MemoryError)
                if lasting or (wait := next(waits, None)) is None:
                    raise self.failure("read", file.path, error) from None
                time.sleep(wait)

    def failure(self, action: str, path: str, error: Exception) -> DataError:
        """Raise it `from None`, as the store's own error can quote a signed URL."""
        checks = "the path, the connection and storage_options" if self.remote else "the path and the right to read it"
        cause = without_secrets(f"{type(error).__name__}: {error}")
        return DataError(f"cannot {action} {self.url(path)}: {cause}. Check {checks}.")

    def create(self, path: str) -> Any:
        return self.fs.open(path, "wb") if self.remote else pa.OSFile(path, "wb")

    def zarr_options(self) -> dict[str, Any]:
        return {"storage_options": self._settings} if self.remote else {}

    def stat(self, path: str) -> File | None:
        """The file at `path`, or None for a folder."""
        if self.remote:
            info = self.fs.info(path)
            return None if info["type"] == "directory" else described(info)
        return None if os.path.isdir(path) else _local_file(path, os.stat(path), os.path.realpath(path))

    def walk(self, folder: str) -> list[File]:
        """All files below a folder, with an empty one in place of the contents of each hidden folder."""
        if not self.remote:
            return list(_walk_local(folder, os.path.realpath(folder), frozenset()))
        files = {}
        found = self.fs.find(folder, detail=True)
        for path, info in found.items():
            names = path[len(folder) :].split("/")[:-1]
            folders = (folder + "/".join(names[: i + 1]) for i, name in enumerate(names) if is_hidden(name))
            if hidden := next((f for f in folders if not _is_zarr_member(f, found.__contains__)), None):
                files[hidden] = File(hidden, 0, "", 0)
            elif not path.endswith(("/", "_$folder$")):
                files[path] = described(info)
        return list(files.values())


def _is_zarr_member(path: str, exists: Callable[[str], bool]) -> bool:
    """Zarr's metadata and arrays are not hidden, whatever they are called."""
    if path.endswith(ZARR_MARKERS):
        return True
    return all(any(exists(at + marker) for marker in ZARR_MARKERS) for at in (path.rpartition("/")[0], path))


def described(info: dict[str, Any]) -> File:
    def first(keys: tuple[str, ...]) -> Any:
        value = next((info[key] for key in keys if info.get(key)), 0)
        return value.timestamp() if isinstance(value, datetime) else value

    modified = first(_TIME_KEYS)
    version = f"{info['size']}-{first(_VERSION_KEYS)}".replace('"', "")
    return File(info["name"], info["size"], version, 0 if isinstance(modified, str) else modified)


def _local_file(path: str, stat: os.stat_result, target: str) -> File:
    return File(
        path,
        stat.st_size,
        f"{stat.st_size}-{stat.st_mtime_ns}",
        stat.st_mtime,
        None if target == path else target,
    )


def _walk_local(folder: str, real_folder: str, above: frozenset[str]) -> Iterator[File]:
    # fsspec's walk is several times slower, cannot skip a folder, and does not follow links to folders.
    if real_folder in above:
        return
    with os.scandir(folder) as entries:
        for entry in entries:
            target = os.path.realpath(entry.path) if entry.is_symlink() else f"{real_folder}/{entry.name}"
            if is_hidden(entry.name) and not _is_zarr_member(entry.path, os.path.exists):
                yield File(entry.path, 0, "", 0)
            elif entry.is_dir():
                yield from _walk_local(entry.path, target, above | {real_folder})
            else:
                try:
                    yield _local_file(entry.path, entry.stat(), target)
                except FileNotFoundError:  # a writer's temporary file, unless it is a broken link
                    if entry.is_symlink():
                        raise
