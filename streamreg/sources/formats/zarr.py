"""Zarr groups and arrays, in formats 2 and 3."""

from __future__ import annotations

import hashlib
import posixpath
import re
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from streamreg.batch import Request, Schema
from streamreg.errors import DataError
from streamreg.filesystem import REQUESTS_AT_ONCE, ZARR_MARKERS, File
from streamreg.sources.base import ARRAY, check_schema
from streamreg.sources.conventions import group_schema
from streamreg.sources.listing import Listing, Paths
from streamreg.sources.ranges import RowRange, common_length, cut_rows
from streamreg.sources.stored import StoredSource, Survey, Unit, digest
from streamreg.values import numpy_field

if TYPE_CHECKING:
    from streamreg.sources.chunks import ChunkedArray


def read_zarr(
    path: Paths,
    absent_chunks: Literal["raise", "fill"] = "raise",
    storage_options: dict[str, Any] | None = None,
) -> ZarrTable:
    """Name a zarr group or array, or a list, glob or folder of them. Nothing is read yet.

    In a group, a 1-D array is a column and a 2-D array a run of columns. Zarr does not write chunks that
    hold only the fill value, so they look like lost ones: `absent_chunks="fill"` says that none is lost.
    """
    if absent_chunks not in ("raise", "fill"):
        raise ValueError(f'absent_chunks must be "raise" or "fill", not {absent_chunks!r}.')
    return ZarrTable(path, storage_options, absent_chunks=absent_chunks)


class _Member(NamedTuple):
    """One array, with the files of it that a range of rows touches."""

    array: ChunkedArray
    files: list[tuple[str, int, File | None]]  # the key, the row at which it ends, and the file if present
    resized: float  # when its metadata was last written


@dataclass(repr=False)
class _Unit:
    name: str
    members: dict[str, _Member]
    start: int
    stop: int
    length: int

    @property
    def stamp(self) -> str:
        return digest([file and file.version for member in self.members.values() for _, _, file in member.files])

    def survey(self, request: Request, earlier: str | None) -> Survey:
        for array, files, resized in self.members.values():
            for key, end, file in files:
                if file is None and not array.fill_absent:
                    raise array.absent(key)
                if end >= self.length == self.stop and (file is None or file.modified < resized):
                    self._refuse_unwritten_tail(array, key, file)
        arrays = {name: member.array for name, member in self.members.items()}
        part = RowRange(arrays, self.name.rpartition("/#")[0], self.start, self.stop)
        version = self._version(self.length)
        same = earlier is not None and earlier in (version, self._version(int(earlier.partition(":")[0])))
        return Survey([part], version, same=same)

    def _refuse_unwritten_tail(self, array: ChunkedArray, key: str, file: File | None) -> None:
        """An append resizes first and writes second. In between, new rows read as the fill value."""
        if file is not None:
            fill = array.array.fill_value or 0
            last = array.reader().stored_rows(self.stop - 1, self.stop)
            if not array.fill_absent and all(((tile == fill) | (tile != tile)).all() for tile in last):
                raise DataError(
                    f"{array.url} was resized after its chunk {key} was written, and its last row holds only the "
                    "fill value: an append is in progress, or was cut short. Try again when it is done. If those "
                    'rows are real, pass sr.read_zarr(path, absent_chunks="fill").'
                )

    def _version(self, length: int) -> str:
        """What the rows were when the store had this length.

        An append rewrites the last, partly filled chunk, so rows in it are known by value, not by file.
        """
        with ThreadPoolExecutor(REQUESTS_AT_ONCE) as pool:
            each = pool.map if "://" in self.name else map
            return f"{length}:{digest(*each(partial(self._content, length), self.members.values()))}"

    def _content(self, length: int, member: _Member) -> str:
        state = hashlib.blake2b(digest_size=8)
        array, files, _ = member
        state.update(repr([file and file.version for _, end, file in files if end <= length]).encode())
        unsettled = max(self.start, length - length % array.objects[0])
        reader = array.reader()
        for start in range(unsettled, self.stop, array.chunks[0]):
            for tile in reader.stored_rows(start, min(start + array.chunks[0], self.stop)):
                state.update(repr(tile.tolist()).encode() if tile.dtype.kind in "OT" else tile.tobytes())
        return state.hexdigest()


