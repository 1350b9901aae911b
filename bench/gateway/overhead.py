"""Measures what our gateway and LiteLLM's proxy each add to a model that answers at once."""

import asyncio
import time
from collections import defaultdict
from dataclasses import dataclass
from statistics import median, quantiles

import psutil
from pydantic_core import from_json, to_json

from bench.gateway import servers
from bench.gateway.load import ALIAS, AT_ONCE, bodies
from bench.gateway.model import REPLY, USAGE
from bench.gateway.servers import Server
from bench.platform import Platform
from bench.tables import heading, row
from seatrial_common.contract.request_log import RequestRow
from seatrial_common.messaging.streams import TRANSIT_STREAM
from seatrial_log.filters import Filter
from seatrial_log.log import Log
from tests.support.waiting import eventually

OPEN = 1000
_REPLIES = {"whole": False, "streamed": True}
_WARM_UP_SECONDS = 2
_FLUSH_SECONDS = 1.2
"""The gateway publishes its records within this time."""


@dataclass(frozen=True)
class Round:
    rate: float
    cpu_ms: float
    """The server's CPU time for each request."""


async def measure(stack: Platform, rounds: int, seconds: float) -> None:
    async with (
        servers.script(stack.home, "direct", "model.py") as direct,
        servers.script(stack.home, "bare aiohttp", "bare_proxy.py", direct.client.url) as bare,
        servers.seatrial(stack, direct.client.url) as (ours, recorder, log),
        servers.litellm(stack.home, direct.client.url) as peer,
    ):
        for server in (ours, peer):
            for stream in _REPLIES.values():
                await server.client.saturate(stream, _WARM_UP_SECONDS)
        await _until_recorded(stack)
        await _latencies([direct, bare, ours, peer], rounds, seconds / 8)
        await _rates(stack, bare, ours, peer, rounds, seconds)
        await _open_requests(ours)
        await _until_recorded(stack)
        await _records(stack, ours, recorder, log)


async def _latencies(ways: list[Server], rounds: int, seconds: float) -> None:
    """Each way has the machine to itself in turn, so that the work which one does after a reply slows no other."""
    times = defaultdict[tuple[str, str], list[float]](list)
    for _ in range(rounds):
        for server in ways:
            for reply, stream in _REPLIES.items():
                times[reply, server.name] += await server.client.send_in_turn(stream, seconds)
    heading("One request at a time, to the reply's end", "Reply", "Way", "Calls", "Median ms", "Added ms", "p99 ms")
    for reply in _REPLIES:
        for server in ways:
            own = times[reply, server.name]
            figures = median(own), median(own) - median(times[reply, ways[0].name]), quantiles(own, n=100)[-1]
            row(reply, server.name, len(own), *(f"{each:.2f}" for each in figures))


async def _open_requests(ours: Server) -> None:
    body = to_json(from_json(bodies(False)[0]) | {"seed": OPEN})

    async def ask() -> None:
        async with ours.client.connection() as send:
            await send(body)

    started = time.perf_counter()
    await asyncio.gather(*(ask() for _ in range(OPEN)))
    heading("The model answers only once all are open", "Open requests", "Seconds", "The gateway's MiB")
    row(OPEN, time.perf_counter() - started, ours.process.memory_info().rss // 2**20)


async def _rates(stack: Platform, bare: Server, ours: Server, peer: Server, rounds: int, seconds: float) -> None:
    """The recorder works while our gateway is measured, and has finished before LiteLLM is."""
    results = defaultdict[tuple[str, str], list[Round]](list)
    for _ in range(rounds):
        for server in (bare, ours, peer):
            for reply, stream in _REPLIES.items():
                before = _cpu_seconds(server.process)
                count, elapsed = await server.client.saturate(stream, seconds / 2 if server is bare else seconds)
                cpu_ms = 1000 * (_cpu_seconds(server.process) - before) / count
                results[reply, server.name].append(Round(count / elapsed, cpu_ms))
            if server is ours:
                await _until_recorded(stack)
    columns = "Reply", "Gateway", "Requests a second", "Range", "Its CPU ms for each", "Times LiteLLM's rate"
    heading(f"{AT_ONCE} requests at a time: the median of {rounds} rounds", *columns)
    for reply in _REPLIES:
        for server in (bare, ours, peer):
            rates = [each.rate for each in results[reply, server.name]]
            cpu_ms = median(each.cpu_ms for each in results[reply, server.name])
            ratio = median(rates) / median(each.rate for each in results[reply, peer.name])
            spread = f"{min(rates):.0f} to {max(rates):.0f}"
            row(reply, server.name, round(median(rates)), spread, f"{cpu_ms:.2f}", ratio)


async def _records(stack: Platform, ours: Server, recorder: psutil.Process, log: Log) -> None:
    """Fail unless the bucket has a record of every request, with its key, its tokens, its prompt and its reply."""
    complete = Filter(
        {"alias": ALIAS, "key": "app", "status": 200, "completion_tokens": USAGE["completion_tokens"]},
        sql=f"json_array_length(request, 'messages') = 20 AND (reply ->> 'content') = '{REPLY}'",
        sql_columns=["request", "reply"],
    )
    (found,) = await log.query(RequestRow, complete, ["id"], "SELECT count(DISTINCT id) AS count FROM log")
    heading("The request log", "Requests", "Complete records in the bucket", "The recorder's CPU ms for each")
    row(ours.client.sent, found["count"], f"{1000 * _cpu_seconds(recorder) / ours.client.sent:.2f}")
    assert found["count"] == ours.client.sent, "Some records did not arrive."


async def _until_recorded(stack: Platform) -> None:
    async def is_drained() -> bool:
        return not (await stack.bus.js.stream_info(TRANSIT_STREAM)).state.messages

    await asyncio.sleep(_FLUSH_SECONDS)
    await eventually(is_drained)


def _cpu_seconds(process: psutil.Process) -> float:
    return sum(process.cpu_times()[:2])
