"""The route that streams a submission's events as server-sent events."""

import asyncio
from contextlib import suppress

from aiohttp import web

from seatrial_common.contract.events import StatusChanged
from seatrial_common.errors import OutageError
from seatrial_common.process.http import HttpError
from seatrial_common.queries.timeline import Timeline
from seatrial_gateway.routing import Operation, RequestContext

_POLL_SECONDS = 0.5
_POLLS_PER_PING = 30
_MAX_STREAMS = 50


async def events(context: RequestContext) -> web.StreamResponse:
    """Stream its `status`, `health`, `stage`, `progress` and `log` events, from the first or from `Last-Event-ID`."""
    gateway = context.gateway
    status = await context.own_submission()
    name = context.caller.name
    if gateway.open_event_streams[name] >= _MAX_STREAMS:
        raise HttpError(429, "too_many_streams", f"A caller may have {_MAX_STREAMS} streams open.", retry_after=5)
    timeline = Timeline(gateway.bus, status.submission_id, context.request.headers.get("Last-Event-ID", ""))
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream", "X-Accel-Buffering": "no"})
    gateway.open_event_streams[name] += 1
    try:
        await response.prepare(context.request)
        idle = 0
        while not gateway.closing.is_set():
            await gateway.access.identify(context.request)  # The stream ends if its key is revoked, or expires.
            for kind, cursor, event in (new_events := await timeline.read_new()):
                status = event if isinstance(event, StatusChanged) else status  # It may be of a new run.
                data = (await context.json_for_caller(event, status)).decode()
                await response.write(f"event: {kind}\nid: {cursor}\ndata: {data}\n\n".encode())
            if (idle := 0 if new_events else idle + 1) % _POLLS_PER_PING == 1:
                await response.write(b": waiting\n\n")
            with suppress(TimeoutError):
                await asyncio.wait_for(gateway.closing.wait(), _POLL_SECONDS)
    except (ConnectionError, OutageError, HttpError):
        pass  # The client has left, or must come back later.
    finally:
        gateway.open_event_streams[name] -= 1
    return response


OPERATIONS = [Operation("GET", "/models/{id}/events", events, "text/event-stream")]
