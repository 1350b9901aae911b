"""Sends chat requests of 5 kB to one server, and checks each reply."""

import asyncio
import random
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, closing
from dataclasses import dataclass
from functools import cache
from itertools import accumulate

from pydantic_core import from_json, to_json
from yarl import URL

from bench.gateway.model import PIECES, REPLY, read_body

Send = Callable[[bytes], Awaitable[bytes]]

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
    url: str
    key: str
    sent: int = 0

    @asynccontextmanager
    async def connection(self) -> AsyncIterator[Send]:
        """Yield a function that posts a body on one connection, and returns the reply's body with any chunks' sizes."""
        url = URL(self.url)
        reader, writer = await asyncio.open_connection(url.host, url.port)
        head = (
            f"POST /v1/chat/completions HTTP/1.1\r\nHost: {url.authority}\r\nAuthorization: Bearer {self.key}\r\n"
            "Content-Type: application/json\r\nContent-Length: %d\r\n\r\n%s"
        ).encode()

        async def send(body: bytes) -> bytes:
            self.sent += 1
            writer.write(head % (len(body), body))
            answer = await reader.readuntil(b"\r\n\r\n")
            assert answer.startswith(b"HTTP/1.1 200"), answer
            return await read_body(reader, answer) or await reader.readuntil(b"\r\n0\r\n\r\n")

        with closing(writer):
            yield send

    async def send_in_turn(self, stream: bool, seconds: float) -> list[float]:
        """Send one request after another for that long. Return the milliseconds from each to the end of its reply."""
        times, choices = [], bodies(stream)
        async with self.connection() as send:
            end = time.perf_counter() + seconds
            while (started := time.perf_counter()) < end:
                reply = await send(choices[self.sent % _CONVERSATIONS])
                times.append(1000 * (time.perf_counter() - started))
                _check(reply, stream)
        return times

    async def saturate(self, stream: bool, seconds: float) -> tuple[int, float]:
        """Keep `AT_ONCE` requests open for that long. Return how many were answered, and the seconds that it took."""
        started = time.perf_counter()
        times = await asyncio.gather(*(self.send_in_turn(stream, seconds) for _ in range(AT_ONCE)))
        return sum(map(len, times)), time.perf_counter() - started


def _check(reply: bytes, stream: bool) -> None:
    if stream:
        assert PIECES[-2].encode() in reply, reply
        assert b"data: [DONE]" in reply, reply
    else:
        assert from_json(reply)["choices"][0]["message"]["content"] == REPLY, reply
