"""Holds each key to its limits for a minute and its budget for a month.

A request reserves the most tokens that it can use when it starts, and settles what it did use when it ends. It starts
only while the tokens that are spent or reserved are below each limit, so only the last one to start can overshoot.
The price of a hosted model's tokens is reserved in the same way.
"""

import asyncio
import math
from collections import defaultdict, deque
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from datetime import timedelta
from time import monotonic

from seatrial_common.contract.base import now
from seatrial_common.contract.keys import Key
from seatrial_common.contract.usage import Amounts
from seatrial_common.process.http import HttpError
from seatrial_gateway.mesh.record import RequestRecord
from seatrial_gateway.mesh.spending import Spending, month_of

_WAIT_SECONDS = 30
"""How long a request waits for others to settle, when only their reservations stand in its way."""


class LastMinute:
    """A sum of the amounts that were added in the last 60 seconds."""

    def __init__(self) -> None:
        self._amounts = deque[tuple[float, int]]()
        self._sum = 0

    def add(self, amount: int) -> None:
        self._amounts.append((monotonic() + 60, amount))
        self._sum += amount

    @property
    def total(self) -> int:
        while self._amounts and self._amounts[0][0] <= monotonic():
            self._sum -= self._amounts.popleft()[1]
        return self._sum

    def seconds_until_below(self, limit: int) -> float:
        left = self.total
        for expiry, amount in self._amounts:
            if (left := left - amount) < limit:
                return expiry - monotonic()
        return 0


@dataclass
class _Account:
    requests: LastMinute = field(default_factory=LastMinute)
    tokens: LastMinute = field(default_factory=LastMinute)
    open: dict[int, Amounts] = field(default_factory=dict)
    """What each open request has reserved."""
    queue: asyncio.Lock = field(default_factory=asyncio.Lock)
    settled: asyncio.Event = field(default_factory=asyncio.Event)


class Limits:
    def __init__(self, spending: Spending) -> None:
        self._spending = spending
        self._accounts = defaultdict[str, _Account](_Account)

    @asynccontextmanager
    async def reservation(
        self, key: Key, record: RequestRecord, most_use: Callable[[], Amounts]
    ) -> AsyncIterator[None]:
        """Let a request start, or refuse it with 429. At the end, charge the key for what the record has used."""
        account = self._accounts[key.name]
        reserved = most_use() if key.tokens_per_minute or key.monthly_tokens or key.monthly_cost else Amounts()
        if account.queue.locked() or not self._has_room(key, account):
            await self._wait_for_room(key, account)
        account.open[id(record)] = reserved
        if key.requests_per_minute:
            account.requests.add(1)
        try:
            yield
        finally:
            used = sum(attempt.usage.tokens for attempt in record.attempts)
            self._spending.count_own(key.name, used, sum(attempt.usage.cost for attempt in record.attempts))
            if key.tokens_per_minute:
                account.tokens.add(used)
            del account.open[id(record)]
            account.settled.set()

    def require_unspent(self, key: Key) -> None:
        """Refuse with 429 if the key has reached a limit."""
        self._has_room(key, self._accounts[key.name])

    async def _wait_for_room(self, key: Key, account: _Account) -> None:
        try:
            async with asyncio.timeout(_WAIT_SECONDS), account.queue:
                while not self._has_room(key, account):
                    account.settled.clear()
                    await account.settled.wait()
        except TimeoutError:
            message = f"The open requests of the key {key.name} may use all the tokens or the money that it has left."
            remedy = "Send fewer at once, or give each a lower limit on its reply's tokens."
            raise HttpError(429, "rate_limited", message, remedy, retry_after=1) from None

    def _has_room(self, key: Key, account: _Account) -> bool:
        """Return whether a request may start beside the open ones. Raise if a limit is reached even without them."""
        tokens_left = cost_left = math.inf
        if key.monthly_cost and (cost_left := key.monthly_cost - self._spending.cost(key.name)) <= 0:
            raise _budget_spent(key, f"{key.monthly_cost:g}")
        if key.monthly_tokens and (tokens_left := key.monthly_tokens - self._spending.tokens(key.name)) <= 0:
            raise _budget_spent(key, f"{key.monthly_tokens:,} tokens")
        if key.requests_per_minute and account.requests.total >= key.requests_per_minute:
            raise _too_fast(key, account.requests, key.requests_per_minute, "requests")
        if key.tokens_per_minute:
            if account.tokens.total >= key.tokens_per_minute:
                raise _too_fast(key, account.tokens, key.tokens_per_minute, "tokens")
            tokens_left = min(tokens_left, key.tokens_per_minute - account.tokens.total)
        reserved = account.open.values() if min(tokens_left, cost_left) < math.inf else ()
        return sum(each.tokens for each in reserved) < tokens_left and sum(each.cost for each in reserved) < cost_left


def _too_fast(key: Key, window: LastMinute, limit: int, what: str) -> HttpError:
    seconds = max(1, math.ceil(window.seconds_until_below(limit)))
    message = f"The key {key.name} may use {limit:,} {what} a minute."
    return HttpError(429, "rate_limited", message, f"Try again in {seconds} s.", retry_after=seconds)


def _budget_spent(key: Key, budget: str) -> HttpError:
    next_month = month_of(month_of(now()) + timedelta(days=32))
    message = f"The key {key.name} has spent its monthly budget of {budget}."
    remedy = f"It has a new one on {next_month:%Y-%m-%d}. An admin can make a key with a larger one."
    return HttpError(429, "budget_spent", message, remedy, retry_after=math.ceil((next_month - now()).total_seconds()))
