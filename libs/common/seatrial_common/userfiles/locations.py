"""Reads a small text file that a user names by its path or `s3://` URI."""

from pathlib import Path

from seatrial_common.contract.inbound import InvalidInputError
from seatrial_common.contract.repos import is_s3
from seatrial_common.settings import StoreSettings, load

_NOT_TEXT = {
    b"PK\3\4": "a zip archive, such as an Excel workbook",
    b"\xd0\xcf\x11\xe0": "an old Excel or Word file",
    b"\x1f\x8b": "compressed with gzip",
    b"PAR1": "a Parquet file",
    b"%PDF": "a PDF",
    b"{\\rtf": "rich text",
    b"version https://git-lfs": "only a Git LFS pointer",
}


def read_small(location: str, limit: int) -> bytes:
    """Read a text file or `s3://` object. A pipe has no size, so no more than the limit is ever read."""
    if is_s3(location):
        from seatrial_common.storage.store import Store  # A client that reads a local file needs no boto3.

        store = Store(load(StoreSettings))
        data = store.read(location, 0, limit + 1) if store.size(location) else b""
    else:
        try:
            with Path(location).expanduser().open("rb") as file:
                data = file.read(limit + 1)
        except OSError as error:
            raise InvalidInputError(f"it cannot be read: {error.strerror}") from None
    if len(data) > limit:
        raise InvalidInputError(f"it is over the limit of {limit // 2**20} MiB")
    if kind := next((kind for signature, kind in _NOT_TEXT.items() if data.startswith(signature)), None):
        raise InvalidInputError(f"it is not text, but {kind}")
    return data
