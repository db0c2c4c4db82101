"""Bringing `Moments` up to date with their sources. Nothing is changed in place."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial, reduce
from itertools import groupby
from typing import NamedTuple

from streamreg.batch import Batch, Request
from streamreg.design.design import Design
from streamreg.engine.scan import plan, scan, scan_groups
from streamreg.engine.tasks import cost
from streamreg.errors import DataError
from streamreg.moments.sums import add_pairwise
from streamreg.passes.kernel_choice import choose_kernel
from streamreg.passes.review import Found, additions_only, confirm_unchanged, review
from streamreg.passes.skipping import survey_and_read
from streamreg.passes.summing import Summing
from streamreg.sources.base import Mapper, Source
from streamreg.sources.resolve import from_spec
from streamreg.sources.stored import StoredSource
from streamreg.store.ledger import Credentials, Spec, merged_specs
from streamreg.store.moments import Moments, Segment, Tally, segments_allowed

Counted = tuple[Moments, Tally | None]  # the result, and the sums of the rows that were new to it

_WIDE = 128  # columns


def remembered_sources(specs: Sequence[Spec], credentials: Credentials) -> list[StoredSource]:
    if not specs:
        raise DataError("the model was fitted on data in memory, so it has no files to look at. Pass the data.")
    return [from_spec(spec, credentials.for_url(spec["paths"][0])) for spec in specs]


def credentials_with(credentials: Credentials, sources: Sequence[StoredSource]) -> Credentials:
    for source in sources:
        credentials = credentials.including(source.location.urls[0], source.location.store.options)
    return credentials


def add_rows(moments: Moments, source: Source, design: Design, request: Request) -> Counted:
    """Add rows that have no identity, such as arrays. `design` is the model's, adapted to the source."""
    earlier = sum(sums.rows + sums.dropped for s in moments.segments if not s.entries for sums in s.tally)
    partitions = plan(source, request)
    summing = Summing(design, earlier, choose_kernel(design, partitions))
    tally = scan(partitions, request, summing, summing.merge, summing.least_bytes)
    if moments.segments and not any(sums.rows or sums.dropped for sums in tally):
        return moments, None
    tally = _dated(tally, design, moments.updates)
    return moments.with_segments([*moments.segments, Segment({}, tally)], updates=moments.updates + 1), tally


def add_new_files(
    moments: Moments, sources: Sequence[StoredSource], keep_deleted: bool, skip_unreadable: bool
) -> Counted:
    request = moments.design.request()
    specs = merged_specs([*moments.sources, *(source.spec() for source in sources)])

    def survey(mapper: Mapper) -> tuple[list[Segment], dict[str, Found]]:
        found = review(moments.ledger, sources, request, moments.updates, mapper=mapper, hasty=not skip_unreadable)
        entries = additions_only(moments.ledger, found, sources, moments.sources, keep_deleted)
        return [Segment({name: entries[name] for name in s.entries}, s.tally) for s in moments.segments], found.new

    return survey_and_read(
        survey, lambda found: _count(replace(moments, sources=specs), *found, {}, sources, request), skip_unreadable
    )


def follow(
    moments: Moments,
    sources: Sequence[StoredSource],
    request: Request,
    on_progress: Callable[[Callable[[], Moments]], None] | None = None,
) -> Counted:
    """Make the sums those of the sources as they are now, re-reading only segments that went stale."""
    found = review(moments.ledger, sources, request, moments.updates, hasty=True)
    kept, again = [], set()
    for segment in moments.segments:
        if segment.entries.keys() <= found.same.keys():
            kept.append(Segment({name: found.same[name] for name in segment.entries}, segment.tally))
        else:
            again |= segment.entries.keys() & found.same.keys()
    stale = found.changed | (review(moments.ledger, sources, request, reread=again).changed if again else {})
    stale = {name: stale[name] for name in sorted(stale) if stale[name].parts}
    specs = merged_specs(source.spec() for source in sources)
    return _count(replace(moments, sources=specs), kept, found.new, stale, sources, request, on_progress)


def _count(
    moments: Moments,
    kept: list[Segment],
    new: dict[str, Found],
    stale: dict[str, Found],
    sources: Sequence[StoredSource],
    request: Request,
    on_progress: Callable[[Callable[[], Moments]], None] | None = None,
) -> Counted:
    parts = (part for found in (stale | new).values() for part in found.parts)
    summing = Summing(moments.design, in_place_bytes=choose_kernel(moments.design, parts))
    groups = _segments(stale, summing)
    first_new = len(groups)
    groups += _segments(new, summing)
    done: dict[int, Segment] = {}

    def so_far(updates: int = moments.updates) -> Moments:
        segments = [*kept, *(done[index] for index in sorted(done))]
        return moments.with_segments(
            segments, updates=updates, credentials=credentials_with(moments.credentials, sources)
        )

    def finished(index: int, read: _Read) -> None:
        if entries := {name: found.entry for name, found in groups[index].items() if name not in read.empty}:
            done[index] = Segment(entries, _dated(read.tally, moments.design, next(iter(entries.values())).update))
        if on_progress:
            on_progress(so_far)

    partitions = [[part for found in group.values() for part in found.parts] for group in groups]
    scan_groups(partitions, request, partial(_read, summing), finished, partial(_merged, summing), summing.least_bytes)
    confirm_unchanged({name: found.entry for name, found in (stale | new).items()}, sources, request)
    added = [done[index].tally for index in sorted(done) if index >= first_new]
    return so_far(moments.updates + bool(added)), reduce(add_pairwise, added) if added and moments.segments else None


class _Read(NamedTuple):
    tally: Tally
    empty: frozenset[str]  # units that only the pass showed to have no rows, which the ledger must not hold


def _read(summing: Summing, batches: Iterator[Batch]) -> _Read:
    empty = set()

    def with_rows() -> Iterator[Batch]:
        for batch in batches:
            if batch.rows or batch.columns:
                yield batch
            else:
                empty.add(batch.origin)

    return _Read(summing(with_rows()), frozenset(empty))


def _merged(summing: Summing, a: _Read, b: _Read) -> _Read:
    return _Read(summing.merge(a.tally, b.tally), a.empty | b.empty)


def segment_count(summing: Summing, nbytes: int) -> int:
    allowed = segments_allowed(summing.tally_bytes, nbytes)
    if summing.design.width < _WIDE:
        return max(1, min(allowed, nbytes // summing.least_bytes))
    # Each costs a factorisation and several passes over its sums, and so few must divide evenly among the threads.
    count = max(1, min(allowed, nbytes // (8 * summing.least_bytes)))
    return 1 << count.bit_length() - 1


def _segments(units: dict[str, Found], summing: Summing) -> list[dict[str, Found]]:
    """Neighbouring units in groups of about equal size."""
    sizes = {name: sum(map(cost, found.parts)) for name, found in units.items()}
    total, nbytes = sum(sizes.values()), sum(part.nbytes for found in units.values() for part in found.parts)
    count = segment_count(summing, nbytes)
    by_update = summing.design.ages_by_update
    keys, before = {}, 0
    for name, found in units.items():
        keys[name] = (2 * before + sizes[name]) * count // (2 * total), found.entry.update if by_update else 0
        before += sizes[name]
    return [
        {name: units[name] for name in names} for _, names in groupby(sorted(units, key=keys.__getitem__), keys.get)
    ]


def _dated(tally: Tally, design: Design, update: int) -> Tally:
    """Where time is counted in updates, all rows of one update are equally old."""
    if design.forgetting is None or design.forgetting.column:
        return tally
    return tuple(replace(sums, present=update, half_life=design.forgetting.half_life) for sums in tally)
