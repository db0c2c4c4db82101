"""CSV and TSV files, compressed or not."""

import codecs
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import chain, pairwise
from typing import Any, Literal

import pyarrow as pa

from streamreg.batch import Batch, Field, Request, Schema
from streamreg.errors import DataError, require_choice, some
from streamreg.sources.base import BATCH_BYTES
from streamreg.sources.delimited import text
from streamreg.sources.delimited.cells import NO_NUMBER, CellError, Style, as_labels, converted, not_a_number
from streamreg.sources.delimited.dialect import Dialect, dialect_of
from streamreg.sources.delimited.duck import read_cells
from streamreg.sources.delimited.totals import Totals
from streamreg.sources.delimited.writers import refuse_unfinished
from streamreg.sources.filetable import FilePartition, FileTable, FileUnit
from streamreg.sources.listing import Paths
from streamreg.sources.stored import Survey

_KINDS = ("number", "text", "time", "boolean")
_DEFAULTS: dict[str, Any] = {
    "delimiter": None,
    "decimal": None,
    "date_format": None,
    "types": {},
    "nulls": [],
    "names": [],
    "encoding": "utf-8",
    "totals": "raise",
}


def read_csv(
    path: Paths,
    *,
    filters: Any = None,
    delimiter: str | None = None,
    decimal: Literal[".", ","] | None = None,
    date_format: str | None = None,
    types: Mapping[str, Literal["number", "text", "time", "boolean"]] | None = None,
    nulls: str | Sequence[str] = (),
    names: Sequence[str] = (),
    encoding: str = "utf-8",
    totals: Literal["raise", "keep"] = "raise",
    storage_options: dict[str, Any] | None = None,
) -> "CsvTable":
    """Name a CSV or TSV table: a file, folder, glob or URL, or a list of them. Nothing is read yet.

    The delimiter, decimal mark, form of dates and type of each column are worked out, and need saying only
    where an error asks. `nulls` are further spellings of a missing value, `names` are for files with no
    header, and `totals="keep"` accepts a last row that looks like totals. The rest is as for `read_parquet`.
    """
    if decimal not in (None, ".", ","):
        raise ValueError(f'decimal must be "." or ",", not {decimal!r}.')
    require_choice("totals", totals, "raise", "keep")
    if delimiter is not None and len(delimiter) != 1:
        raise ValueError(f"delimiter must be one character, not {delimiter!r}.")
    if unknown := [kind for kind in (types or {}).values() if kind not in _KINDS]:
        raise ValueError(f"types must be among {some(_KINDS)}, not {some(unknown)}.")
    return CsvTable(
        path,
        storage_options,
        filters,
        delimiter=delimiter,
        decimal=decimal,
        date_format=date_format,
        types=dict(types or {}),
        nulls=[nulls] if isinstance(nulls, str) else [str(null) for null in nulls],
        names=list(names),
        encoding=codecs.lookup(encoding).name,
        totals=totals,
    )


class _CsvUnit(FileUnit):
    __slots__ = ()

    def dialect(self) -> Dialect:
        options = self.access.options
        return dialect_of(text.first_lines(self.access.store, self.file, options["encoding"]), options, self.url)

    def survey(self, request: Request, earlier: str | None) -> Survey:
        # An object appears only whole, and a compressed file that is cut short does not decompress.
        if not (self.access.store.remote or text.compression(self.file)):
            refuse_unfinished(self.access.store, self.file)
        dialect, parts = self.dialect(), []
        if dialect.has_rows:
            # Text has no types of its own: a file is read as the table's, and a value that is not is an error.
            needed = self.access.filtered | request.fields
            styles = {name: _read_as(style, needed.get(name)) for name, style in dialect.styles.items()}
            dialect = dialect._replace(styles=styles)
            self.check(dialect.schema(), request)
            parts.append(_CsvRows(self, dialect, self.file.size * (4 if text.compression(self.file) else 1)))
        selection = "" if self.filter.passes_all else str(self.filter)
        return Survey([*parts], self.file.version, selection, earlier == self.file.version)


def _read_as(style: Style, needed: Field | None) -> Style:
    if needed is None or needed.kind not in _KINDS or {style.kind, needed.kind} <= {"number", "boolean"}:
        return style
    return style if style.kind == needed.kind or style.declared else Style(needed.kind, style.mark)


