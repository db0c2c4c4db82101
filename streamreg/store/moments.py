"""`Moments`: the sums of some data, and the ledger of where they came from."""

import operator
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from streamreg.design.design import Design
from streamreg.errors import DataError, some
from streamreg.filesystem import Path
from streamreg.moments.sums import Sums, add_pairwise
from streamreg.store.ledger import Credentials, Ledger, Spec, in_both, ledger_from_state, ledger_state, merged_specs
from streamreg.store.modelfile import Revisions, write_model

Tally: TypeAlias = tuple[Sums, ...]  # one for each fold of a cross-validation, or just one

MOST_SEGMENTS = 64


def segments_allowed(tally_bytes: int, data_bytes: int) -> int:
    """More segments make a refresh cheaper, but the model must stay small beside its data."""
    budget = min(128 << 20, max(24 << 20, data_bytes // 1000))
    return max(1, min(MOST_SEGMENTS, budget // tally_bytes))


class Segment(NamedTuple):
    """Files that are summed together, and so are re-read together. Rows from arrays have no entries."""

    entries: Ledger
    tally: Tally

    @property
    def rows(self) -> int:
        return sum(sums.rows for sums in self.tally)

    def joined(self, other: "Segment") -> "Segment":
        return Segment(self.entries | other.entries, add_pairwise(self.tally, other.tally))


@dataclass(frozen=True, eq=False, repr=False)
class Moments:
    """The sums XᵀX and Xᵀy of some rows, from `sr.accumulate`. They add with `+`, and estimators fit them."""

    design: Design
    segments: tuple[Segment, ...] = ()
    sources: tuple[Spec, ...] = ()
    updates: int = 0
    credentials: Credentials = field(default_factory=Credentials)
    revisions: Revisions = field(default_factory=dict)

    @cached_property
    def tally(self) -> Tally:
        """The sums of each fold. Under forgetting, they share one present."""
        tally = reduce(add_pairwise, (segment.tally for segment in self.segments))
        present = max((sums.present for sums in tally if sums.present is not None), default=None)
        return tuple(sums.as_of(present) for sums in tally)

    @cached_property
    def sums(self) -> Sums:
        return reduce(operator.add, self.tally)

    @cached_property
    def ledger(self) -> Ledger:
        return {name: entry for segment in self.segments for name, entry in segment.entries.items()}

    @property
    def n_samples(self) -> int:
        return sum(segment.rows for segment in self.segments)

    @property
    def n_dropped(self) -> int:
        return sum(sums.dropped for segment in self.segments for sums in segment.tally)

    def __repr__(self) -> str:
        terms = some(":".join(term) for term in self.design.terms)
        return f"<Moments of {self.n_samples:,} rows: {some(self.design.target_labels())} on {terms}>"

    def with_segments(self, segments: Iterable[Segment], **changes: Any) -> "Moments":
        """These segments in place of its own, merged down to a bounded number."""
        segments = list(segments)
        loose, stored = [s for s in segments if not s.entries], [s for s in segments if s.entries]
        if len(stored) > 1:
            size = sum(sums.nbytes for s in stored for sums in s.tally) // len(stored)
            allowed = segments_allowed(size, 8 * self.design.width * sum(s.rows for s in stored))
            while len(stored) > allowed:
                rows = np.array([segment.rows for segment in stored])
                i = int(np.argmin(rows[:-1] + rows[1:]))
                stored[i : i + 2] = [stored[i].joined(stored[i + 1])]
        merged = [reduce(Segment.joined, loose)] if loose else []
        return replace(self, segments=(*merged, *stored), **changes)

    def as_first_fit(self) -> "Moments":
        """What a fit that starts now can reuse: no rows from memory, and none dated by a later update."""
        dated = self.design.ages_by_update
        reusable = (s for s in self.segments if s.entries and not (dated and any(e.update for e in s.entries.values())))
        return replace(self, segments=tuple(reusable), updates=0)

    def __add__(self, other: "Moments") -> "Moments":
        if not isinstance(other, Moments):
            return NotImplemented
        if shared := in_both(self.ledger, other.ledger):
            raise DataError(f"both sums have counted {some(shared, 3)}: adding them would count rows twice.")
        if other.ledger and other.design.weight != self.design.weight:
            raise DataError(
                f"one of the sums has the weights {self.design.weight!r} and the other {other.design.weight!r}, so "
                "their files could not be read again alike. Accumulate both with the same sample_weight."
            )
        dropping = other.design.missing == "drop" != self.design.missing
        return self.with_segments(
            [*self.segments, *other.segments_in(self.design)],
            design=replace(self.design, missing="drop") if dropping else self.design,
            sources=merged_specs([*self.sources, *other.sources]),
            updates=max(self.updates, other.updates),
            credentials=Credentials(other.credentials | self.credentials),
            revisions=other.revisions | self.revisions,
        )

    def __radd__(self, other: int) -> "Moments":
        return self if other == 0 else NotImplemented  # for sum()

    def segments_in(self, design: Design) -> Sequence[Segment]:
        """Its segments with their columns in the order of another design, which must have the same ones."""
        mine, theirs = self.design.column_keys(), design.column_keys()

        def described(design: Design, keys: list[Any]) -> set[Any]:
            groups = {(group.factors, frozenset(keys[i] for i in group.multipliers)) for group in design.groups}
            return {*keys, *groups, ("forgetting", design.forgetting), ("folds", design.folds)}

        if described(self.design, mine) != described(design, theirs):
            a, b = (f"{some(d.target_labels())} on {some(':'.join(t) for t in d.terms)}" for d in (design, self.design))
            raise DataError(
                f"sums of {a} cannot be added to sums of {b}. Accumulate both with the same target, features, "
                "half-life and folds."
            )
        ours, others = ({v.name: v for v in (*d.variables.values(), *d.targets)} for d in (self.design, design))
        for name in ours.keys() & others.keys():
            if not ours[name].means_the_same(others[name]):
                raise DataError(
                    f"the term {name} was scaled to different data in the two sums. Use partial_fit to add rows."
                )
        if mine == theirs:
            return self.segments
        place = {key: i for i, key in enumerate(mine)}
        order = np.array([place[key] for key in theirs])
        return [Segment(s.entries, tuple(sums.reordered(order) for sums in s.tally)) for s in self.segments]

    def save(self, path: Path, storage_options: dict[str, Any] | None = None) -> None:
        """Write the sums to a local path or an object store, atomically. `sr.load` reads them back."""
        write_model(path, {"class": "Moments", "moments": self.state()}, self.revisions, storage_options)

    def state(self) -> dict[str, Any]:
        segments = [{"entries": ledger_state(s.entries), "sums": [x.state() for x in s.tally]} for s in self.segments]
        return {
            "design": self.design.state(),
            "segments": segments,
            "sources": self.sources,
            "updates": self.updates,
        }

    @classmethod
    def from_state(cls, state: dict[str, Any], credentials: Credentials) -> "Moments":
        segments = (
            Segment(ledger_from_state(s["entries"]), tuple(map(Sums.from_state, s["sums"]))) for s in state["segments"]
        )
        return cls(
            Design.from_state(state["design"]),
            tuple(segments),
            tuple(state["sources"]),
            state["updates"],
            credentials,
        )
