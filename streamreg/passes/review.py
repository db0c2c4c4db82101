"""Comparing stored sources with a ledger: what is new, what has changed, and what is gone."""

import posixpath
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from streamreg.batch import Request
from streamreg.engine.scan import map_items, require_reach
from streamreg.errors import DataError, some
from streamreg.sources.base import Mapper, Partition
from streamreg.sources.hive import folder_values
from streamreg.sources.stored import StoredSource, Survey, Unit
from streamreg.store.ledger import Entry, Ledger, Spec, merged_specs


class Found(NamedTuple):
    entry: Entry
    parts: list[Partition]


@dataclass
class Review:
    """Each unit of the sources that has rows, by how it stands to the ledger."""

    same: Ledger = field(default_factory=dict)  # with their stamps brought up to date
    new: dict[str, Found] = field(default_factory=dict)
    changed: dict[str, Found] = field(default_factory=dict)


def review(
    ledger: Mapping[str, Entry],
    sources: Sequence[StoredSource],
    request: Request,
    update: int = 0,
    reread: Collection[str] | None = None,
    mapper: Mapper = map_items,
    hasty: bool = False,
) -> Review:
    """Survey the units that are not just as the ledger has them.

    Given `reread`, only those units are looked at, and they count as changed.
    """
    result = Review()
    for source in sources:
        suspects = []
        for unit in source.units(request, ledger):
            name = unit.name
            entry = ledger.get(name)
            if reread is None and entry and entry.stamp == unit.stamp:
                result.same[name] = entry._replace(deleted=False) if entry.deleted else entry
            elif reread is None or name in reread:
                suspects.append((unit, entry.version if entry else None))
        if suspects:
            require_reach(source)
        surveys = source.survey(suspects, request, mapper, hasty)
        for (unit, _), survey in zip(suspects, surveys, strict=True):
            if survey is not None:
                _file(result, unit, survey, ledger.get(unit.name), update, reread is None)
    for name in result.same.keys() & result.changed.keys():  # as counted, by one of several sources
        del result.changed[name]
    return result


def _file(result: Review, unit: Unit, survey: Survey, earlier: Entry | None, update: int, trust: bool) -> None:
    if not survey.parts and (earlier is None or survey.same):
        return
    entry = Entry(unit.stamp, survey.version, survey.selection, earlier.update if earlier else update)
    if trust and earlier and survey.same and survey.selection == earlier.selection:
        result.same[unit.name] = entry
        return
    found = result.changed if earlier else result.new
    if unit.name in found and found[unit.name].entry.selection != entry.selection:
        raise DataError(f"the model's sources filter {unit.name} in two ways. Pass one source to refresh().")
    found[unit.name] = Found(entry, survey.parts)


def additions_only(
    ledger: Mapping[str, Entry],
    result: Review,
    sources: Sequence[StoredSource],
    known: Sequence[Spec],
    keep_deleted: bool,
) -> Ledger:
    """The ledger's entries as they now stand, provided that adding the new units counts no row twice."""
    if result.changed:
        refiltered = all(found.entry.version == ledger[name].version for name, found in result.changed.items())
        what = "was counted under another filter" if refiltered else "changed after it was counted"
        raise DataError(
            f"{some(result.changed, 5)} {what}, so adding it would count rows twice. "
            "Call refresh() to make the model follow the data as it is now."
        )
    entries = {**ledger, **result.same}
    unlisted = [name for name, entry in ledger.items() if name not in result.same and not entry.deleted]
    if not unlisted or not (result.new or keep_deleted):
        return entries
    arrivals = {found.entry.version for found in result.new.values()}
    moved = {name for name in unlisted if ledger[name].version in arrivals}
    specs = merged_specs(source.spec() for source in sources)
    # Where all the model's sources were listed, a file that they lack is gone even if it lives on, as behind a link.
    everything = merged_specs([*specs, *known]) == specs
    # Rows can also have been compacted from any of the model's sources into another of them.
    familiar = merged_specs([*known, *specs]) == merged_specs(known)
    roots = [""] if everything or familiar else [f"{root}/" for source in sources for root in source.root_names()]
    all_suspect = keep_deleted or _copied(unlisted, ledger, result.new)
    near = unlisted if all_suspect else [*moved, *_beside(unlisted, result.new, roots)]
    gone = sorted(set(near) if everything else {name for source in sources for name in source.gone(near)})
    if blocking := [name for name in gone if name in moved or not keep_deleted]:
        raise DataError(
            f"{some(blocking, 5)} was counted and is gone, while {some(result.new, 5)} appeared. If the rows were "
            "compacted or moved, adding would count them twice: call refresh(), with the new path if there is one. "
            "If old files were deleted and their rows should stay in the model, pass keep_deleted=True."
        )
    return entries | {name: ledger[name]._replace(deleted=True) for name in gone}


def _copied(names: Sequence[str], ledger: Mapping[str, Entry], new: Mapping[str, Found]) -> bool:
    """Whether each of the files has a new one of its name, size and partition, as after a move between disks."""

    def outline(name: str, entry: Entry) -> tuple[object, ...]:
        folder, _, base = name.rpartition("/")
        return base, entry.version.partition("-")[0], *folder_values(folder).items()  # a version starts with the size

    outlines = {outline(name, found.entry) for name, found in new.items()}
    return all(outline(name, ledger[name]) in outlines for name in names)


def _beside(names: Sequence[str], new: Collection[str], searched: Sequence[str]) -> list[str]:
    """Those of the names whose rows could now be in a new file: in the same tree, and not another partition."""
    folders = {posixpath.dirname(name) for name in new}
    roots = (*searched, *(f"{folder}/" for folder in folders))

    def may_share_rows(folder: str) -> bool:
        keys = folder_values(folder)
        return any(all(keys.get(key, text) == text for key, text in folder_values(other).items()) for other in folders)

    near = {f for f in set(map(posixpath.dirname, names)) if f"{f}/".startswith(roots) and may_share_rows(f)}
    return [name for name in names if posixpath.dirname(name) in near]


def confirm_unchanged(read: Mapping[str, Entry], sources: Sequence[StoredSource], request: Request) -> None:
    """After a pass: refuse its result if something that it read was changed or removed meanwhile."""
    if changed := changed_since(read, sources, request):
        raise DataError(
            f"{some(changed, 5)} changed during the pass. Nothing was counted: try again when its writer is done."
        )


def changed_since(read: Mapping[str, Entry], sources: Sequence[StoredSource], request: Request) -> list[str]:
    """Those of the units that are gone, or no longer hold what they did."""
    if not read:
        return []
    suspects = dict(read)
    for source in sources:
        now = source.relisted()
        units = [unit for unit in now.units(request, read) if unit.name in suspects]
        differing = [(unit, read[unit.name].version) for unit in units if unit.stamp != read[unit.name].stamp]
        failed = {
            unit.name
            for (unit, _), s in zip(differing, now.survey(differing, request, map_items), strict=True)
            if not s.same
        }
        for unit in units:
            if unit.name not in failed:
                del suspects[unit.name]
    return list(suspects)
