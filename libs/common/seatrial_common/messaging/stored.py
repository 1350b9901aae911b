"""An event with its place in a stream."""

from binascii import a2b_base64
from dataclasses import dataclass
from typing import Generic

from nats.js.errors import APIError
from pydantic_core import from_json

from seatrial_common.contract.base import E
from seatrial_common.records.converters import read_record

_NOT_FOUND = 404


@dataclass(frozen=True)
class Stored(Generic[E]):
    event: E
    seq: int
    headers: dict[str, str]


def stored_from(kind: type[E], answer: bytes) -> Stored[E] | None:
    """From JetStream's answer to a read. nats-py's own parsing of it costs more than the round trip."""
    said = from_json(answer)
    if error := said.get("error"):
        if error.get("code") == _NOT_FOUND:
            return None
        raise APIError.from_error(error)
    message = said["message"]
    lines = a2b_base64(message.get("hdrs", "")).decode(errors="replace").split("\r\n")[1:]
    headers = {name: value.strip() for name, colon, value in (line.partition(":") for line in lines) if colon}
    return Stored(read_record(kind, a2b_base64(message.get("data", ""))), message["seq"], headers)
