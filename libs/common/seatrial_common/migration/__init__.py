"""Brings the streams that an earlier release has left up to today's format, once, when the services start.

This package and `records.converters` are the only code that knows how earlier releases stored things.
"""

from collections.abc import Awaitable, Callable

import structlog

from seatrial_common.messaging.bus import Bus
from seatrial_common.messaging.leases import Lease
from seatrial_common.migration.servers import migrate_servers
from seatrial_common.migration.stage_queues import requeue_stages
from seatrial_common.records.control import Migrated
from seatrial_common.settings import ServiceSettings

log = structlog.get_logger()

Step = Callable[[Bus, ServiceSettings], Awaitable[None]]
"""A step must be safe to repeat, since a service can be killed before it records that the step is done."""

STEPS: dict[str, Step] = {"stage-queues": requeue_stages, "servers": migrate_servers}


async def migrate(bus: Bus, settings: ServiceSettings) -> None:
    """Run each step that has not run on these streams yet. Services that start together wait for the first."""
    for name, step in STEPS.items():
        if await bus.exists(Migrated, step=name):
            continue
        async with Lease(bus, "migration").when_free(0.05):
            if not await bus.exists(Migrated, step=name):
                log.debug("Migrating stored data", step=name)
                await step(bus, settings)
                await bus.append_once(Migrated(step=name))
