"""A user's file as a table of text cells, whether it was saved as JSON, JSON Lines or CSV."""

import csv
import gzip
import io
import json
import re
import zlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import msgspec
import polars as pl
import urllib3

from spotkeeper.errors import SpotkeeperError

MAX_BYTES = 1 << 30
# Records become Python objects this many at a time, so that a million never exist at once.
BATCH = 20_000
HEADER_LINES = 50
# For each column that we read, the headings that it goes by, in lower case and without punctuation.
Columns = Mapping[str, Sequence[str]]


class BadInput(SpotkeeperError):
    def __init__(self, source: str, problem: str) -> None:
        super().__init__(f"{source}: {problem}")


@dataclass(frozen=True)
class Table:
    """Stripped text cells, empty ones null. The column `at` numbers each line or record."""

    name: str
    unit: str
    cells: pl.DataFrame

    def refuse(self, bad: pl.Expr | pl.Series, column: str, expected: str) -> None:
        """Stop at the first row for which `bad` holds."""
        for at, value in self.cells.filter(bad).select("at", column).head(1).iter_rows():
            shown = "empty" if value is None else repr(value[:60])
            label = column.replace("_", " ")
            raise BadInput(self.name, f"{self.unit} {at}: the {label} is {shown}; expected {expected}")


@dataclass(frozen=True)
class Source:
    name: str
    data: bytes  # UTF-8

    @property
    def file_name(self) -> str:
        return Path(self.name).name

    @property
    def is_json(self) -> bool:
        return self.name.lower().endswith(".json") or bool(
            re.match(rb'\s*(\{\s*["}]|\[\s*[]\[{"])', self.data)
        )

    def json(self) -> Any:
        try:
            return msgspec.json.decode(self.data)
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            raise BadInput(self.name, str(error)) from error

    def table(self, columns: Columns, required: Sequence[str], wrapper: str = "") -> Table:
        """`wrapper` is the key under which the AWS CLI lists the records."""
        try:
            if self.is_json:
                return from_records(self.name, self._batches(wrapper), columns, required)
            return self._csv(columns, required)
        except (msgspec.DecodeError, UnicodeError, RecursionError, csv.Error) as error:
            raise BadInput(self.name, str(error)) from error
        except pl.exceptions.PolarsError as error:
            raise BadInput(self.name, f"not valid CSV: {str(error).splitlines()[0][:200]}") from error

    def _batches(self, wrapper: str) -> Iterable[list[dict[str, Any]]]:
        documents = msgspec.json.Decoder(msgspec.Raw).decode_lines(self.data)
        if re.match(rb"\s*\[", self.data):
            records = [
                each for page in documents for each in msgspec.json.decode(page, type=list[msgspec.Raw])
            ]
        elif wrapper and f'"{wrapper}"'.encode() in self.data:
            page = msgspec.defstruct("Page", [(wrapper, list[msgspec.Raw])])
            pages = (msgspec.json.decode(document, type=page) for document in documents)
            records = [record for each in pages for record in getattr(each, wrapper)]
        else:
            records = documents
        decoder = msgspec.json.Decoder(dict[str, Any])
        for start in range(0, len(records), BATCH):
            yield [decoder.decode(record) for record in records[start : start + BATCH]]

    def _csv(self, columns: Columns, required: Sequence[str]) -> Table:
        stream = io.BytesIO(re.sub(rb"\r(?!\n)", b"\n", self.data))
        closest: dict[str, str] = {}
        # Spreadsheets put titles above the header and choose their own separator.
        for number, line in enumerate(islice(stream, HEADER_LINES), 1):
            for separator in ",;\t|":
                text = line[:10_000].decode(errors="replace").strip("\r\n")
                headings = next(csv.reader([text], delimiter=separator), [])
                found = _match(self.name, headings, columns)
                closest = max(closest, found, key=len)
                if found.keys() >= set(required):
                    body = stream.read()
                    return _read_rows(self.name, body, separator, headings, found, number + 1, columns)
        raise _missing(self.name, closest, columns, required)


