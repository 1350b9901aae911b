"""Wires the deployment manager together."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial

import aiohttp

from seatrial_common.commands.submissions import INTAKE, REQUESTS
from seatrial_common.contract.events import HealthChanged, Outcome, Repeated, StatusChanged
from seatrial_common.contract.flow import Flow
from seatrial_common.contract.submission import Created
from seatrial_common.messaging.bus import Bus
from seatrial_common.messaging.skipped import checked_by_repeating
from seatrial_common.messaging.subscriptions import Subscription
from seatrial_common.migration import migrate
from seatrial_common.process.service import Component, run_service
from seatrial_common.queries.flow import MANAGER
from seatrial_common.queries.live import LiveSubmissions
from seatrial_common.queries.policy import variables_of
from seatrial_common.records.scores import Labels
from seatrial_common.stages.registry import Presence
from seatrial_deployment_manager.aliases.canaries import run_canaries
from seatrial_deployment_manager.aliases.fallbacks import watch_aliases
from seatrial_deployment_manager.aliases.requests import AliasRequests
from seatrial_deployment_manager.gauges import report_gauges
from seatrial_deployment_manager.health import keep_health
from seatrial_deployment_manager.intake import Intake
from seatrial_deployment_manager.lifecycle import Lifecycle
from seatrial_deployment_manager.ratings.keeper import keep_ratings
from seatrial_deployment_manager.receivers import follow_receivers
from seatrial_deployment_manager.removed_stages import on_flow_changed
from seatrial_deployment_manager.requests import Requests
from seatrial_deployment_manager.settings import ManagerSettings
from seatrial_deployment_manager.webhooks import webhook_subscriptions

_SNAPSHOT_SECONDS = 5


@asynccontextmanager
async def lifespan(settings: ManagerSettings, bus: Bus) -> AsyncIterator[list[Component]]:
    await migrate(bus, settings)
    await bus.put(variables_of("deployment-manager", settings))
    await (live := LiveSubmissions(bus)).load()
    await (presence := Presence(bus, MANAGER)).announce()
    lifecycle = Lifecycle(bus, settings)
    intake = Intake(bus, settings)
    requests = Requests(bus, lifecycle, AliasRequests(bus, settings))
    reactions = [
        Subscription("outcomes", Outcome.at(), lifecycle.on_outcome, slots=8, give_up=lifecycle.give_up_on_outcome),
        Subscription("repeats", Repeated.at(), lifecycle.on_repeated),
        Subscription("labels", Labels.at(), lifecycle.on_labels),
        Subscription("releases", StatusChanged.at(), lifecycle.on_status, slots=8),
        Subscription("flow", Flow.SUBJECT, partial(on_flow_changed, bus)),
        Subscription("health", HealthChanged.at(), lifecycle.on_health, slots=8),
    ]
    components: list[Component] = [
        Subscription(INTAKE, Created.SUBJECT, intake.handle, in_order=True, give_up=intake.give_up),
        Subscription(REQUESTS, "submission.requested.>", requests.handle, in_order=True, give_up=requests.give_up),
        *map(checked_by_repeating, reactions),
        presence.keep,
        lambda: keep_health(bus, live),
        lambda: _follow_statuses(live),
        lambda: _keep_snapshot(live),
        lambda: report_gauges(bus, live),
        lambda: keep_ratings(bus, live, lifecycle, settings),
        lambda: run_canaries(bus, settings),
        lambda: watch_aliases(bus, settings),
    ]
    async with aiohttp.ClientSession(cookie_jar=aiohttp.DummyCookieJar(), trust_env=True) as session:
        if "webhooks" in settings.model_fields_set:
            components += await webhook_subscriptions(bus, session, settings)
        else:
            components.append(lambda: follow_receivers(bus, session, settings))
        yield components


async def _follow_statuses(live: LiveSubmissions) -> None:
    async for _ in live.follow():
        pass


async def _keep_snapshot(live: LiveSubmissions) -> None:
    saved = 0
    while True:
        if live.seq != saved:
            saved = live.seq
            await live.save()
        await asyncio.sleep(_SNAPSHOT_SECONDS)


def main() -> None:
    run_service("deployment-manager", ManagerSettings, lifespan)
