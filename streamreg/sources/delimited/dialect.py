"""What a file's first lines say: its delimiter, where its header is, and how each column is written."""

import csv
import io
import re
from collections import Counter
from statistics import median_high
from typing import Any, NamedTuple

import pyarrow as pa

from streamreg.batch import Field, Schema
from streamreg.errors import DataError, some
from streamreg.sources.delimited.cells import NO_NUMBER, Style, style_of
from streamreg.sources.delimited.duck import sniff_delimiter
from streamreg.sources.delimited.text import FirstLines

_ROWS_FOR_DIALECT = 100


class Dialect(NamedTuple):
    delimiter: str
    skip: int  # the lines before the first row
    styles: dict[str, Style]  # of every column, in order
    unnamed: frozenset[str]
    has_rows: bool
    mixed_breaks: bool

    def schema(self) -> Schema:
        """A column with no name, such as an index that pandas or R wrote, is no feature by default."""
        return {name: Field(style.kind, auxiliary=name in self.unnamed) for name, style in self.styles.items()}


def dialect_of(sample: FirstLines, options: dict[str, Any], url: str) -> Dialect:
    lines, whole, mixed_breaks = sample
    if "\0" in lines:
        raise DataError(f"{url} is not {options['encoding']} text: it has NUL bytes. Save it as CSV in UTF-8.")
    try:
        delimiter = options["delimiter"] or _delimiter(lines)
        rows = _rows(lines, delimiter)
    except (ValueError, csv.Error) as error:
        raise DataError(f"cannot read {url} as CSV: {error}. Look for an unclosed quote, or pass delimiter=.") from None
    rows = rows if whole else rows[:-1]  # it may have been cut inside quotes
    if not any(map(any, rows)):
        return Dialect(delimiter, 0, {}, frozenset(), False, mixed_breaks)
    skip = 0 if options["names"] else _header_row(rows) + 1
    header, body = options["names"] or rows[skip - 1], [row for row in rows[skip:] if any(row)]
    names = _names(header, url, bool(options["names"]))
    if absent := options["types"].keys() - names:
        raise DataError(f"types names column {some(absent)}, and {url} has {some(names, 20)}.")
    nulls = {*NO_NUMBER, *options["nulls"]}
    styles = {}
    for place, name in enumerate(names):
        cells = [row[place] for row in body if place < len(row) and row[place] not in nulls]
        styles[name] = style_of(pa.array(cells, pa.string()), options["types"].get(name))
    unnamed = frozenset(name for name, cell in zip(names, header, strict=True) if not cell)
    styles = _with_marks(styles, options["decimal"], delimiter)
    return Dialect(delimiter, skip, styles, unnamed, bool(body) or not whole, mixed_breaks)


def _rows(lines: str, delimiter: str) -> list[list[str]]:
    reader = csv.reader(io.StringIO(lines), delimiter=delimiter, skipinitialspace=True)
    return [[cell.strip() for cell in row] for row in reader]


def _delimiter(lines: str) -> str:
    """The first line usually settles it, and is the same in all of a table's files."""
    head = lines.split("\n", _ROWS_FOR_DIALECT)[:_ROWS_FOR_DIALECT]
    delimiter = sniff_delimiter(f"{head[0]}\n")
    widths = [len(row) for row in _rows("\n".join(head), delimiter) if row]
    if widths and 1 < widths[0] == median_high(widths):
        return delimiter
    # DuckDB goes by the first line that it sees, so it is shown no title.
    filled = [line for line in head if line.strip()]
    return sniff_delimiter("\n".join(filled[(len(filled) - 1) // 2 :]) + "\n")


def _header_row(rows: list[list[str]]) -> int:
    """The first row that is as full as the data. Those above it are titles and notes."""
    filled = [sum(map(bool, row)) for row in rows]
    usual = median_high(count for count in filled if count)
    for index, row in enumerate(rows):
        looks_like_data = any(map(_is_number, row)) and len(row) > 1
        unnamed_index = row[:1] == [""]
        if filled[index] and filled[index] + unnamed_index >= max(usual, min(2, max(filled))):
            # Rows of data are never skipped: below a header that is too short, they are errors.
            above = [i for i in range(index) if filled[i] > 1 and not any(map(_is_number, rows[i]))]
            return above[-1] if looks_like_data and above else index
    return filled.index(max(filled))


def _is_number(cell: str) -> bool:
    return bool(re.fullmatch(r"[-+]?[.,]?\d[\d.,]*([eE][-+]?\d+)?", cell))


def _names(header: list[str], url: str, given: bool) -> list[str]:
    if not given and all(map(_is_number, filter(None, header))):
        raise DataError(f"{url} has no header: it starts with {some(header, 4)}. Pass sr.read_csv(path, names=[...]).")
    names = [cell or f"column{place}" for place, cell in enumerate(header)]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise DataError(f"{url} has several columns called {some(repeated)}. Rename them.")
    return names


def _with_marks(styles: dict[str, Style], decimal: str | None, delimiter: str) -> dict[str, Style]:
    """A column that does not show its decimal mark has that of the others."""
    shown = {style.mark for style in styles.values() if style.mark}
    if not shown and delimiter != ";" and any(style.plain for style in styles.values()):
        shown = {"."}  # 1.234 is a fraction, except between the semicolons of countries with a decimal comma
    common = decimal or (next(iter(shown)) if len(shown) == 1 else None)
    result = {}
    for name, style in styles.items():
        mark = decimal or style.mark or common
        # DuckDB takes one mark for the file, which is not the delimiter.
        plain = style.plain and mark == common == (style.mark or ".") and mark != delimiter
        result[name] = style._replace(mark=mark, plain=plain)
    return result
