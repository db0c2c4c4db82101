"""The record of what a model has counted."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple, TypeAlias

from streamreg.filesystem import protocol_of


class Entry(NamedTuple):
    """One file, or one range of rows of a zarr store, as it was when counted."""

    stamp: str  # what the listing showed
    version: str  # its content
    selection: str  # the filter that chose among its rows; empty for all
    update: int  # the update that brought it
    deleted: bool = False  # it is gone, and the user chose to keep its rows


Ledger: TypeAlias = dict[str, Entry]
Spec: TypeAlias = dict[str, Any]  # how to find a stored source again


def ledger_state(ledger: Mapping[str, Entry]) -> dict[str, Any]:
    return {
        "name": list(ledger),
        **{name: [e[i] for e in ledger.values()] for i, name in enumerate(Entry._fields)},
    }


def ledger_from_state(state: dict[str, Any]) -> Ledger:
    entries = zip(*(state[name] for name in Entry._fields), strict=True)
    return dict(zip(state["name"], map(Entry._make, entries), strict=True))


def in_both(first: Ledger, second: Ledger) -> list[str]:
    """The files and zarr stores that both have counted. A store is always counted from its first row."""
    a, b = ({name.partition("/#rows=")[0] for name in ledger} for ledger in (first, second))
    return sorted(a & b)


def merged_specs(specs: Iterable[Spec]) -> tuple[Spec, ...]:
    """Sources that differ only in their paths, on one file system, become one."""
    merged: dict[str, Spec] = {}
    for spec in specs:
        key = repr((spec["format"], protocol_of(spec["paths"][0]), sorted(spec["options"].items())))
        earlier = merged[key]["paths"] if key in merged else []
        merged[key] = {**spec, "paths": list(dict.fromkeys([*earlier, *spec["paths"]]))}
    return tuple(merged.values())


class Credentials(dict[str, dict[str, Any]]):
    """Storage options by protocol. They stay in this process: printing or pickling shows none."""

    def __repr__(self) -> str:
        return "<Credentials>"

    def __reduce__(self) -> tuple[Any, ...]:
        return Credentials, ()

    def __deepcopy__(self, memo: Any) -> "Credentials":
        return Credentials(self)

    def including(self, url: str, options: dict[str, Any] | None) -> "Credentials":
        return Credentials({**self, protocol_of(url): options} if options else self)

    def for_url(self, url: str) -> dict[str, Any] | None:
        return self.get(protocol_of(url))
