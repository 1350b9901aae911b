"""Reacts when an operator removes a stage."""

from contextlib import suppress
from functools import partial

import structlog
from nats.js.errors import NotFoundError

from seatrial_common.contract.base import Event
from seatrial_common.contract.flow import Flow
from seatrial_common.messaging.bus import Bus
from seatrial_common.messaging.subscriptions import Delivery
from seatrial_common.queries.flow import current_flow
from seatrial_common.queries.live import LiveSubmissions
from seatrial_common.records.readiness import consumer_name
from seatrial_common.stages.announcements import announce_ready_stages

log = structlog.get_logger()


async def on_flow_changed(bus: Bus, delivery: Delivery) -> None:
    """Let the live runs that wait for a removed stage go on without it, and delete that stage's consumer."""
    flow = delivery.read(Flow)
    earlier = [each.event async for each in bus.history(Flow) if each.seq < delivery.seq]
    removed = earlier[-1].by_name.keys() - flow.by_name.keys() if earlier else set()
    if not removed:
        return
    await (live := LiveSubmissions(bus)).load()
    for status in live.statuses.values():
        await announce_ready_stages(bus, status.submission_id, status.run)
    for name in removed - (await current_flow(bus)).by_name.keys():
        log.info("Deleting the consumer of a removed stage", stage=name)
        with suppress(NotFoundError):
            await bus.retry_during_outage(partial(bus.js.delete_consumer, Event.STREAM, consumer_name(name)))
