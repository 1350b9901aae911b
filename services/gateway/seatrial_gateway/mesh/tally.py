"""What this replica sees of each canary, for the deployment manager to judge."""

import asyncio
from collections import Counter

from seatrial_common.contract.aliases import Canary
from seatrial_common.messaging.tokens import unique_token
from seatrial_common.records.canaries import CanaryTraffic, Traffic
from seatrial_gateway.view import View

_STORE_SECONDS = 0.5
_TIMED_OF_A_USER = 5
"""In a step. One user's long conversation would otherwise pass for a slow model."""
_MOST_USERS = 100_000


class Tally:
    def __init__(self, view: View) -> None:
        self._view = view
        self._records: dict[int, CanaryTraffic] = {}
        self._changed: set[int] = set()
        self._timed: Counter[int] = Counter()

    def count(self, canary: Canary, user: str | None, *, of_candidate: bool, seconds: float | None) -> None:
        """A request without `seconds` has failed."""
        if canary.trial not in self._records:
            self._records[canary.trial] = CanaryTraffic(trial=canary.trial, writer=unique_token(), steps={})
        traffic = self._records[canary.trial].steps.setdefault(canary.step, (Traffic(), Traffic()))[of_candidate]
        traffic.requests += 1
        if seconds is None:
            traffic.errors += 1
        elif user is None or self._may_be_timed(hash((canary.trial, canary.step, of_candidate, user))):
            traffic.time(seconds)
        self._changed.add(canary.trial)

    async def keep_storing(self) -> None:
        while True:
            await asyncio.sleep(_STORE_SECONDS)
            live = {alias.canary.trial for alias in self._view.aliases.values() if alias.canary}
            self._records = {trial: record for trial, record in self._records.items() if trial in live}
            changed, self._changed = self._changed & live, set()
            for record in [self._records[trial] for trial in changed]:
                await self._view.bus.send(record.subject, record.model_dump(mode="json"))

    def _may_be_timed(self, key: int) -> bool:
        if len(self._timed) >= _MOST_USERS:
            self._timed.clear()
        self._timed[key] += 1
        return self._timed[key] <= _TIMED_OF_A_USER
