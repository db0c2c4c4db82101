"""The rows that a fit by passes learns from, and the record of which files those were."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from streamreg.batch import Request
from streamreg.design.coding import Coding
from streamreg.design.design import Design
from streamreg.engine.scan import map_items, plan
from streamreg.passes.counting import credentials_with, remembered_sources
from streamreg.passes.lanes import Lanes
from streamreg.passes.levels import find_levels
from streamreg.passes.model_rows import RowReader
from streamreg.passes.review import additions_only, confirm_unchanged, review
from streamreg.sources.base import Mapper, Partition, Source
from streamreg.sources.memory import HeldRows
from streamreg.sources.stored import StoredSource
from streamreg.store.journal import Journal
from streamreg.store.ledger import Credentials, Ledger, Spec, ledger_from_state, ledger_state, merged_specs


@dataclass(frozen=True, repr=False)
class Provenance:
    """Where the rows of a model without sums came from."""

    ledger: Ledger = field(default_factory=dict)
    sources: tuple[Spec, ...] = ()
    credentials: Credentials = field(default_factory=Credentials)
    loose: bool = False  # some rows came from memory

    def remembered(self) -> list[StoredSource]:
        return remembered_sources(self.sources, self.credentials)

    def state(self) -> dict[str, Any]:
        return {"ledger": ledger_state(self.ledger), "sources": self.sources, "loose": self.loose}

    @classmethod
    def from_state(cls, state: dict[str, Any], credentials: Credentials) -> "Provenance":
        return cls(ledger_from_state(state["ledger"]), tuple(state["sources"]), credentials, state["loose"])


class Lot(NamedTuple):
    """Rows to learn from, and the provenance of the model once it has."""

    partitions: list[Partition]
    design: Design  # the model's, adapted to the source
    request: Request
    sources: Sequence[Source]
    provenance: Provenance
    read: Ledger
    marks: Sequence[str] = ()  # for each partition of a file, what tells its content from any other

    @classmethod
    def new_in(
        cls,
        sources: Sequence[Source],
        design: Design,
        request: Request,
        known: Provenance,
        keep_deleted: bool = False,
        mapper: Mapper = map_items,
    ) -> "Lot":
        """What the sources hold beyond the files that are `known`."""
        stored = [source for source in sources if isinstance(source, StoredSource)]
        if not stored:
            return cls(plan(sources[0], request), design, request, sources, replace(known, loose=True), {})
        found = review(known.ledger, stored, request, mapper=mapper)
        read = {name: new.entry for name, new in found.new.items()}
        provenance = Provenance(
            additions_only(known.ledger, found, stored, known.sources, keep_deleted) | read,
            merged_specs([*known.sources, *(source.spec() for source in stored)]),
            credentials_with(known.credentials, stored),
            known.loose,
        )
        partitions = [part for new in found.new.values() for part in new.parts]
        marks = [f"{name} {new.entry.version} {i}" for name, new in found.new.items() for i in range(len(new.parts))]
        return cls(partitions, design, request, sources, provenance, read, marks)

    @property
    def origin(self) -> Source:
        return self.sources[0]

    @property
    def read_once(self) -> bool:
        """Whether the rows come from an iterator, which is its own only partition."""
        return isinstance(self.origin, Partition)

    def pieces(self) -> Iterator["Lot"]:
        """The lot itself, unless it can be read only once and levels must be found first: then batch by batch."""
        if self.read_once and self.design.categories:
            for batch in self.partitions[0].batches(self.request):
                yield self._replace(
                    partitions=[HeldRows(dict(batch.columns), self.request.row_bytes, batch.origin, batch.start)]
                )
        elif self.partitions:
            yield self

    def lanes(self, coding: Coding, journal: Journal) -> Lanes:
        return Lanes(self.partitions, self.request, RowReader(self.design, coding), self.origin, journal, self.marks)

    def first_lanes(self, fit_intercept: bool, journal: Journal) -> Lanes:
        """The lanes of a fit from scratch. Finding the levels of categories takes a pass."""
        found = journal.once("levels", lambda: find_levels(self.partitions, self.request, self.design, self.origin))
        return self.lanes(Coding.of(self.design, found, fit_intercept), journal)

    def confirm(self) -> None:
        """Refuse the result if a file changed while it was being read."""
        stored = [source for source in self.sources if isinstance(source, StoredSource)]
        confirm_unchanged(self.read, stored, self.request)
