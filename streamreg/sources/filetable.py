"""What all tables of one-file-a-unit share: choosing the files, partition folders and filters."""

from abc import abstractmethod
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from streamreg.batch import Batch, Field, Request, Schema, TableColumns
from streamreg.errors import DataError, missing_values
from streamreg.filesystem import File, Store
from streamreg.sources.base import Partition, check_schema
from streamreg.sources.filters import Bounds, Filter, bound_filter, comparable, plain_filters
from streamreg.sources.hive import constant_column, folder_values, hive_schema, hive_value
from streamreg.sources.listing import Listing, Paths
from streamreg.sources.stored import StoredSource, Survey, Unit, digest

_MOST_FILES_FOR_SCHEMA = 16  # that are opened to learn the type of a column that starts with nulls


@dataclass(frozen=True, repr=False)
class Access:
    """How the files of one table are read. Partitions share it, which keeps the task graph small."""

    store: Store
    options: dict[str, Any]
    hive: Schema
    filtered: Schema  # the columns that the filter names
    cache: Any


@dataclass(repr=False, slots=True)
class FileUnit:
    """One file. A format adds `survey`."""

    access: Access
    file: File
    filter: Filter  # what its folder names leave undecided

    @property
    def name(self) -> str:
        return self.access.store.name(self.file)

    @property
    def url(self) -> str:
        return self.access.store.url(self.file.path)

    @property
    def stamp(self) -> str:
        return self.file.version if self.filter.passes_all else digest(self.file.version, str(self.filter))

    def survey(self, request: Request, earlier: str | None) -> Survey:
        raise NotImplementedError

    def _folder_keys(self) -> Collection[str]:
        return folder_values(self.file.path.rpartition("/")[0])

    def check(self, stored: Schema, request: Request) -> None:
        """Refuse the file unless its own columns and its folders' give what the pass needs."""
        folders = {key: self.access.hive[key] for key in self._folder_keys() if key not in stored}
        for key in folders.keys() & request.fields.keys():
            if key in request.labels and (folders[key].kind, request.fields[key].kind) == ("text", "number"):
                raise DataError(
                    f"column {key!r} was numbers in the fit, and with {self.url} its folders' names are text, or "
                    "spell one number in two ways. Rename the folder, or fit again."
                )
            folders[key] = request.fields[key]
            if hive_value(self.file.path, key, folders[key].kind) is None and not request.nulls_allowed:
                raise missing_values(key, None, self.url)
        schema = stored | folders
        check_schema(schema, request, self.url)
        if not self.filter.passes_all:
            check_schema(schema, Request({name: self.access.filtered[name] for name in self.filter.columns}), self.url)

    def wanted(self, stored: Collection[str], request: Request) -> list[str]:
        """The file's own columns that must be read."""
        return [name for name in self._needed(request) if name in stored]

    def _needed(self, request: Request) -> Schema:
        if self.filter.passes_all:
            return request.fields
        return request.fields | {n: self.access.filtered[n] for n in self.filter.columns if n not in request.fields}

    def batch(self, table: pa.Table, rows: int, start: int, request: Request) -> Batch:
        """The `wanted` columns of some rows, with the folders' columns and without the rows that the filter rejects."""
        needed = self._needed(request)
        if table.num_columns < len(needed):
            keys = [key for key in self._folder_keys() if key in needed and key not in table.column_names]
            folders = [constant_column(hive_value(self.file.path, key, needed[key].kind), rows) for key in keys]
            table = pa.table([*table.columns, *folders], [*table.column_names, *keys])
        if not self.filter.passes_all:
            passes = self.filter.mask(TableColumns(table))
            table, rows = table.select([*request.fields]).filter(passes), pc.sum(passes).as_py() or 0
        return Batch(TableColumns(table), rows, self.url, start)


class FilePartition(Partition):
    """Rows of one file."""

    __slots__ = ()
    unit: FileUnit

    @property
    def remote(self) -> bool:  # type: ignore[override]
        return self.unit.access.store.remote


class FileTable(StoredSource):
    unit_type: type[FileUnit]

    @cached_property
    def cache(self) -> Any:
        """Whatever a format wants its units to share."""
        return None

    def __init__(
        self, paths: Paths, storage_options: dict[str, Any] | None = None, filters: Any = None, **options: Any
    ) -> None:
        super().__init__(paths, storage_options, filters=plain_filters(filters), **options)

    @classmethod
    def matches(cls, file: File) -> bool:
        return file.path.lower().endswith(cls.suffixes)

    @classmethod
    def recognises(cls, listing: Listing) -> bool:
        return any(map(cls.matches, listing.named + listing.visible()))

    @abstractmethod
    def file_schema(self, unit: Any) -> Schema:
        """The columns stored in one file."""

    @cached_property
    def _files(self) -> list[File]:
        """Each file once, however many paths lead to it."""
        named, visible = set(self.listing.named), self.listing.visible()
        self.location.refuse_unread([f for f in visible if not (f in named or self.matches(f))], self.format)
        files = self.listing.named + [file for file in visible if self.matches(file)]
        return list({file.target or file.path: file for file in files}.values())

    @cached_property
    def _hive(self) -> Schema:
        return hive_schema({file.path.rpartition("/")[0]: None for file in self._files}, self.listing.roots)

    @cached_property
    def _schema(self) -> Schema:
        if not self._files:
            self.location.require_present(self.listing)
            raise DataError(f"there are no {self.format} files in {self}, so no rows. Check the path.")
        # Filters on folders alone are decided first, so that a pruned file is never opened.
        plain = self.options["filters"] or []
        on_folders = [[condition for condition in clause if condition[0] in self._hive] for clause in plain]
        units = self._units(bound_filter(on_folders, self._hive, self), self._hive) or self._units(Filter(), {})
        stored = self.file_schema(units[0])
        for unit in units[1:_MOST_FILES_FOR_SCHEMA]:
            if stored and not any(field.kind == "empty" and not field.auxiliary for field in stored.values()):
                break
            later = self.file_schema(unit)
            stored = {n: later.get(n, f) if f.kind == "empty" else f for n, f in stored.items()} or later
        if not stored:
            raise DataError(f"{self} is empty, so there are no rows.")
        return stored | {key: field for key, field in self._hive.items() if key not in stored}

    def schema(self) -> Schema:
        return self._schema

    def units(self, request: Request, counted: Mapping[str, Any] | None = None) -> list[Unit]:
        if not self.options["filters"] or not self._files:
            return [*self._units(Filter(), {})]
        return [*self._units(bound_filter(self.options["filters"], self.schema(), self), self.schema())]

    def _units(self, filter: Filter, schema: Schema) -> list[FileUnit]:
        filtered = {name: Field(schema[name].kind) for name in filter.columns}
        access = Access(self.location.store, self.options, self._hive, filtered, self.cache)
        remaining: dict[str, Filter] = {}
        units = []
        for file in self._files:
            folder = file.path.rpartition("/")[0]
            if folder not in remaining:
                keys = filtered.keys() & folder_values(folder).keys()
                values = {
                    key: comparable(hive_value(file.path, key, filtered[key].kind), filtered[key].kind) for key in keys
                }
                remaining[folder] = filter.given({key: Bounds(v, v, True) for key, v in values.items()}.get)
            if remaining[folder].clauses:
                units.append(self.unit_type(access, file, remaining[folder]))
        return units
