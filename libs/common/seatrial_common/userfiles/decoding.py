"""From a file's bytes to its text."""

from typing import NamedTuple

from charset_normalizer import from_bytes

from seatrial_common.contract.inbound import InvalidInputError

_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
"""The first that can read the bytes is taken. Left to its own ranking, the library misreads short texts in UTF-8."""
_OTHER_KINDS = {
    b"PK\3\4": "a zip archive, such as an Excel workbook",
    b"\xd0\xcf\x11\xe0": "an old Excel or Word file",
    b"\x1f\x8b": "compressed with gzip",
    b"PAR1": "a Parquet file",
    b"%PDF": "a PDF",
    b"{\\rtf": "rich text",
    b"version https://git-lfs": "only a Git LFS pointer",
}


class Decoded(NamedTuple):
    text: str
    is_windows_1252: bool

    def notes(self, name: str) -> list[str]:
        """Almost any bytes read as Windows-1252, so a file in another code page would be misread in silence."""
        note = f"{name} is not Unicode, and was read as Windows-1252. If that is wrong, save it as UTF-8."
        return [note] if self.is_windows_1252 else []


def decode(data: bytes) -> Decoded:
    if kind := next((kind for sign, kind in _OTHER_KINDS.items() if data.startswith(sign)), None):
        raise InvalidInputError(f"it is not text, but {kind}")
    readings = from_bytes(data, cp_isolation=_ENCODINGS, threshold=100, preemptive_behaviour=False)
    if (found := min(readings, key=lambda reading: _ENCODINGS.index(reading.encoding), default=None)) is None:
        raise InvalidInputError("it is not text in UTF-8, UTF-16 or Windows-1252; save it as UTF-8")
    if "\0" in (text := str(found)):
        raise InvalidInputError("it is not text, or is UTF-16 with no byte order mark: it holds null bytes")
    return Decoded(text.replace("\ufeff", "").removesuffix("\x1a"), found.encoding == "cp1252")
