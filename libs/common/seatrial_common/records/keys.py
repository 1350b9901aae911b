"""The stored API keys, and the secret of the keyed digests."""

import hashlib
import secrets

from pydantic import Field

from seatrial_common.contract.base import Event
from seatrial_common.contract.keys import Key


class KeyRing(Event):
    """All stored keys, by their digests. It is one record, so that one compare-and-set keeps their names unique."""

    SUBJECT = "seatrial.control.keys"
    STREAM = "CONTROL"

    keys: dict[str, Key] = Field(default={})


class DigestSecret(Event):
    """What signs feedback ids, and keys the digests that stand for end users. Only the services may read its stream.

    It never changes, because erasures and votes could then no longer be matched to their users. So it is kept apart
    from the seed of the servers' tokens, which an operator may replace.
    """

    SUBJECT = "seatrial.secret.digests"
    STREAM = "SECRET"

    secret: str = Field(default_factory=lambda: secrets.token_hex(32), repr=False)


def digest_of(key: str) -> str:
    """Hash a key. A stored key has 256 random bits, so the hash need not be a slow one."""
    return hashlib.sha256(key.encode(errors="replace")).hexdigest()
