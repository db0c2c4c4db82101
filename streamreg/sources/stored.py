"""Sources whose rows have an identity, so that a ledger can tell what was counted."""

import copy
import hashlib
from abc import abstractmethod
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property, partial
from typing import Any, ClassVar, NamedTuple, Protocol, Self

from streamreg.batch import Request
from streamreg.sources.base import Mapper, Partition, Source
from streamreg.sources.listing import Listing, Location, Paths


class Survey(NamedTuple):
    """What a unit's metadata says."""

    parts: list[Partition]
    version: str  # changes when the content does
    selection: str = ""  # the row filter that remains after pruning; empty for all rows
    same: bool = False  # the content is what it was at the earlier version


class Unit(Protocol):
    """The smallest thing that is counted: a file, or a range of rows of a zarr store."""

    @property
    def name(self) -> str:
        """The same however the path was spelled."""

    @property
    def stamp(self) -> str:
        """Known from the listing. While it stays the same, the survey would too."""

    def survey(self, request: Request, earlier: str | None) -> Survey:
        """Check the metadata against `request` and cut the unit into partitions. Runs on workers."""


def digest(*parts: object) -> str:
    return hashlib.blake2b(repr(parts).encode(), digest_size=8).hexdigest()


def _survey(request: Request, item: tuple[Unit, str | None]) -> Survey:
    return item[0].survey(request, item[1])


class StoredSource(Source):
    """A format of files. Each module in `formats/` defines one subclass."""

    format: ClassVar[str]
    suffixes: ClassVar[tuple[str, ...]]

    def __init__(self, paths: Paths, storage_options: dict[str, Any] | None = None, **options: Any) -> None:
        self.location = Location(paths, storage_options)
        self.options = options  # plain data: it is saved with a model

    @classmethod
    @abstractmethod
    def recognises(cls, listing: Listing) -> bool:
        """Whether some of the listed files are in this format."""

    @abstractmethod
    def units(self, request: Request, counted: Mapping[str, Any] | None = None) -> list[Unit]:
        """The units as listed. Where their bounds are a choice, it keeps those in the ledger `counted`."""

    @cached_property
    def listing(self) -> Listing:
        return self.location.read()

    def relisted(self) -> Self:
        """A copy that sees the files as they are now."""
        fresh = copy.copy(self)
        fresh.__dict__ = {
            k: v for k, v in vars(self).items() if not isinstance(getattr(type(self), k, None), cached_property)
        }
        return fresh

    def gone(self, names: Collection[str]) -> list[str]:
        """Those of the units, none of them listed now, that no longer exist."""
        return self.location.gone(names)

    def presume(self, items: Sequence[tuple[Unit, str | None]], request: Request) -> dict[int, Survey]:
        """Surveys from the listing alone, by position, for units that are better checked as they are read."""
        return {}

    def survey(
        self, items: Sequence[tuple[Unit, str | None]], request: Request, mapper: Mapper, hasty: bool = False
    ) -> list[Survey]:
        """Of each unit, given its earlier version. A `hasty` one may leave counts and checks to the pass."""
        presumed = self.presume(items, request) if hasty else {}
        others = [item for i, item in enumerate(items) if i not in presumed]
        surveyed = iter(mapper(partial(_survey, request), others, self.location.store.remote))
        return [presumed[i] if i in presumed else next(surveyed) for i in range(len(items))]

    def partitions(self, request: Request, mapper: Mapper) -> list[Partition]:
        surveys = self.survey([(unit, None) for unit in self.units(request)], request, mapper)
        return [part for survey in surveys for part in survey.parts]

    def spec(self) -> dict[str, Any]:
        """What a model remembers in order to find this source again. It holds no credentials."""
        return {"format": self.format, "paths": self.location.urls, "options": self.options}

    def root_names(self) -> list[str]:
        """The folders that were searched, spelled as the names of units are."""
        return [self.location.canonical(root) for root in self.listing.roots]

    def canonical_spec(self) -> dict[str, Any]:
        """The same for every spelling of the paths."""
        return self.spec() | {"paths": sorted(set(map(self.location.canonical, self.location.paths)))}

    def __str__(self) -> str:
        return str(self.location)

    def __repr__(self) -> str:
        return f"<{self.format} source {self}>"
