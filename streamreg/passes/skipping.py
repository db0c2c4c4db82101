"""`unreadable="skip"`: an update that leaves bad new files for later, and counts the rest."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar

from streamreg.engine.scan import map_items
from streamreg.errors import DataError, SkippedWarning, warn
from streamreg.sources.base import Mapper
from streamreg.sources.stored import Unit

R = TypeVar("R")
S = TypeVar("S")


def survey_and_read(survey: Callable[[Mapper], S], read: Callable[[S], R], skip_unreadable: bool) -> R:
    """What only reading shows, such as a NaN or a corrupt page, costs another try without that file."""
    if not skip_unreadable:
        return read(survey(map_items))
    skipping = _Skipping()
    while True:
        surveyed = survey(skipping)
        try:
            return read(surveyed)
        except DataError as error:
            if not skipping.blames_a_file(error):
                raise


class _Skipping:
    """A mapper for surveys. It answers None for a new unit that is left out."""

    def __init__(self) -> None:
        self._offered: set[str] = set()  # the new units of the last try, as messages name them
        self._left_out: set[str] = set()

    def __call__(self, function: Callable[[Any], Any], items: Sequence[Any], remote: bool) -> list[Any]:
        results = map_items(partial(_attempt, function), items, remote)
        for index, (unit, earlier) in enumerate(items):
            if _shown(unit) in self._left_out:
                results[index] = None
            elif isinstance(results[index], DataError):
                self._leave_out(_shown(unit), results[index])
                results[index] = None
            elif earlier is None:
                self._offered.add(_shown(unit))
        return results

    def blames_a_file(self, error: DataError) -> bool:
        """Whether the error names a new file, which the next survey then leaves out."""
        named = [name for name in self._offered if name in str(error)]
        if named:
            self._leave_out(max(named, key=len), error)  # one name can be the start of another
        self._offered.clear()
        return bool(named)

    def _leave_out(self, name: str, error: DataError) -> None:
        self._left_out.add(name)
        warn(f"Left for a later update: {error}", SkippedWarning)


def _shown(unit: Unit) -> str:
    return getattr(unit, "url", unit.name)


def _attempt(function: Callable[[Any], Any], item: tuple[Unit, str | None]) -> Any:
    try:
        return function(item)
    except DataError as error:
        if item[1] is not None:
            raise
        return error
