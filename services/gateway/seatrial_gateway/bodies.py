"""Parses the bodies of inference requests, so that one caller's large ones cannot hold up everybody's requests."""

import asyncio
from asyncio import sleep
from collections import defaultdict
from collections.abc import Callable
from time import monotonic, thread_time
from typing import TypeVar

from pydantic import JsonValue

from seatrial_common.contract.inbound import load_object
from seatrial_common.contract.predict import MAX_REQUEST_BYTES
from seatrial_common.contract.request_limits import load_request

T = TypeVar("T")

_LARGE_BYTES = 16 * 1024
_PAUSE_FACTOR = 4
"""A key's next large body waits this many times as long as its last one took, since parsing stops the event loop."""


class BodyParser:
    def __init__(self) -> None:
        self._queues = defaultdict[str | None, asyncio.Lock](asyncio.Lock)
        self._next_at = defaultdict[str | None, float](float)

    async def parse(self, data: bytes, caller: str | None, convert: Callable[[dict[str, JsonValue]], T]) -> T:
        """Parse a body and convert it. A large one is refused here if a predictor would refuse it for its size."""
        if len(data) < _LARGE_BYTES:
            return convert(load_object(data, MAX_REQUEST_BYTES))
        async with self._queues[caller]:
            await sleep(max(0, self._next_at[caller] - monotonic()))
            began = thread_time()
            try:
                return convert(load_request(data))
            finally:
                self._next_at[caller] = monotonic() + _PAUSE_FACTOR * (thread_time() - began)
