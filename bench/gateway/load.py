"""Sends chat requests of 5 kB to one server, and checks each reply."""

import asyncio
import random
import time
from dataclasses import dataclass
from functools import cache
from itertools import accumulate

import aiohttp
from pydantic_core import from_json, to_json

from bench.gateway.model import PIECES, REPLY

ALIAS = "prod"
AT_ONCE = 32
_CONVERSATIONS = 1000


@cache
def bodies(stream: bool) -> list[bytes]:
    """Return requests of 20 messages. Their words follow Zipf's law, so that they compress as text does."""
    chance = random.Random(0)
    vocabulary = ["".join(chance.choices("etaoinshrdlu", k=chance.randint(2, 8))) for _ in range(20_000)]
    weights = list(accumulate(1 / rank for rank in range(1, len(vocabulary) + 1)))

    def body(number: int) -> bytes:
        texts = (" ".join(chance.choices(vocabulary, cum_weights=weights, k=60))[:220] for _ in range(20))
        messages = [{"role": "user" if at % 2 else "assistant", "content": text} for at, text in enumerate(texts)]
        fields = {"model": ALIAS, "messages": messages, "max_tokens": 64, "user": f"user-{number}"}
        return to_json(fields | {"stream": stream})

    return [body(number) for number in range(_CONVERSATIONS)]


@dataclass
class Client:
    session: aiohttp.ClientSession
    url: str
    key: str
    sent: int = 0

    async def send(self, body: bytes) -> bytes:
        self.sent += 1
        headers = {"Authorization": f"Bearer {self.key}", "Content-Type": "application/json"}
        async with self.session.post(f"{self.url}/v1/chat/completions", data=body, headers=headers) as response:
            return await response.read()

    async def time_one(self, stream: bool) -> float:
        """Return the milliseconds from sending a request to the end of its reply."""
        body = bodies(stream)[self.sent % _CONVERSATIONS]
        started = time.perf_counter()
        reply = await self.send(body)
        elapsed = time.perf_counter() - started
        if stream:
            assert PIECES[-2].encode() in reply, reply
            assert reply.rstrip().endswith(b"data: [DONE]"), reply
        else:
            assert from_json(reply)["choices"][0]["message"]["content"] == REPLY, reply
        return 1000 * elapsed

    async def saturate(self, stream: bool, seconds: float) -> tuple[int, float]:
        """Keep `AT_ONCE` requests open for that long. Return how many were answered, and the seconds that it took."""
        before, started = self.sent, time.perf_counter()

        async def keep_sending() -> None:
            while time.perf_counter() < started + seconds:
                await self.time_one(stream)

        await asyncio.gather(*(keep_sending() for _ in range(AT_ONCE)))
        return self.sent - before, time.perf_counter() - started
