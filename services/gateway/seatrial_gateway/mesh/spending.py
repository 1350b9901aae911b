"""What each key has spent in this calendar month, over all replicas."""

import asyncio
from collections import Counter, defaultdict
from contextlib import suppress
from datetime import datetime, timedelta

from seatrial_common.contract.base import now
from seatrial_common.errors import OutageError
from seatrial_common.messaging.bus import Bus
from seatrial_common.messaging.meter import Meter
from seatrial_common.queries.usage import sheets_by_hour, with_costs_shared
from seatrial_common.records.usage import UsageSheet

_REFRESH_SECONDS = 1
_OPEN_FOR = timedelta(hours=3)
"""For how long after an hour has begun its sheets are followed. One that comes later counts after a restart."""


def month_of(time: datetime) -> datetime:
    return time.replace(day=1, hour=0, minute=0, second=0, microsecond=0)


def month_after(time: datetime) -> datetime:
    return month_of(month_of(time) + timedelta(days=32))


class Spending:
    """Adds this replica's own tokens and their price, which count at once, to what other processes have stored."""

    def __init__(self, bus: Bus, meter: Meter) -> None:
        self._bus = bus
        self._meter = meter
        self._seq = 0
        self._open: defaultdict[datetime, dict[str, UsageSheet]] = defaultdict(dict)
        """The sheets of the hours that may still change."""
        self._begin(month_of(now()))

    def tokens(self, key: str) -> int:
        self._reset_if_month_changed()
        return self._tokens[key]

    def cost(self, key: str) -> float:
        self._reset_if_month_changed()
        return self._cost.get(key, 0)

    def count_own(self, key: str, tokens: int, cost: float = 0) -> None:
        self._reset_if_month_changed()
        self._tokens[key] += tokens
        self._cost[key] = self._cost.get(key, 0) + cost

    async def load(self) -> None:
        self._seq = await self._bus.end_of(UsageSheet.STREAM)
        async for hour, sheets in sheets_by_hour(self._bus, self._month, now()):
            self._replace(hour, sheets)

    async def follow(self) -> None:
        while True:
            await asyncio.sleep(_REFRESH_SECONDS)
            with suppress(OutageError):
                await self.refresh()

    async def refresh(self) -> None:
        """Read the sheets that were stored since the last time."""
        async for stored in self._bus.history(UsageSheet, after=self._seq):
            self._seq = max(self._seq, stored.seq)
            if now() - stored.event.start < _OPEN_FOR:
                self._replace(stored.event.start, [stored.event])

    def _replace(self, hour: datetime, sheets: list[UsageSheet]) -> None:
        """Take an hour's sums out of the totals, and put them back as they are with these sheets."""
        self._reset_if_month_changed()
        if month_of(hour) != self._month:
            return
        self._add(list(self._open[hour].values()), sign=-1)
        self._open[hour] |= {sheet.sheet: sheet for sheet in sheets}
        self._add(list(self._open[hour].values()), sign=1)
        for closed in [each for each in self._open if now() - each >= _OPEN_FOR]:
            del self._open[closed]

    def _add(self, sheets: list[UsageSheet], sign: int) -> None:
        for row in (row for sheet in sheets if not self._meter.wrote(sheet) for row in sheet.rows):
            if row.caller:
                self._tokens[row.caller] += sign * row.tokens
        for share in with_costs_shared(map(self._without_own_costs, sheets)):
            if share.caller and share.cost:
                self._cost[share.caller] = self._cost.get(share.caller, 0) + sign * share.cost

    def _without_own_costs(self, sheet: UsageSheet) -> UsageSheet:
        """Leave out the prices that `count_own` has had. The tokens stay, because servers' time is shared by them."""
        if not self._meter.wrote(sheet):
            return sheet
        return sheet.model_copy(update={"rows": [row.model_copy(update={"cost": 0}) for row in sheet.rows]})

    def _reset_if_month_changed(self) -> None:
        if not self._month <= (time := now()) < self._next_month:
            self._begin(month_of(time))

    def _begin(self, month: datetime) -> None:
        self._month, self._next_month = month, month_after(month)
        self._tokens = Counter[str]()
        self._cost = dict[str, float]()
        self._open.clear()
