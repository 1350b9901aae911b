"""Wires up the deployer: its two stages, the server controller and the background loops."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial

from seatrial import stage
from seatrial_common.contract.events import StatusChanged, Wake
from seatrial_common.messaging.bus import Bus
from seatrial_common.messaging.subscriptions import Subscription
from seatrial_common.migration import migrate
from seatrial_common.process.service import Component, run_service
from seatrial_common.storage.store import Store
from seatrial_deployer.controller import Controller
from seatrial_deployer.costs import CostMeter
from seatrial_deployer.gauges import report_pools
from seatrial_deployer.hub_tokens import forget_token
from seatrial_deployer.settings import DeployerSettings
from seatrial_deployer.stages import Deployments
from seatrial_deployer.sweep import Sweeper
from seatrial_runtimes.budget import Budget
from seatrial_runtimes.factory import open_runtime
from seatrial_runtimes.gpus import budgets


@asynccontextmanager
async def lifespan(settings: DeployerSettings, bus: Bus) -> AsyncIterator[list[Component]]:
    await migrate(bus, settings)
    async with open_runtime(settings) as runtime:
        budget = Budget(bus, budgets(settings))
        store = Store(settings)
        controller = Controller(bus, runtime, budget, store, settings)
        deployments = Deployments(controller, runtime, budget, store, settings)
        deploy = stage(
            "deploy",
            after="quantize",
            gate=True,
            waits_for_gates=True,
            uses_model=False,
            repeatable=False,
            slots=settings.deploy_slots,
            admit=deployments.admit,
        )
        teardown = stage(
            "teardown",
            after="released",
            repeatable=False,
            uses_model=False,
            retry_until_done=True,
            slots=4,
        )
        yield [
            deploy(deployments.deploy),
            teardown(deployments.teardown),
            Subscription("tokens", StatusChanged.at(), partial(forget_token, bus, runtime), slots=4),
            Subscription("wake", Wake.at(), controller.handle_wake, slots=64),
            controller.run,
            Sweeper(bus, runtime, budget).run,
            CostMeter(bus, runtime, settings).run,
            lambda: report_pools(budget),
        ]


def main() -> None:
    run_service("deployer", DeployerSettings, lifespan)
