"""Closed-loop load generation."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence

from seatrial_common.contract.predict import PredictRequest
from seatrial_inference.predict import Exchange, SupportsPredict, unreachable


async def send_all(
    client: SupportsPredict,
    requests: Sequence[PredictRequest],
    concurrency: int,
    timeout: float,
    on_exchange: Callable[[int, Exchange], Awaitable[None]] | None = None,
) -> list[Exchange]:
    """Send the requests, `concurrency` at a time, and return their results in order.

    `on_exchange` is called after each request, with the number that have finished and that request's result.
    """
    unsent = iter(enumerate(requests))
    exchanges: dict[int, Exchange] = {}

    async def user() -> None:
        for index, request in unsent:
            exchanges[index] = await client.predict(request, timeout)
            if on_exchange:
                await on_exchange(len(exchanges), exchanges[index])

    async with asyncio.TaskGroup() as users:
        for _ in range(concurrency):
            users.create_task(user())
    return [exchanges[index] for index in range(len(requests))]


def require_reachable(exchanges: Sequence[Exchange]) -> None:
    """Raise if any request could not reach the predictor, since that says nothing about the model."""
    for exchange in exchanges:
        if exchange.problem == "unreachable":
            raise unreachable(exchange.detail)
