"""The gateway's cache of the ratings and of the leaderboard's rows."""

from collections import OrderedDict
from contextlib import aclosing

import structlog
from pydantic import ValidationError

from seatrial_common.contract.feedback import Rating
from seatrial_common.messaging.bus import Bus
from seatrial_common.messaging.tail import tail
from seatrial_common.queries.leaderboard import LeaderboardRow, read_unrated_row
from seatrial_common.queries.submissions import find_status
from seatrial_common.telemetry.metrics import HANDLER_ERRORS

log = structlog.get_logger()

CONSUMER = "gateway-view"
"""The label under which the gateway's caches count the messages that they cannot read."""
_MAX_CACHED_ROWS = 2000


class LeaderboardCache:
    def __init__(self, bus: Bus) -> None:
        self._bus = bus
        self.ratings: dict[str, Rating] = {}
        self._rows: OrderedDict[str, LeaderboardRow] = OrderedDict()
        self._developers: dict[str, str | None] = {}
        """The developer of each rated model that was asked about."""
        self._changes = 0

    async def follow_ratings(self) -> None:
        async with aclosing(tail(self._bus, Rating.STREAM, None, 0)) as batches:
            async for batch in batches:
                for entry in batch.entries:
                    try:
                        rating = Rating.model_validate_json(entry.data)
                        self.ratings[rating.submission_id] = rating
                    except ValidationError:
                        HANDLER_ERRORS.labels(CONSUMER).inc()
                        log.error("Passed over an unreadable rating", seq=entry.seq)

    async def developer_of(self, submission_id: str) -> str | None:
        if submission_id not in self._developers:
            stored = await find_status(self._bus, submission_id)
            self._developers[submission_id] = stored.event.developer_uid if stored else None
        return self._developers[submission_id]

    async def row(self, submission_id: str) -> LeaderboardRow | None:
        """Return a submission's row. It is cached only if no submission changed while it was being read."""
        if (row := self._rows.get(submission_id)) is None:
            changes_before = self._changes
            if (row := await read_unrated_row(self._bus, submission_id)) is None:
                return None
            if changes_before == self._changes:
                self._rows[submission_id] = row
            if len(self._rows) > _MAX_CACHED_ROWS:
                self._rows.popitem(last=False)
        return row.rated(self.ratings.get(submission_id))

    def invalidate(self, submission_id: str) -> None:
        self._rows.pop(submission_id, None)
        self._changes += 1
