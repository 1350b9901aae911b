"""Unwraps structured CloudEvents 1.0, in which the body holds the attributes and the message is under `data`.

An envelope is recognised by `specversion`, which no Seatrial message has, so a publisher need not set any header.
"""

import hashlib
from base64 import b64decode
from dataclasses import dataclass, field

from pydantic import JsonValue

from seatrial_common.contract.inbound import MAX_EVENT_BYTES, InvalidInputError, load_object

_MAX_KEY = 256


@dataclass(frozen=True)
class Inbound:
    """A message as a publisher sent it, without its envelope if it had one."""

    body: dict[str, JsonValue]
    key: str | None = None
    """A deduplication key made of the envelope's `source` and `id`, which together identify one event."""
    trace_context: dict[str, str] = field(default_factory=dict)

    def keyed(self, name: str) -> dict[str, JsonValue]:
        """Return the body with the deduplication key in the named field, unless the body already has that field."""
        return {name: self.key, **self.body} if self.key else self.body


def read_inbound(data: bytes, limit: int = MAX_EVENT_BYTES) -> Inbound:
    return unwrap(load_object(data, limit))


def unwrap(body: dict[str, JsonValue]) -> Inbound:
    if "specversion" not in body:
        return Inbound(body)
    if body["specversion"] != "1.0":
        raise InvalidInputError("specversion: only CloudEvents 1.0 are taken")
    if missing := [name for name in ("source", "id") if not (body.get(name) and isinstance(body[name], str))]:
        raise InvalidInputError("; ".join(f"{name}: a CloudEvent needs it, as text" for name in missing))
    key = f"{body['source']} {body['id']}"
    if len(key) > _MAX_KEY or " " in str(body["source"]):
        key = hashlib.sha256(repr((body["source"], body["id"])).encode()).hexdigest()
    context = {name: value for name in ("traceparent", "tracestate") if isinstance(value := body.get(name), str)}
    return Inbound(_data_of(body), key, context)


def _data_of(envelope: dict[str, JsonValue]) -> dict[str, JsonValue]:
    data = envelope.get("data")
    if isinstance(data, dict):
        return data
    try:
        if isinstance(data, str):
            return load_object(data.encode())
        if isinstance(encoded := envelope.get("data_base64"), str):
            return load_object(b64decode(encoded))
    except ValueError as error:
        raise InvalidInputError(f"data: {error}") from None
    raise InvalidInputError("data: a CloudEvent needs it, as a JSON object")
