"""Fetches a file that a user names."""

from pathlib import Path

from seatrial_common.contract.inbound import InvalidInputError
from seatrial_common.contract.repos import is_s3
from seatrial_common.settings import StoreSettings, load


def read_small(location: str, limit: int) -> bytes:
    """An operator's file or `s3://` object. A pipe has no size, so no more than the limit is ever read."""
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
    return data
