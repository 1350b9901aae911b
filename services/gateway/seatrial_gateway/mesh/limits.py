"""Holds each key to its limits for a minute and its budget for a month.

A request reserves the most tokens that it can use when it starts, and settles what it did use when it ends. It starts
only while the tokens that are spent or reserved are below each limit, so only the last one to start can overshoot.
The price of a hosted model's tokens is reserved in the same way.
"""

import asyncio
import math
from collections import defaultdict, deque
from collections.abc import Callable
from dataclasses import dataclass, field
from time import monotonic

from seatrial_common.contract.base import now
from seatrial_common.contract.keys import Key
from seatrial_common.process.http import HttpError
from seatrial_gateway.mesh.record import RequestRecord
from seatrial_gateway.mesh.spending import Spending, month_after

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
    reserved_tokens: dict[int, int] = field(default_factory=dict)
    reserved_cost: dict[int, float] = field(default_factory=dict)
    """These two have what each open request has reserved."""
    queue: asyncio.Lock = field(default_factory=asyncio.Lock)
    settled: asyncio.Event = field(default_factory=asyncio.Event)


class Limits:
    def __init__(self, spending: Spending) -> None:
        self._spending = spending
        self._accounts = defaultdict[str, _Account](_Account)

    async def reserve(self, key: Key, record: RequestRecord, most_use: Callable[[], tuple[int, float]]) -> None:
        """Let a request start, or refuse it with 429. `most_use` gives the most tokens and money that it can use.

        A request that has started must be settled, however it ends.
        """
        account = self._accounts[key.name]
        tokens, cost = most_use() if key.tokens_per_minute or key.monthly_tokens or key.monthly_cost else (0, 0)
        if account.queue.locked() or not self._has_room(key, account):
            await self._wait_for_room(key, account)
        account.reserved_tokens[id(record)], account.reserved_cost[id(record)] = tokens, cost
        if key.requests_per_minute:
            account.requests.add(1)

    def settle(self, key: Key, record: RequestRecord) -> None:
        """Release a request's reservation, and charge the key for what it has used."""
        account = self._accounts[key.name]
        used = sum(attempt.usage.tokens for attempt in record.attempts)
        self._spending.count_own(key.name, used, sum(attempt.usage.cost for attempt in record.attempts))
        if key.tokens_per_minute:
            account.tokens.add(used)
        del account.reserved_tokens[id(record)], account.reserved_cost[id(record)]
        account.settled.set()

    def require_budget(self, key: Key) -> tuple[float, float]:
        """Return the tokens and the money that a key has left in this month. Refuse with 429 if either is spent."""
        tokens_left = cost_left = math.inf
        if key.monthly_cost and (cost_left := key.monthly_cost - self._spending.cost(key.name)) <= 0:
            raise _budget_spent(key, f"{key.monthly_cost:g}")
        if key.monthly_tokens and (tokens_left := key.monthly_tokens - self._spending.tokens(key.name)) <= 0:
            raise _budget_spent(key, f"{key.monthly_tokens:,} tokens")
        return tokens_left, cost_left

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
        tokens_left, cost_left = self.require_budget(key)
        if key.requests_per_minute and account.requests.total >= key.requests_per_minute:
            raise _too_fast(key, account.requests, key.requests_per_minute, "requests")
        if key.tokens_per_minute:
            if (left := key.tokens_per_minute - account.tokens.total) <= 0:
                raise _too_fast(key, account.tokens, key.tokens_per_minute, "tokens")
            tokens_left = min(tokens_left, left)
        return sum(account.reserved_tokens.values()) < tokens_left and sum(account.reserved_cost.values()) < cost_left


def _too_fast(key: Key, window: LastMinute, limit: int, what: str) -> HttpError:
    seconds = max(1, math.ceil(window.seconds_until_below(limit)))
    message = f"The key {key.name} may use {limit:,} {what} a minute."
    return HttpError(429, "rate_limited", message, f"Try again in {seconds} s.", retry_after=seconds)


def _budget_spent(key: Key, budget: str) -> HttpError:
    next_month = month_after(now())
    message = f"The key {key.name} has spent its monthly budget of {budget}."
    remedy = f"It has a new one on {next_month:%Y-%m-%d}. An admin can make a key with a larger one."
    return HttpError(429, "budget_spent", message, remedy, retry_after=math.ceil((next_month - now()).total_seconds()))
