"""A submission's events as they happen."""

import asyncio
from contextlib import suppress

from aiohttp import web

from seatrial_common.contract.base import Event
from seatrial_common.contract.events import (
    HealthChanged,
    LogLine,
    Outcome,
    Progress,
    Repeated,
    StageName,
    StatusChanged,
)
from seatrial_common.contract.flow import REPEATABLE
from seatrial_common.errors import OutageError
from seatrial_common.messaging.bus import Bus
from seatrial_common.process.http import HttpError
from seatrial_common.views.outcomes import rerun_takes
from seatrial_gateway.routing import Call, Operation

_KINDS: list[tuple[str, type[Event]]] = [
    ("status", StatusChanged),
    ("stage", Outcome),
    ("stage", Repeated),
    ("progress", Progress),
    ("log", LogLine),
    ("health", HealthChanged),  # A new kind goes last, so that an older `Last-Event-ID` keeps its meaning.
]
_STREAMS = {kind.STREAM for _, kind in _KINDS}
_POLL_SECONDS = 0.5
_POLLS_TO_A_PING = 30
_MOST_STREAMS = 50


async def events(call: Call) -> web.StreamResponse:
    """Stream its `status`, `health`, `stage`, `progress` and `log` events, from the first or from `Last-Event-ID`."""
    gateway = call.gateway
    named = (await call.own()).submission_id
    name = call.caller.name
    if gateway.watching[name] >= _MOST_STREAMS:
        raise HttpError(429, "too_many_streams", f"A caller may have {_MOST_STREAMS} streams open.", retry_after=5)
    parts = call.request.headers.get("Last-Event-ID", "").split("-")
    resumes = len(parts) <= len(_KINDS) and all(part.isdecimal() and len(part) < 19 for part in parts)
    cursors = [int(part) for part in parts] if resumes else []
    cursors += [0] * (len(_KINDS) - len(cursors))
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream", "X-Accel-Buffering": "no"})
    gateway.watching[name] += 1
    try:
        await response.prepare(call.request)
        idle = 0
        ends = dict[str, int]()
        while not gateway.closing.is_set():
            before = ends
            ends = {stream: await gateway.bus.end_of(stream) for stream in _STREAMS}
            news = await _news(gateway.bus, named, cursors, dict(ends.items() - before.items()))
            for index, seq, event in news:
                cursors[index] = seq
                data = (await call.concealed(event)).decode()
                await response.write(
                    f"event: {_KINDS[index][0]}\nid: {'-'.join(map(str, cursors))}\ndata: {data}\n\n".encode()
                )
            if (idle := 0 if news else idle + 1) % _POLLS_TO_A_PING == 1:
                await response.write(b": waiting\n\n")
            with suppress(TimeoutError):
                await asyncio.wait_for(gateway.closing.wait(), _POLL_SECONDS)
    except (ConnectionError, OutageError):
        pass  # The client has left, or must come back later.
    finally:
        gateway.watching[name] -= 1
    return response


async def _news(bus: Bus, named: str, cursors: list[int], ends: dict[str, int]) -> list[tuple[int, int, Event]]:
    """Statuses and outcomes in the order of their stream, and then the rest.

    Subjects are read one by one. What came after `ends` is left for later, or it could take a cursor past an event
    that came to a subject already read.
    """
    status = await bus.get(StatusChanged, submission_id=named) if ends else None
    news = [
        (index, stored.seq, stored.event)
        for index, (_, kind) in enumerate(_KINDS)
        if status and kind.STREAM in ends
        for place in await _places(bus, kind, named, status.run)
        async for stored in bus.history(kind, after=cursors[index], **place)
        if stored.seq <= ends[kind.STREAM]
    ]
    return sorted(news, key=lambda each: (each[2].STREAM != Event.STREAM, each[2].STREAM, each[1]))


async def _places(bus: Bus, kind: type[Event], named: str, runs: int) -> list[dict[str, object]]:
    """Every subject of that kind which the submission can have, since a wildcard would scan the whole stream."""
    if kind in (StatusChanged, LogLine):
        return [{"submission_id": named}]
    if kind is HealthChanged:
        return [{"submission_id": named, "run": run + 1} for run in range(runs)]
    stages = REPEATABLE if kind is Repeated else tuple(StageName)
    places = [{"submission_id": named, "run": run + 1, "stage": stage} for run in range(runs) for stage in stages]
    if kind is Repeated:
        return [{**place, "take": take} for place in places for take in await rerun_takes(bus, **place)]
    return places


OPERATIONS = [Operation("GET", "/models/{id}/events", events, "text/event-stream")]