class ZarrTable(StoredSource):
    format = "zarr"
    suffixes = (".zarr",)

    def __init__(
        self,
        paths: Paths,
        storage_options: dict[str, Any] | None = None,
        absent_chunks: str = "raise",
        beside: dict[str, list[str]] | None = None,  # further columns: the URL and `absent_chunks` of each
    ) -> None:
        super().__init__(paths, storage_options, absent_chunks=absent_chunks, beside=beside or {})

    @classmethod
    def recognises(cls, listing: Listing) -> bool:
        return any(file.path.endswith(ZARR_MARKERS) for file in listing.found)

    @cached_property
    def _nodes(self) -> dict[str, Any]:
        """Each outermost group or array, by path."""
        folders = {posixpath.dirname(file.path) for file in self.listing.found if file.path.endswith(ZARR_MARKERS)}
        paths = [path for path in sorted(folders) if posixpath.dirname(path) not in folders]
        inside = tuple(f"{path}/" for path in paths)
        if paths:
            files = self.listing.named + self.listing.visible()
            self.location.refuse_unread([file for file in files if not file.path.startswith(inside)], self.format)
        self._refuse_inner_tables(folders)
        with ThreadPoolExecutor(REQUESTS_AT_ONCE) as pool:
            return dict(zip(paths, (pool.map if self.location.store.remote else map)(self._open, paths), strict=True))

    def _refuse_inner_tables(self, nodes: set[str]) -> None:
        """A group inside a group, with arrays of the same names, holds more rows."""
        for node in sorted(nodes):
            inner, name = posixpath.split(node)
            outer = posixpath.dirname(inner)
            if {inner, outer, f"{outer}/{name}"} <= nodes and name != posixpath.basename(inner):
                raise DataError(
                    f"{self} holds the group {self.location.store.url(inner)}, whose rows would be left out. "
                    "Store the groups side by side, and pass a list of them."
                )

    def _open(self, path: str) -> Any:
        import zarr  # here, as it slows the start of every other fit

        store = self.location.store
        try:
            # Consolidated metadata goes stale when an array is appended to.
            node = zarr.open(store.url(path), mode="r", use_consolidated=False, **store.zarr_options())
            return node if isinstance(node, zarr.Array) else (dict(sorted(node.arrays())), dict(node.attrs))
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise DataError(f"cannot open {store.url(path)} as zarr: {error}. Check the path.") from error

    @cached_property
    def _beside(self) -> dict[str, ZarrTable]:
        options = self.location.store.options
        return {name: ZarrTable(url, options, absent) for name, (url, absent) in self.options["beside"].items()}

    def only_array(self) -> ChunkedArray:
        if self.named or len(self._nodes) > 1:
            raise DataError(f"{self} is not a single zarr array. Name the array itself, or pass a column name.")
        return self._arrays(next(iter(self._nodes)))[ARRAY][0]

    @property
    def named(self) -> bool:  # type: ignore[override]
        return isinstance(self._first, tuple)

    @property
    def _first(self) -> Any:
        if not self._nodes:
            self.location.require_present(self.listing)
            raise DataError(f"there is no zarr group or array in {self}. Check the path.")
        return next(iter(self._nodes.values()))

    def schema(self) -> Schema:
        return self._schema_of(self._first)

    def _schema_of(self, node: Any) -> Schema:
        own = group_schema(*node) if isinstance(node, tuple) else {ARRAY: numpy_field(node.dtype, node.shape)}
        return own | {name: table.schema()[ARRAY] for name, table in self._beside.items()}

    def _arrays(self, path: str) -> dict[str, tuple[ChunkedArray, str, ZarrTable]]:
        """Each column's array, its path, and the table whose listing has its files."""
        from streamreg.sources.chunks import ChunkedArray

        node, url, fill = self._nodes[path], self.location.store.url, self.options["absent_chunks"] == "fill"
        found = (
            {n: (a, f"{path}/{n}") for n, a in node[0].items()} if isinstance(node, tuple) else {ARRAY: (node, path)}
        )
        arrays = {name: (ChunkedArray(array, url(at), fill), at, self) for name, (array, at) in found.items()}
        return arrays | {name: t._arrays(next(iter(t._nodes)))[ARRAY] for name, t in self._beside.items()}

    @cached_property
    def _files(self) -> dict[str, File]:
        return {file.path: file for file in self.listing.found}

    def _member(self, array: ChunkedArray, path: str, start: int, stop: int) -> _Member:
        files = [(key, end, self._files.get(f"{path}/{key}")) for key, end in array.keys(start, stop)]
        return _Member(array, files, self._marker(path).modified)

    def _marker(self, path: str) -> File:
        return next(self._files[path + marker] for marker in ZARR_MARKERS if path + marker in self._files)

    def units(self, request: Request, counted: Collection[str] = ()) -> list[Unit]:
        ranges: dict[str, list[tuple[int, int]]] = {}
        for name in counted:
            if match := re.fullmatch(r"(.*)/#rows=(\d+)-(\d+)", name):
                ranges.setdefault(match[1], []).append((int(match[2]), int(match[3])))
        units: list[Unit] = []
        for path, node in self._nodes.items():
            url = posixpath.dirname(self.location.store.name(self._marker(path)))
            check_schema(self._schema_of(node), request, url)
            arrays = {name: found for name, found in self._arrays(path).items() if name in request.fields}
            readers = [array for array, _, _ in arrays.values()]
            length = common_length(readers)
            kept = sorted((start, stop) for start, stop in ranges.get(url, []) if stop <= length)
            for start, stop in kept + cut_rows(readers, kept[-1][1] if kept else 0, length):
                members = {
                    name: table._member(array, at, start, stop) for name, (array, at, table) in sorted(arrays.items())
                }
                units.append(_Unit(f"{url}/#rows={start}-{stop}", members, start, stop, length))
        return units

    def gone(self, names: Collection[str]) -> list[str]:
        stores = {name: name.rpartition("/#")[0] for name in names if "/#" in name}
        listed = {posixpath.dirname(self.location.store.name(self._marker(path))) for path in self._nodes}
        gone = listed.union(self.location.gone(set(stores.values()) - listed))
        return [name for name, store in stores.items() if store in gone]


def located(node: Any) -> ZarrTable | None:
    """The table for an open zarr group or array, if it lies on a file system."""
    store = node.store
    if hasattr(store, "root"):
        return ZarrTable(posixpath.join(store.root, node.path))
    if hasattr(store, "fs") and hasattr(store, "path") and not hasattr(store.fs, "sync_fs"):
        options = {
            key: value
            for key, value in store.fs.storage_options.items()
            if key not in ("asynchronous", "use_listings_cache")
        }
        return ZarrTable(store.fs.unstrip_protocol(posixpath.join(store.path, node.path)), options)
    return None


SOURCE = ZarrTable
