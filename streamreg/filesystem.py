"""One file system, local or remote, and the files on it."""

import os
import re
from collections.abc import Iterator
from datetime import datetime
from typing import Any, NamedTuple

import fsspec
import pyarrow as pa
from fsspec.implementations.local import LocalFileSystem

from streamreg.errors import import_extra

_VERSION_KEYS = ("ETag", "etag", "generation", "mtime", "LastModified", "last_modified", "updated", "created")
_TIME_KEYS = ("mtime", "LastModified", "last_modified", "updated", "created")


def without_secrets(url: str) -> str:
    """A URL without its password or signed query."""
    url = re.sub(r"(://[^/:@]*):[^/]*@", r"\1@", url)
    return url.partition("?")[0] if url.startswith("http") else url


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
        self.remote = "://" in url and not url.startswith(("file://", "local://"))
        if url.startswith(("s3://", "s3a://")):
            import_extra("s3fs", "s3")
        self.fs = (
            fsspec.url_to_fs(url, use_listings_cache=False, **self.options)[0] if self.remote else LocalFileSystem()
        )

    def __repr__(self) -> str:
        return "<Store>"

    def path(self, url: str) -> str:
        return str(self.fs._strip_protocol(url))

    def url(self, path: str) -> str:
        return without_secrets(self.fs.unstrip_protocol(path)) if self.remote else path

    def name(self, file: File) -> str:
        return self.url(file.target or file.path)

    def open(self, file: File) -> Any:
        """A binary file for Arrow. Remote reads go out as they are asked for, with no read-ahead."""
        if not self.remote:
            return pa.OSFile(file.path)
        return self.fs.open(file.path, "rb", cache_type="none", size=file.size)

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
        for path, info in self.fs.find(folder, detail=True).items():
            folders = path[len(folder) :].split("/")[:-1]
            hidden = next((i for i, name in enumerate(folders) if is_hidden(name)), None)
            if hidden is not None:
                path = folder + "/".join(folders[: hidden + 1])
                files[path] = File(path, 0, "", 0)
            elif not path.endswith(("/", "_$folder$")):
                files[path] = described(info)
        return list(files.values())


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
            if is_hidden(entry.name) and not entry.name.startswith(".z"):
                yield File(entry.path, 0, "", 0)
            elif entry.is_dir():
                yield from _walk_local(entry.path, target, above | {real_folder})
            else:
                try:
                    yield _local_file(entry.path, entry.stat(), target)
                except FileNotFoundError:  # a writer's temporary file, unless it is a broken link
                    if entry.is_symlink():
                        raise