def _read_rows(
    name: str,
    body: bytes,
    separator: str,
    headings: list[str],
    found: dict[str, str],
    first_line: int,
    columns: Columns,
) -> Table:
    # One column more than the header has: an unquoted `0,16` would otherwise be read as a price of 0.
    names = [str(index) for index in range(len(headings))] + ["surplus"]
    cells = pl.read_csv(
        separator.join(names).encode() + b"\n" + body,
        separator=separator,
        infer_schema=False,
        truncate_ragged_lines=True,
        encoding="utf8-lossy",
    ).select("surplus", **{column: pl.col(str(headings.index(key))) for column, key in found.items()})
    cells = _tidy(cells, first_line, columns)
    # Files that were joined with `cat` repeat their header.
    repeated = pl.all_horizontal(pl.col(column).eq_missing(key.strip()) for column, key in found.items())
    table = Table(name, "line", cells.filter(~repeated).rename({"surplus": "cell_after_the_last_column"}))
    table.refuse(pl.col("cell_after_the_last_column").is_not_null(), "cell_after_the_last_column", "none")
    if table.cells.is_empty():
        raise BadInput(name, "it holds no records")
    return table


def from_records(
    name: str, batches: Iterable[Sequence[Mapping[str, Any]]], columns: Columns, required: Sequence[str]
) -> Table:
    frames = []
    for batch in filter(None, batches):
        found = _match(name, sorted(set().union(*batch)), columns)
        if not found.keys() >= set(required):
            raise _missing(name, found, columns, required)
        frames.append(
            pl.DataFrame(
                pl.Series(column, [_text(record.get(key)) for record in batch], dtype=pl.String)
                for column, key in found.items()
            )
        )
    if not frames:
        raise BadInput(name, "it holds no records")
    return Table(name, "record", _tidy(pl.concat(frames, how="diagonal"), 1, columns))


def _text(value: object) -> str | None:
    return value if value is None or isinstance(value, str) else str(value)


def _tidy(cells: pl.DataFrame, first: int, columns: Columns) -> pl.DataFrame:
    stripped = pl.all().str.strip_chars()
    return (
        cells.select(pl.when(stripped != "").then(stripped))
        .with_row_index("at", first)
        .filter(pl.any_horizontal(pl.exclude("at").is_not_null()))
        .with_columns(pl.lit(None, pl.String).alias(name) for name in columns if name not in cells)
    )


def _match(name: str, headings: Sequence[str], columns: Columns) -> dict[str, str]:
    plain = [re.sub(r"[^a-z0-9]", "", heading.lower()) for heading in headings]
    found = {}
    for column, aliases in columns.items():
        if alias := next((alias for alias in aliases if alias in plain), None):
            found[column] = headings[plain.index(alias)]
            if plain.count(alias) > 1:
                raise BadInput(name, f"two columns are called {found[column]!r}; keep one")
    return found


def _missing(name: str, found: Mapping[str, str], columns: Columns, required: Sequence[str]) -> BadInput:
    wanted = [f"{column} (such as {columns[column][0]})" for column in required if column not in found]
    return BadInput(name, f"found no column or field for {', '.join(wanted).replace('_', ' ')}")


def load(place: str | Path) -> Source:
    """A file or, given as text that starts with http, a URL. Either may be gzipped."""
    name = str(place)
    try:
        with _open(place) as stream:
            data = stream.read(MAX_BYTES + 1)
        if data.startswith(b"\x1f\x8b"):
            data = gzip.GzipFile(fileobj=io.BytesIO(data)).read(MAX_BYTES + 1)
    except (OSError, EOFError, zlib.error, urllib3.exceptions.HTTPError) as error:
        raise BadInput(name, f"cannot be read: {getattr(error, 'strerror', None) or error}") from error
    if len(data) > MAX_BYTES:
        raise BadInput(name, f"it holds more than {MAX_BYTES >> 20} MiB; split it by region or by date")
    if data.startswith(b"PK\x03\x04"):
        raise BadInput(name, "it is a workbook or a zip archive; save it as CSV")
    # PowerShell redirects into UTF-16, and Excel starts with a byte order mark.
    if (encoding := json.detect_encoding(data)) != "utf-8":
        data = data.decode(encoding, errors="replace").encode()
    if not data or data.isspace():
        raise BadInput(name, "it is empty")
    return Source(name, data)


def _open(place: str | Path) -> io.IOBase:
    if not (isinstance(place, str) and re.match("https?://", place)):
        return Path(place).open("rb")
    response = urllib3.request("GET", place, timeout=10, retries=2, preload_content=False)
    if response.status != 200:
        raise BadInput(place, f"the server answered {response.status}")
    return response
