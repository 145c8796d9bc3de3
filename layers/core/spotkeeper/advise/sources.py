"""A user's file as a sheet of text cells, whether it was saved as JSON, JSON Lines or CSV."""

import csv
import io
import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec
import polars as pl
import urllib3
from xopen import xopen

from spotkeeper.advise.cells import BadInput, Sheet
from spotkeeper.kube.model.objects import grouped
from spotkeeper.values import Json, batches

MAX_BYTES, MAX_RECORDS = 1 << 30, 8_000_000
BLOCK_BYTES, MOST_BLOCKS = 8 << 20, 2000
# Records become Python objects this many at a time, so that a million never exist at once.
BATCH = 20_000
HEADER_LINES = 50
SURPLUS = "cell_after_the_last_column"
MISTYPED = (AttributeError, LookupError, TypeError, ValueError, OverflowError)
# For each column that we read, the headings that it goes by, in lower case and without punctuation.
Columns = Mapping[str, Sequence[str]]
Sift = Callable[[Iterable[bytes]], Iterable[bytes]]


@dataclass(frozen=True)
class InputFile:
    name: str
    text: str
    first_line: int = 1

    @property
    def is_json(self) -> bool:
        return self.name.lower().endswith(".json") or bool(
            re.match(r'\s*(\{\s*["}]|\[\s*[]\[{"])', self.text)
        )

    @contextmanager
    def expecting(self, what: str) -> Iterator[None]:
        """Blames the file for a parser's error, and for a missing or mistyped field."""
        try:
            yield
        except (*MISTYPED, RecursionError, csv.Error, pl.exceptions.PolarsError) as error:
            cause = f"no {error}" if isinstance(error, KeyError) else str(error).partition("\n")[0][:200]
            raise BadInput(self.name, f"expected {what}: {cause}") from error

    def under(self, heading: str) -> "InputFile":
        """For a file that is published without one."""
        return replace(self, text=f"{heading}\n{self.text}", first_line=0)

    def sheet(self, columns: Columns, required: Sequence[str], wrapper: str | None = None) -> Sheet:
        """`wrapper` is the key under which the AWS CLI lists the records."""
        if self._most_records() > MAX_RECORDS:
            raise BadInput(
                self.name, f"it holds more than {MAX_RECORDS:,} records; split it by region or by date"
            )
        with self.expecting("records as JSON or CSV"):
            if self.is_json:
                return from_records(self.name, self._batches(wrapper), columns, required)
            return self._csv(columns, required)

    def _most_records(self) -> int:
        """Memory goes by the record, however short. In JSON a price has five commas and seven lines."""
        lines = max(self.text.count("\n"), self.text.count("\r"))
        return max(self.text.count("{"), self.text.count(",") // 5, lines // 7) if self.is_json else lines

    def _batches(self, wrapper: str | None) -> Iterator[list[Json]]:
        if re.match(r"\s*\[", self.text):
            pages = msgspec.json.Decoder(list[msgspec.Raw]).decode_lines(self.text)
        elif wrapper and f'"{wrapper}"' in self.text:
            page = msgspec.defstruct("Page", [(wrapper, list[msgspec.Raw])])
            pages = [getattr(each, wrapper) for each in msgspec.json.Decoder(page).decode_lines(self.text)]
        else:
            pages = [msgspec.json.Decoder(msgspec.Raw).decode_lines(self.text)]
        for batch in batches([record for each in pages for record in each], BATCH):
            yield msgspec.json.Decoder(Json).decode_lines(b"\n".join(batch))

    def _csv(self, columns: Columns, required: Sequence[str]) -> Sheet:
        text = self.text.replace("\r\n", "\n").replace("\r", "\n")
        # Titles above the header mislead a sniffer, so the header is the first line with all that we need.
        splits = (
            (number, separator, next(csv.reader([line[:10_000]], delimiter=separator)))
            for number, line in enumerate(text[:500_000].split("\n")[:HEADER_LINES], 1)
            for separator in ",;\t|"
        )
        number, separator, headings = max(splits, key=lambda s: len(_found(s[2], columns).keys() & required))
        found = _match(self.name, headings, columns, required)
        # One column more than the header has: an unquoted `0,16` would otherwise be read as a price of 0.
        cells = pl.read_csv(
            text.encode(),
            separator=separator,
            skip_lines=number,
            has_header=False,
            schema=dict.fromkeys([*map(str, range(len(headings))), SURPLUS], pl.String),
            missing_columns="insert",
            extra_columns="ignore",
            truncate_ragged_lines=True,
            raise_if_empty=False,
        ).select(SURPLUS, **{column: pl.nth(headings.index(key)) for column, key in found.items()})
        # Files that were joined with `cat` repeat their header.
        repeated = pl.all_horizontal(pl.col(column).eq_missing(key.strip()) for column, key in found.items())
        sheet = _sheet(self.name, "line", _tidy(cells, number + self.first_line, columns).filter(~repeated))
        sheet.refuse(pl.col(SURPLUS).is_not_null(), SURPLUS, "none")
        return sheet


def from_records(
    name: str, batches: Iterable[list[Json]], columns: Columns, required: Sequence[str]
) -> Sheet:
    frames = [pl.DataFrame(schema=dict.fromkeys(required, pl.String))]
    for batch in filter(None, batches):
        found = _match(name, sorted(set().union(*batch)), columns, required)
        texts = {column: [_text(record.get(key)) for record in batch] for column, key in found.items()}
        frames.append(pl.DataFrame(texts, dict.fromkeys(found, pl.String)))
    return _sheet(name, "record", _tidy(pl.concat(frames, how="diagonal"), 1, columns))


def _text(value: object) -> str | None:
    return None if value is None else str(value)


def _sheet(name: str, unit: str, cells: pl.DataFrame) -> Sheet:
    if cells.is_empty():
        raise BadInput(name, "it holds no records")
    return Sheet(name, unit, cells)


def _tidy(cells: pl.DataFrame, first: int, columns: Columns) -> pl.DataFrame:
    return (
        cells.select(pl.all().str.strip_chars().replace("", None))
        .with_row_index("at", first)
        .filter(pl.any_horizontal(pl.exclude("at").is_not_null()))
        .with_columns(pl.lit(None, pl.String).alias(name) for name in columns if name not in cells)
    )


def _found(headings: list[str], columns: Columns) -> dict[str, list[str]]:
    """For each column that is there, the headings that spell the first of its names."""
    plain = grouped(headings, lambda heading: re.sub(r"[^a-z0-9]", "", heading.lower()))
    return {column: plain[name] for column in columns for name in reversed(columns[column]) if name in plain}


def _match(name: str, headings: list[str], columns: Columns, required: Sequence[str]) -> dict[str, str]:
    found = _found(headings, columns)
    if twice := [each[0] for each in found.values() if len(each) > 1]:
        raise BadInput(name, f"two columns are called {twice[0]!r}; keep one")
    if missing := [f"{column} (such as {columns[column][0]})" for column in required if column not in found]:
        raise BadInput(name, f"found no column or field for {', '.join(missing).replace('_', ' ')}")
    return {column: heading for column, [heading] in found.items()}


def load(place: str | Path, max_bytes: int = MAX_BYTES, sift: Sift = iter) -> InputFile:
    """A file or, given as text that starts with http, a URL. Either may be compressed."""
    name, data, fits = str(place), bytearray(), True
    try:
        # As bytes with no name, or xopen would trust the suffix of a file that a browser has unpacked.
        with _open(place) as raw, xopen(io.BytesIO(raw.read(max_bytes + 1)), "rb", threads=0) as stream:
            blocks = iter(lambda: stream.read(BLOCK_BYTES) + stream.readline(BLOCK_BYTES), b"")
            for number, block in enumerate(sift(blocks)):
                data += block
                if not (fits := len(data) <= max_bytes and number < MOST_BLOCKS):
                    break
    except Exception as error:  # the network and each decompressor have errors of their own
        raise BadInput(name, f"cannot be read: {getattr(error, 'strerror', None) or error}") from error
    if not fits:
        raise BadInput(name, f"it holds more than {max_bytes >> 20} MiB; split it by region or by date")
    if data.startswith(b"PK\x03\x04"):
        raise BadInput(name, "it is a workbook or a zip archive; save it as CSV")
    # PowerShell redirects into UTF-16, and Excel starts with a byte order mark.
    text = data.decode(json.detect_encoding(data), errors="replace")
    if not text or text.isspace():
        raise BadInput(name, "it is empty")
    return InputFile(name, text)


def _open(place: str | Path) -> io.IOBase:
    if not (isinstance(place, str) and re.match("https?://", place)):
        return Path(place).open("rb")
    response = urllib3.request("GET", place, timeout=10, retries=2, preload_content=False)
    if response.status != 200:
        raise OSError(f"the server answered {response.status}")
    return response
