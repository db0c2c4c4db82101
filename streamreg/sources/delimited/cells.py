"""What the text of a column means. Whatever could mean two things is refused."""

import re
import unicodedata
import warnings
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.tseries.api import guess_datetime_format

from streamreg.batch import Kind

NO_NUMBER = ["", "NA", "N/A", "n/a", "#N/A", "NULL", "null", "None", "NaN", "nan", "NaT", "\\N"]

_SPACES = "' ’\u00a0\u202f"


def _number(mark: str, groups: str) -> str:
    whole = rf"(\d+|[1-9]\d{{0,2}}([{groups}]\d\d\d)+)" if groups else r"\d+"
    return rf"[-+−]?(({whole}([{mark}]\d*)?|[{mark}]\d+)([eE][-+]?\d+)?|(?i:inf|infinity))"


_NUMBERS = {".": _number(".", f",{_SPACES}"), ",": _number(",", f".{_SPACES}")}
_DECORATED = rf"[-+−(]?[$€£¥]? ?({_NUMBERS['.']}|{_NUMBERS[',']})[ \x{{a0}}]?[%$€£)-]?"
_CODE = r"0\d+|\d{19,}"  # leading zeros, or more digits than a number holds
_ISO_TIME = r"\d{4}-\d\d-\d\d([ T]\d\d:\d\d.*)?"
_DATE = (
    r"(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/. ]+(\d\d?|\pL{3,9})[-/. ]+(\d\d){1,2}|\pL{3,9} \d\d?, \d{4})([ T,].*\d:\d.*)?"
)


class CellError(ValueError):
    def __init__(self, cells: pa.Array, wrong: pa.Array, problem: str) -> None:
        self.row = pc.index(wrong, True).as_py()
        super().__init__(f"{cells[self.row].as_py()!r}, which {problem}")


class Style(NamedTuple):
    """How a column is written, as far as the first rows tell."""

    kind: Kind
    mark: str | None = None  # the decimal mark, if it is known
    plain: bool = False  # fractions with no grouping of thousands, which DuckDB converts itself
    date_formats: tuple[str, ...] = ()  # those that fit; none for ISO 8601
    declared: bool = False


def _matches(cells: pa.Array, pattern: str) -> pa.Array:
    return pc.match_substring_regex(cells, f"^(?:{pattern})$")


def _share(cells: pa.Array, pattern: str) -> float:
    return float(pc.mean(_matches(cells, pattern)).as_py() or 0)


def cleaned(cells: pa.Array, nulls: Sequence[str]) -> pa.Array:
    return _without(pc.utf8_trim_whitespace(cells), nulls)


def _without(cells: pa.Array, nulls: Sequence[str]) -> pa.Array:
    missing = pc.is_in(cells, pa.array(nulls))
    return pc.if_else(missing, None, cells) if missing.true_count else cells


def decimal_mark(cells: pa.Array) -> str | None:
    """The mark that some values need and none contradicts: 1,5 and 1.234,5 tell, while 1,234 does not."""
    point, comma = (_matches(cells, _NUMBERS[mark]) for mark in ".,")
    needs_point, needs_comma = (pc.any(pc.and_not(a, b)).as_py() for a, b in ((point, comma), (comma, point)))
    return None if bool(needs_point) == bool(needs_comma) else "." if needs_point else ","


def style_of(cells: pa.Array, declared: Kind | None) -> Style:
    """`cells` are a column's first values that are not missing."""
    if declared in (None, "number") and _share(cells, _number(".", "")) == 1 and _share(cells, r"[-+]?\d+") < 1:
        return Style("number", decimal_mark(cells), plain=not declared, declared=bool(declared))
    kind = declared or _kind(cells)
    formats = _date_formats(cells) if kind == "time" and _share(cells, _ISO_TIME) <= 0.5 and len(cells) else ()
    mark = decimal_mark(cells) if kind == "number" else None
    plain = mark == "," and not declared and _share(cells, _number(",", "")) == 1
    return Style(kind, mark, plain, formats, bool(declared))


def _kind(cells: pa.Array) -> Kind:
    """A column that is mostly of one kind is of that kind, so that its odd values are errors."""
    if not len(cells):
        return "empty"
    if _share(cells, "(?i:true|false)") > 0.5:
        return "boolean"
    if _share(cells, _DECORATED) >= 0.5:
        return "text" if _share(cells, _CODE) else "number"
    return "time" if _share(cells, f"{_ISO_TIME}|{_DATE}") > 0.5 else "text"


def _date_formats(cells: pa.Array) -> tuple[str, ...]:
    first = cells[0].as_py()
    orders = (False,) if re.match(r"\d{4}", first) else (True,) if re.match(r"\d+\.", first) else (False, True)
    with warnings.catch_warnings(action="ignore"):
        guesses = {guess_datetime_format(first, dayfirst) for dayfirst in orders}
    fits = {form: _parsed(cells, form).null_count for form in guesses if form and "%Y" in form and "%d" in form}
    return tuple(sorted(form for form in fits if fits[form] == min(fits.values()))) or ("",)


