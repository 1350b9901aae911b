"""Turns a file's bytes into text."""

import codecs
from typing import NamedTuple

from bs4.dammit import UnicodeDammit

from seatrial_common.contract.inbound import InvalidInputError

_ENCODINGS = ["utf-8", "windows-1252"]
"""The encodings that are tried, in order, unless a byte order mark names one."""
_EMPTY_FILES = (b"", codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)


class Decoded(NamedTuple):
    text: str
    is_windows_1252: bool

    def notes(self, name: str) -> list[str]:
        """Return a warning if the file was read as Windows-1252, which almost any bytes pass for."""
        note = f"{name} is not Unicode, and was read as Windows-1252. If that is wrong, save it as UTF-8."
        return [note] if self.is_windows_1252 else []


def decode(data: bytes) -> Decoded:
    if data in _EMPTY_FILES:
        return Decoded("", False)
    dammit = UnicodeDammit(data, user_encodings=_ENCODINGS)
    is_known = dammit.original_encoding in (*_ENCODINGS, "utf-16le", "utf-16be")
    if (text := dammit.unicode_markup) is None or dammit.contains_replacement_characters or not is_known:
        raise InvalidInputError("it is not text in UTF-8, UTF-16 or Windows-1252; save it as UTF-8")
    if "\0" in text:
        raise InvalidInputError("it is not text, or is UTF-16 with no byte order mark: it holds null bytes")
    # Files that were joined have a byte order mark each, and `copy` on Windows ends the result with Ctrl-Z.
    return Decoded(text.replace("\ufeff", "").removesuffix("\x1a"), dammit.original_encoding == "windows-1252")
