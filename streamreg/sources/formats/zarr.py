"""Zarr groups and arrays, in formats 2 and 3."""

from __future__ import annotations

import posixpath
import re
import sys
from collections.abc import Collection, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

from streamreg.batch import Request, Schema
from streamreg.errors import DataError, require_choice
from streamreg.filesystem import REQUESTS_AT_ONCE, ZARR_MARKERS, File
from streamreg.sources.appends import Member, ZarrRows
from streamreg.sources.base import ARRAY, check_schema
from streamreg.sources.conventions import group_schema
from streamreg.sources.listing import Listing, Paths
from streamreg.sources.ranges import common_length, cut_rows
from streamreg.sources.stored import StoredSource, Unit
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
    require_choice("absent_chunks", absent_chunks, "raise", "fill")
    return ZarrTable(path, storage_options, absent_chunks=absent_chunks)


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

    def first_absent_chunk(self) -> str | None:
        """Of a single array. None too if this process cannot see it."""
        for path in self._nodes:
            array = self.only_array()
            return next((key for key, _ in array.keys(0, array.shape[0]) if f"{path}/{key}" not in self._files), None)
        return None

    def with_beside(self, arrays: dict[str, ZarrTable]) -> ZarrTable:
        """The table with single arrays from elsewhere as further columns."""
        if len(self._nodes) > 1:
            raise DataError(f"{self} is several zarr stores, and y is one array. Put each y in a group with its X.")
        beside = {name: [table.location.urls[0], table.options["absent_chunks"]] for name, table in arrays.items()}
        joined = ZarrTable(self.location.urls, self.location.store.options, self.options["absent_chunks"], beside)
        joined.listing = self.listing
        return joined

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

    def _member(self, array: ChunkedArray, path: str, start: int, stop: int) -> Member:
        files = [(key, end, self._files.get(f"{path}/{key}")) for key, end in array.keys(start, stop)]
        return Member(array, files, self._marker(path).modified)

    def _marker(self, path: str) -> File:
        return next(self._files[path + marker] for marker in ZARR_MARKERS if path + marker in self._files)

    def units(self, request: Request, counted: Mapping[str, Any] | None = None) -> list[Unit]:
        ranges: dict[str, list[tuple[int, int]]] = {}
        counted = counted or {}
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
                before = counted[f"{url}/#rows={kept[-1][0]}-{start}"].stamp if kept and start == kept[-1][1] else ""
                units.append(ZarrRows(f"{url}/#rows={start}-{stop}", members, start, stop, length, before.split()[1:]))
        return units

    def gone(self, names: Collection[str]) -> list[str]:
        stores = {name: name.rpartition("/#")[0] for name in names if "/#" in name}
        listed = {posixpath.dirname(self.location.store.name(self._marker(path))) for path in self._nodes}
        gone = listed.union(self.location.gone(set(stores.values()) - listed))
        return [name for name, store in stores.items() if store in gone]


def is_zarr(value: Any) -> bool:
    return "zarr" in sys.modules and isinstance(value, sys.modules["zarr"].Array | sys.modules["zarr"].Group)


def located(node: Any) -> ZarrTable | None:
    """The table for an open zarr group or array, if it lies on a file system."""
    store = node.store
    if hasattr(store, "root"):
        return ZarrTable(posixpath.join(store.root, node.path))
    if "file" in getattr(getattr(getattr(store, "fs", None), "sync_fs", None), "protocol", ()):
        return ZarrTable(posixpath.join(store.path, node.path))
    if hasattr(store, "fs") and hasattr(store, "path") and not hasattr(store.fs, "sync_fs"):
        options = {
            key: value
            for key, value in store.fs.storage_options.items()
            if key not in ("asynchronous", "use_listings_cache")
        }
        return ZarrTable(store.fs.unstrip_protocol(posixpath.join(store.path, node.path)), options)
    return None


SOURCE = ZarrTable
