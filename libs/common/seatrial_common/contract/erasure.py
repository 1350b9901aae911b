"""The erasure of an end user's content, and the pseudonym that takes the place of their name."""

import hashlib
import re
from datetime import datetime

from pydantic import Field

from seatrial_common.contract.base import Record
from seatrial_common.contract.request_log import stored_name

PSEUDONYM_SQL = """'anon-' || left(sha256('seatrial user ' || "user"), 32)"""
"""The pseudonym of the column `user`, in DuckDB's SQL."""

_PSEUDONYM = re.compile(r"anon-[0-9a-f]{32}")


def pseudonym(user: str) -> str:
    """Return the digest that stands for an end user wherever their name must not be kept. A pseudonym is its own."""
    if _PSEUDONYM.fullmatch(user):
        return user
    return "anon-" + hashlib.sha256(f"seatrial user {stored_name(user)}".encode()).hexdigest()[:32]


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
