"""Reads records from JSON Lines or CSV, as editors and spreadsheets save them."""

import csv
import io
import json
import math
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Self

from seatrial_common.contract.inbound import InvalidInputError
from seatrial_common.userfiles.decoding import decode

Row = tuple[int, dict[str, Any]]
"""The line on which a record begins, and its fields."""

_DELIMITERS = ",;\t|"
_HEADER_WITHIN = 20
_NO_COLUMN = "a value has no column in the header; name the column, or quote text that has commas"
_BETWEEN_RECORDS = re.compile(r"(?:[\s,\[\]]|(?://|#).*|/\*(?s:.*?)\*/)*+")
"""Matches what may separate JSON records: white space, commas, an array's brackets and comments."""


class Cell(str):
    """A CSV file's value. It has no type of its own, so its field decides whether it is a text, a list or a number."""

    delimiter: str


class WrittenFloat(float):
    """A JSON number that prints as it was written, so that 4.50 is still 4.50 where a text is wanted."""

    _text: str

    def __new__(cls, text: str) -> Self:
        number = super().__new__(cls, text)
        number._text = text
        return number

    def __str__(self) -> str:
        return str(self._text)


def without_code_fence(text: str) -> str:
    """Remove the fence around a file that was copied from a chat or a web page. Its lines keep their numbers."""
    fenced = re.fullmatch(r"\s*```\w*(\r?\n.*\n)```", text.rstrip(), re.DOTALL)
    return fenced[1] if fenced else text


def is_json(text: str) -> bool:
    """Return whether the text begins as JSON does, after any comments."""
    return bool(re.match(rf'{_BETWEEN_RECORDS.pattern}(\{{|(?<=\[)"|(?<=\[\n)\s*")', text))


def read_rows(data: bytes | str, is_needed: Callable[[str], object], needed: str) -> Iterator[Row]:
    """Read records whose texts are prose, and tidy those texts."""
    for line, fields in read_rows_as_written(data if isinstance(data, str) else decode(data).text, is_needed, needed):
        if tidied := {name: tidy for name, value in fields.items() if (tidy := tidy_text(value)) != ""}:
            yield line, tidied


def read_rows_as_written(text: str, is_needed: Callable[[str], object], needed: str) -> Iterator[Row]:
    """Read records without changing their values. A CSV's header is the first row that names a needed column."""
    text = re.sub(r"\r\r?\n|\r", "\n", text)
    text = without_code_fence(text)
    if _BETWEEN_RECORDS.fullmatch(text):
        return iter(())
    return named_rows(json_rows(text) if is_json(text) else _csv_rows(text, is_needed, needed))


def named_rows(rows: Iterable[tuple[int, Iterable[tuple[str, Any]]]], unit: str = "line") -> Iterator[Row]:
    """Give each field its plain name, and leave out empty fields and rows. pandas writes an empty field as NaN."""
    for line, pairs in rows:
        fields: dict[str, Any] = {}
        for key, value in pairs:
            if value not in (None, "") and not (isinstance(value, float) and math.isnan(value)):
                if not (name := field_name(key)) or name in fields:
                    fault = f"{name} is there twice" if name else _NO_COLUMN
                    raise InvalidInputError(f"{unit} {line}: {fault}")
                fields[name] = value
        if fields:
            yield line, fields


def json_rows(text: str) -> Iterator[tuple[int, list[tuple[str, Any]]]]:
    """Yield the line and the fields of each object, whether in JSON Lines, in an array or spread over lines."""
    decoder = json.JSONDecoder(parse_float=WrittenFloat, object_pairs_hook=_without_repeated_keys)
    position = 0
    line = 1
    while (start := _BETWEEN_RECORDS.match(text, position).end()) < len(text):  # type: ignore[union-attr]
        line += text.count("\n", position, start)
        try:
            record, position = decoder.raw_decode(text, start)
        except InvalidInputError as fault:
            raise InvalidInputError(f"line {line}: {fault}") from None
        except (ValueError, RecursionError) as error:
            cause = f"{error.msg} at line {error.lineno}" if isinstance(error, json.JSONDecodeError) else "too large"
            raise InvalidInputError(f"line {line}: it is not JSON: {cause}") from None
        if not isinstance(record, dict):
            raise InvalidInputError(f"line {line}: should be a JSON object")
        yield line, list(record.items())
        line += text.count("\n", start, position)


def _without_repeated_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields = {}
    for key, value in pairs:
        if key in fields:
            raise InvalidInputError(f"{key[:64]} is there twice")
        fields[key] = value
    return fields


def _csv_rows(
    text: str, is_needed: Callable[[str], object], needed: str
) -> Iterator[tuple[int, list[tuple[str, str]]]]:
    lines = io.StringIO(text).readlines()
    headers = (
        (number, sum(bool(re.fullmatch(r"\w+", field_name(cell))) for cell in cells), delimiter)
        for number, line in enumerate(lines[:_HEADER_WITHIN])
        for delimiter in _DELIMITERS
        for cells in [line.replace('"', "").split(delimiter)]
        if any(is_needed(field_name(cell)) for cell in cells)
    )
    if (found := min(headers, key=lambda each: (each[0], -each[1]), default=None)) is None:
        raise InvalidInputError(f"it has no header row with a column named {needed}")
    skipped, _, delimiter = found
    unpadded = (re.sub(r'" +$', '"', line) for line in lines[skipped:])
    reader = csv.reader(unpadded, delimiter=delimiter, skipinitialspace=True, strict=True)
    line = skipped + 1
    try:
        header = [cell.strip() for cell in next(reader)]
        unnamed = next(index for index, cell in enumerate(header) if cell)  # As pandas and R write their index.
        while line := skipped + reader.line_num + 1:
            if (cells := next(reader, None)) is None:
                return
            written = "".join(lines[line - 1 : skipped + reader.line_num])
            cells = [_cell(cell, delimiter, written) for cell in cells]
            if cells != header:  # Files that were joined repeat it.
                yield line, list(zip([*header, *[""] * len(cells)], cells, strict=False))[unnamed:]
    except csv.Error as error:
        fault = "a field is too long, or a quote is never closed" if "limit" in str(error) else error
        raise InvalidInputError(f"line {line}: {fault}; check its quotes") from None


def _cell(text: str, delimiter: str, row: str) -> Cell:
    """Strip the space around a value, unless the value has quotes that it needs for no other reason."""
    is_deliberate = text != text.strip() and f'"{text}"' in row and not {delimiter, "\n"} & set(text)
    cell = Cell(text if is_deliberate else text.strip())
    cell.delimiter = delimiter
    return cell


def field_name(name: str) -> str:
    return re.sub(r"[\s_-]+", "_", name.strip().lower())


def tidy_text(value: Any) -> Any:
    """Remove what editors add to a text, or to each text of a list, without its author seeing it."""
    if isinstance(value, list):
        return [tidy_text(each) if isinstance(each, str) else each for each in value]
    return unicodedata.normalize("NFC", value).replace("\xa0", " ").strip() if isinstance(value, str) else value
