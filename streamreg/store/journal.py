"""What a fit of several passes has found so far, in a form that a checkpoint or a model file can hold."""

from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")

_RECORDS: dict[str, type] = {}


def _name(kind: type) -> str:
    return f"{kind.__module__.rpartition('.')[2]}.{kind.__name__}"


def allow_records(*kinds: type) -> None:
    """Let these dataclasses and named tuples be saved. Loading builds no other class."""
    _RECORDS.update({_name(kind): kind for kind in kinds})


def flattened(value: Any) -> Any:
    """Records as dictionaries of arrays and numbers."""
    if _name(type(value)) not in _RECORDS:
        return value
    fields = value._asdict() if hasattr(value, "_asdict") else vars(value)
    return {"record": _name(type(value)), "fields": {name: flattened(field) for name, field in fields.items()}}


def restored(value: Any) -> Any:
    if not (isinstance(value, dict) and value.keys() == {"record", "fields"}):
        return value
    return _RECORDS[value["record"]](**{name: restored(field) for name, field in value["fields"].items()})


def in_first_pass(saved: dict[str, Any]) -> bool:
    """Whether a saved journal holds nothing that depends on all the rows."""
    return all(name == "seed" or value == {} for name, value in saved["entries"].items())


class Journal:
    """The results of finished passes by name, and of the finished lanes of the one under way.

    At most one pass may lie between two entries, for the lanes belong to whichever comes next.
    """

    def __init__(
        self, saved: dict[str, Any] | None = None, offer: Callable[[Callable[[], Any]], None] | None = None
    ) -> None:
        saved = saved or {"entries": {}, "lanes": {}}
        self._entries = {name: restored(value) for name, value in saved["entries"].items()}
        self.lanes = {key: restored(value) for key, value in saved["lanes"].items()}
        self._offer = offer

    def once(self, name: str, compute: Callable[[], T]) -> T:
        """The entry of this name, computed unless an earlier run got that far."""
        value: T = self._entries[name] if name in self._entries else self.write(name, compute())
        return value

    def write(self, name: str, value: T) -> T:
        self._entries[name], self.lanes = value, {}
        self._changed()
        return value

    def lane_done(self, key: str, result: Any) -> None:
        self.lanes[key] = result
        self._changed()

    def _changed(self) -> None:
        if self._offer:
            entries, lanes = dict(self._entries), dict(self.lanes)
            self._offer(
                lambda: {
                    "entries": {name: flattened(value) for name, value in entries.items()},
                    "lanes": {key: flattened(value) for key, value in lanes.items()},
                }
            )