@dataclass(repr=False, slots=True)
class _CsvRows(FilePartition):
    """A whole file: with line breaks inside quotes, only reading from the start tells where rows begin."""

    unit: _CsvUnit
    dialect: Dialect
    nbytes: int
    rows: None = None

    def batches(self, request: Request) -> Iterator[Batch]:
        styles, options = self.dialect.styles, self.unit.access.options
        names = self.unit.wanted(styles, request)
        labels = [name for name in names if name in request.labels and styles[name].kind == "text"]
        first, start, totals = next(iter(styles)), 0, Totals()
        for cells, following in pairwise(chain(self._cells(names, first, request), [{}])):
            columns = {name: self._values(cells[name], name, start) for name in names}
            columns |= {name: as_labels(columns[name]) for name in labels}
            totals.add({first: cells[first]} | columns)
            if not following and options["totals"] == "raise" and (evidence := totals.evidence()):
                raise DataError(
                    f"the last row of {self.unit.url} {evidence}, so it looks like a row of totals. Remove it, or "
                    'pass sr.read_csv(path, totals="keep") if it is data.'
                )
            yield self.unit.batch(pa.table(columns), len(cells[first]), start, request)
            start += len(cells[first])

    def _cells(self, names: list[str], first: str, request: Request) -> Iterator[dict[str, pa.Array]]:
        styles, access = self.dialect.styles, self.unit.access
        aliases = {name: f"c{place}" for place, name in enumerate(styles)}
        # DuckDB has one list of nulls for all columns, and "NA" in a column of text is Namibia.
        numbers_only = all(styles[name].kind != "text" for name in names)
        plain = {name for name in names if styles[name].plain and numbers_only}
        wanted = list(dict.fromkeys([first, *names]))
        encoding = access.options["encoding"]
        with text.readable(access.store, self.unit.file, encoding, self.dialect.mixed_breaks) as (path, compression):
            batches = read_cells(
                path,
                {alias: "DOUBLE" if name in plain else "VARCHAR" for name, alias in aliases.items()},
                [aliases[name] for name in wanted],
                max(2048, BATCH_BYTES // request.row_bytes),
                compression=compression,
                delim=self.dialect.delimiter,
                skip=self.dialect.skip,
                decimal_separator=next((styles[name].mark for name in plain), "."),
                nullstr=[*NO_NUMBER, *access.options["nulls"]] if plain else [""],
            )
            try:
                with closing(batches):
                    yield from (dict(zip(wanted, batch.columns, strict=True)) for batch in batches if len(batch))
            except ValueError as error:
                raise self._explained(str(error)) from None

    def _values(self, cells: pa.Array, name: str, start: int) -> pa.Array:
        if cells.type == pa.float64():
            return cells
        try:
            return converted(cells, self.dialect.styles[name], self.unit.access.options, self.dialect.delimiter != ";")
        except CellError as error:
            raise self._bad_value(name, f"row {start + error.row + 1:,} below the header", str(error)) from None

    def _bad_value(self, name: str, place: str, what: str) -> DataError:
        return DataError(f"column {name!r} of {self.unit.url}, in {place}, has {what} (see sr.read_csv).")

    def _explained(self, message: str) -> DataError:
        line = re.search(r"on Line: (\d+)", message)
        place = f"line {int(line[1]):,}" if line else "a line"
        if found := re.search(r'column "c(\d+)". Could not convert string "(.*)" to', message, re.DOTALL):
            name, style = list(self.dialect.styles.items())[int(found[1])]
            return self._bad_value(name, place, f"{found[2]!r}, which {not_a_number(style.mark or '.')}")
        if found := re.search(r"Expected Number of Columns: (\d+) Found: (\d+)", message):
            cause = (
                f"{place} has {'fewer' if int(found[2]) < int(found[1]) else 'more'} cells than the header's {found[1]}"
            )
            remedy = "Remove notes, quote cells that hold the delimiter, or wait for its writer"
        elif "unterminated quote" in message:
            cause, remedy = f"{place} has a stray or unclosed quote", 'Inside quotes, write a quote as ""'
        elif "state machine" in message:
            cause, remedy = "it mixes kinds of line break, or has a stray quote", "Save it again as CSV"
        elif "unicode" in message:
            cause, remedy = f"{place} is not UTF-8", "Pass sr.read_csv(path, encoding=...)"
        else:
            cause, remedy = " ".join(message.split())[:400], "Repair it, or try again when its writer is done"
        return DataError(f"cannot read {self.unit.url} as CSV: {cause}. {remedy}.")


class CsvTable(FileTable):
    format = "csv"
    suffixes = tuple(kind + end for kind in (".csv", ".tsv") for end in ("", *text.COMPRESSIONS))
    unit_type = _CsvUnit

    def __init__(
        self, paths: Paths, storage_options: dict[str, Any] | None = None, filters: Any = None, **options: Any
    ) -> None:
        super().__init__(paths, storage_options, filters, **_DEFAULTS | options)

    def file_schema(self, unit: _CsvUnit) -> Schema:
        return unit.dialect().schema()


SOURCE = CsvTable
