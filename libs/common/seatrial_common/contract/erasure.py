"""The erasure of an end user's content, and the pseudonym that takes the place of their name."""

import hashlib
import re
from datetime import datetime

from pydantic import Field

from seatrial_common.contract.base import Record
from seatrial_common.contract.request_log import stored_name

PSEUDONYM_SQL = """'anon-' || left(sha256($secret || 'name-digest-' || sha256("user")), 32)"""
"""The pseudonym of the column `user`, in DuckDB's SQL. The secret, in hex, is a parameter because errors quote SQL."""

NAME_DIGEST = re.compile(r"name-digest-[0-9a-f]{64}")
_PSEUDONYM = re.compile(r"anon-[0-9a-f]{32}")


def name_digest(user: str) -> str:
    """Return what a client may put in a URL for an end user. Anyone can check a guess at it, so it is never stored."""
    if _PSEUDONYM.fullmatch(user):
        return user
    return "name-digest-" + hashlib.sha256(stored_name(user).encode()).hexdigest()


def pseudonym(secret: bytes, digest: str) -> str:
    """Return what stands for an erased user, given their `name_digest`. A pseudonym is its own.

    DuckDB has no HMAC. A hash that begins with the secret is as safe here, since its input has a fixed length.
    """
    if _PSEUDONYM.fullmatch(digest):
        return digest
    return "anon-" + hashlib.sha256(f"{secret.hex()}{digest}".encode()).hexdigest()[:32]


class ErasureStatus(Record):
    """How far the latest erasure of a user has come."""

    pseudonym: str
    """What stands in the log in place of the user's name."""
    requested_at: datetime
    done: bool = False
    """True once nothing that the user sent before `requested_at` is left."""
    done_at: datetime | None = None
    waiting_for: str | None = None
    """What holds the erasure up, while it is not done."""
    erased: dict[str, int] = Field(default={})
    """The number of rows erased in each table of the log, and of `suites` and `reports` that were rewritten."""