def _parsed(cells: pa.Array, form: str) -> pa.Array:
    times = pd.to_datetime(cells.to_pandas(), format=form, errors="coerce", utc=True)
    return pa.array(times.dt.tz_localize(None)).cast(pa.timestamp("us"), safe=False)


def converted(cells: pa.Array, style: Style, options: dict[str, Any], point_is_usual: bool) -> pa.Array:
    """The values of a column's text. It raises CellError."""
    if style.kind == "text":
        return cleaned(cells, ["", *options["nulls"]])
    nulls = [*NO_NUMBER, *options["nulls"]]
    if style.kind == "number" and (style.mark == "." if style.plain else not _any_leading_zero(cells)):
        with suppress(pa.ArrowInvalid):  # the usual cases, at a fraction of the cost
            return _without(cells, nulls).cast(pa.float64() if style.plain else pa.int64())
    cells = cleaned(cells, nulls)
    if cells.null_count == len(cells):
        return pa.nulls(len(cells), pa.float64() if style.plain else pa.null())
    if style.kind == "boolean":
        _require(cells, _matches(cells, "(?i:true|false)"), "is neither true nor false. Correct it")
        return cells.cast(pa.bool_())
    if style.kind == "time":
        return _times(cells, (options["date_format"],) if options["date_format"] else style.date_formats)
    return _numbers(cells, style, point_is_usual)


def _any_leading_zero(cells: pa.Array) -> bool:
    return bool(pc.any(pc.and_(pc.starts_with(cells, "0"), pc.greater(pc.binary_length(cells), 1))).as_py())


def as_labels(text: pa.Array) -> pa.Array:
    """Labels that look the same are the same, whichever way an accent or a space was typed."""
    encoded = text.dictionary_encode()
    if pc.all(pc.string_is_ascii(encoded.dictionary)).as_py() is not False:
        return encoded
    labels = [unicodedata.normalize("NFC", label).replace("\u00a0", " ") for label in encoded.dictionary.to_pylist()]
    return pa.array(labels).take(encoded.indices)


def _require(cells: pa.Array, right: pa.Array, problem: str) -> None:
    if pc.all(right).as_py() is False:
        raise CellError(cells, pc.invert(right), problem)


def _numbers(cells: pa.Array, style: Style, point_is_usual: bool) -> pa.Array:
    if not style.declared and _any_leading_zero(cells):
        problem = 'has a leading zero, unlike the first rows. Say whether it is a "number" or "text" with types='
        _require(cells, pc.invert(_matches(cells, r"0\d+")), problem)
    if pc.all(pc.ascii_is_decimal(pc.ascii_ltrim(cells, "-"))).as_py():
        try:
            return cells.cast(pa.int64())
        except pa.ArrowInvalid:
            problem = 'has more digits than a number holds. Say whether it is a "number" or "text" with types='
            _require(cells, pc.or_(pc.invert(_matches(cells, r"-?\d{19,}")), style.declared), problem)
    mark = style.mark or decimal_mark(cells)
    if mark is None:
        unclear = _matches(cells, rf"[-+−]?[1-9]\d{{0,2}}[{',' if point_is_usual else ',.'}]\d\d\d")
        problem = 'has either a decimal mark or a separator of thousands. Pass decimal="." or decimal=","'
        _require(cells, pc.invert(unclear), problem)
        mark = "."
    _require(cells, _matches(cells, _NUMBERS[mark]), not_a_number(mark))
    digits = pc.replace_substring_regex(cells, f"[{',' if mark == '.' else '.'}{_SPACES}]", "")
    return pc.replace_substring(pc.replace_substring(digits, mark, "."), "−", "-").cast(pa.float64())


def not_a_number(mark: str) -> str:
    return (
        f"is not a number with the decimal mark {mark!r}. Remove units, notes and rows of totals, "
        "or say what is meant with decimal=, nulls= or types="
    )


def _times(cells: pa.Array, formats: tuple[str, ...]) -> pa.Array:
    if len(formats) > 1 or formats == ("",):
        unclear = "could have its day, month and year in more than one order"
        choices = " or ".join(f'"{form}"' for form in formats) if formats[0] else 'such as "%d/%m/%y"'
        raise CellError(cells, cells.is_valid(), f"{unclear}. Pass date_format={choices}")
    if not formats:
        for kind in (pa.timestamp("us"), pa.timestamp("us", "UTC")):
            try:
                return cells.cast(kind).cast(pa.timestamp("us"))
            except pa.ArrowInvalid:
                continue
    form = formats[0] if formats else "ISO8601"
    times = _parsed(cells, form)
    problem = f"is not a date of the form {form}. Correct it, or say what is meant with date_format=, nulls= or types="
    _require(cells, pc.equal(times.is_null(), cells.is_null()), problem)
    return times
