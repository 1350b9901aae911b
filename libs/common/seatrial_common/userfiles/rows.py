"""Reads records from JSON Lines or CSV, as editors and spreadsheets save them."""

import csv
import io
import json
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from seatrial_common.contract.inbound import InvalidInputError
from seatrial_common.userfiles.decoding import decode

Row = tuple[int, dict[str, Any]]
"""The line on which a record begins, and its fields."""

_DELIMITERS = ",;\t|"
_HEADER_WITHIN = 20
_NO_COLUMN = "a value has no column in the header; name the column, or quote text that has commas"
_BETWEEN_RECORDS = re.compile(r"(?:[\s,\[\]]|(?://|#).*|/\*(?s:.*?)\*/)*+")
"""Comments too."""


def is_json(text: str) -> bool:
    """It begins as JSON does, after any comments."""
    return bool(re.match(rf'{_BETWEEN_RECORDS.pattern}(\{{|(?<=\[)"|(?<=\[\n)\s*")', text))


def read_rows(data: bytes | str, is_needed: Callable[[str], object], needed: str) -> Iterator[Row]:
    """A CSV's header is the first row that names a needed column. Empty rows and fields are left out."""
    text = re.sub(r"\r+\n|\r", "\n", data if isinstance(data, str) else decode(data).text)
    rows = json_rows(text) if is_json(text) else _csv_rows(text, is_needed, needed)
    return tidy_rows(rows)


def tidy_rows(rows: Iterable[tuple[int, Iterable[tuple[str, Any]]]], unit: str = "line") -> Iterator[Row]:
    for line, pairs in rows:
        fields: dict[str, Any] = {}
        for key, value in pairs:
            if (value := _tidy(value)) not in (None, ""):
                if not (name := _name(key)) or name in fields:
                    fault = f"{name} is there twice" if name else _NO_COLUMN
                    raise InvalidInputError(f"{unit} {line}: {fault}")
                fields[name] = value
        if fields:
            yield line, fields


def json_rows(text: str) -> Iterator[tuple[int, list[tuple[str, Any]]]]:
    """An array, or records that are spread over several lines, read the same."""
    decoder = json.JSONDecoder()
    at = 0
    line = 1
    while (start := _BETWEEN_RECORDS.match(text, at).end()) < len(text):  # type: ignore[union-attr]
        line += text.count("\n", at, start)
        try:
            record, at = decoder.raw_decode(text, start)
        except (ValueError, RecursionError) as error:
            raise InvalidInputError(f"line {line}: it is not JSON: {getattr(error, 'msg', 'too deep')}") from None
        if not isinstance(record, dict):
            raise InvalidInputError(f"line {line}: should be a JSON object")
        yield line, list(record.items())
        line += text.count("\n", start, at)


def _csv_rows(
    text: str, is_needed: Callable[[str], object], needed: str
) -> Iterator[tuple[int, list[tuple[str, str]]]]:
    lines = io.StringIO(text).readlines()
    headers = (
        (number, sum(bool(re.fullmatch(r"\w+", _name(cell))) for cell in cells), delimiter)
        for number, line in enumerate(lines[:_HEADER_WITHIN])
        for delimiter in _DELIMITERS
        for cells in [line.replace('"', "").split(delimiter)]
        if any(is_needed(_name(cell)) for cell in cells)
    )
    if (found := min(headers, key=lambda each: (each[0], -each[1]), default=None)) is None:
        raise InvalidInputError(f"it has no header row with a column named {needed}")
    skipped, _, delimiter = found
    reader = csv.reader(
        (line.rstrip(" \n") + "\n" for line in lines[skipped:]), delimiter=delimiter, skipinitialspace=True, strict=True
    )
    line = skipped + 1
    try:
        header = next(reader)
        unnamed = next(at for at, cell in enumerate(header) if cell.strip())  # As pandas and R write their index.
        while line := skipped + reader.line_num + 1:
            if (cells := next(reader, None)) is None:
                return
            if cells != header:  # Files that were joined repeat it.
                yield line, list(zip([*header, *[""] * len(cells)], cells, strict=False))[unnamed:]
    except csv.Error as error:
        fault = "a field is too long, or a quote is never closed" if "limit" in str(error) else error
        raise InvalidInputError(f"line {line}: {fault}; check its quotes") from None


def _name(typed: str) -> str:
    return re.sub(r"[\s_-]+", "_", typed.strip().lower())


def _tidy(value: Any) -> Any:
    if isinstance(value, list):
        return [_tidy(each) if isinstance(each, str) else each for each in value]
    return unicodedata.normalize("NFC", value).replace("\xa0", " ").strip() if isinstance(value, str) else value
