"""Removes content from the log's tables. Erasure and expiry differ only in which rows they choose."""

import asyncio
import time
from datetime import timedelta
from functools import partial
from typing import TYPE_CHECKING

from seatrial_common.contract.base import now
from seatrial_common.contract.erasure import PSEUDONYM_SQL
from seatrial_common.contract.feedback_log import FeedbackRow, example_id
from seatrial_common.contract.request_log import RequestRow, Row
from seatrial_common.messaging.bus import Bus
from seatrial_common.queries.keys import digest_secret
from seatrial_common.queries.policy import stored_policy
from seatrial_common.records.erasures import Erasure
from seatrial_common.storage.store import Store
from seatrial_log.files import has_files
from seatrial_log.filters import Filter
from seatrial_log.log import Log
from seatrial_log.tables import TABLES
from seatrial_recorder.recorder import Recorder

if TYPE_CHECKING:
    import pyarrow as pa

_EXPIRY_SECONDS = 5
_EXPIRY_IDLE_FACTOR = 20
"""A large log is searched for expired content less often, so that this takes about 5% of the time."""


class Tables:
    def __init__(self, bus: Bus, store: Store, recorder: Recorder, log: Log) -> None:
        self._bus = bus
        self._store = store
        self._recorder = recorder
        self._log = log

    async def keep_expiring(self) -> None:
        last_took = 0.0
        while True:
            started = time.monotonic()
            await self.expire()
            took = time.monotonic() - started
            # One slow search says little about the log's size. The first also loads the libraries.
            await asyncio.sleep(min(600, max(_EXPIRY_SECONDS, _EXPIRY_IDLE_FACTOR * min(took, last_took))))
            last_took = took

    async def expire(self) -> None:
        """Remove the content whose time has come, and the text of feedback that is older than the policy allows."""
        choices = [(kind, Filter(expired_by=now())) for kind in TABLES.values()]
        if days := (await stored_policy(self._bus)).retention.feedback_days:
            has_text = " OR ".join(f'"{name}" IS NOT NULL' for name in FeedbackRow.CONTENT)
            too_old = Filter(until=now() - timedelta(days=days), sql=has_text, sql_columns=FeedbackRow.CONTENT)
            choices.append((FeedbackRow, too_old))
        for kind, wanted in choices:
            exists = await asyncio.to_thread(has_files, self._store, kind.TABLE)
            if exists and (await self._log.find(kind, wanted, 1)).rows:
                await self._remove_content(kind, wanted)

    async def requests_of(self, erasure: Erasure) -> set[str]:
        """Return the ids of the requests that the user has made. Erasing does not change them."""
        found = await self._log.query(RequestRow, await self._rows_of(erasure), ["id"], "SELECT id FROM log")
        return {each["id"] for each in found}

    async def rated_by(self, erasure: Erasure) -> set[str]:
        """Return the ids under which the exchanges that the user has given feedback on are exported."""
        query = "SELECT id, request_id FROM log"
        found = await self._log.query(FeedbackRow, await self._rows_of(erasure), ["id", "request_id"], query)
        return {example_id(each["id"], each["request_id"]) for each in found}

    async def erase(self, erasure: Erasure, request_ids: set[str]) -> dict[str, int]:
        """Erase the user's rows, and others' rows about the user's requests. Return the count for each table."""
        counts = {}
        for name, kind in TABLES.items():
            counts[name] = await self._remove_content(kind, await self._rows_of(erasure), erasure.pseudonym)
            if request_ids and "request_id" in kind.model_fields:
                counts[name] += await self._remove_content(kind, Filter({"request_id": request_ids}))
        return counts

    async def _remove_content(self, kind: type[Row], wanted: Filter, user: str | None = None) -> int:
        return await self._recorder.rewrite(kind, wanted, partial(_without_content, kind, user))

    async def _rows_of(self, erasure: Erasure) -> Filter:
        """Select a user's rows by the pseudonym, as the erasure lacks the name. A pseudonym is safe to put in SQL."""
        is_theirs = f"""'{erasure.pseudonym}' IN ("user", {PSEUDONYM_SQL})"""
        values = {"secret": (await digest_secret(self._bus)).hex()}
        return Filter(present=["user"], until=erasure.cutoff, sql=is_theirs, sql_columns=["user"], sql_values=values)


def _without_content(kind: type[Row], user: str | None, rows: "pa.Table") -> "pa.Table":
    """Return the rows without their content, and with `user` in the place of their user if that is given."""
    import pyarrow as pa  # An idle recorder does without it.

    values = dict.fromkeys((*kind.CONTENT, "expires_at")) | ({"user": user} if user else {})
    for name, value in values.items():
        field = rows.schema.field(name)
        rows = rows.set_column(rows.schema.get_field_index(name), field, pa.array([value] * len(rows), field.type))
    return rows
