from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from seatrial_common.bus import Bus
from seatrial_common.consumer import Reaction
from seatrial_common.contract.events import Outcome, Repeated, StatusChanged
from seatrial_common.contract.submission import Created
from seatrial_common.service import Duty, run_service
from seatrial_deployment_manager.census import keep_census
from seatrial_deployment_manager.intake import INTAKE, Intake
from seatrial_deployment_manager.lifecycle import Lifecycle
from seatrial_deployment_manager.requests import Requests
from seatrial_deployment_manager.settings import ManagerSettings


@asynccontextmanager
async def wire(settings: ManagerSettings, bus: Bus) -> AsyncIterator[list[Duty]]:
    lifecycle = Lifecycle(bus, settings)
    yield [
        Reaction(INTAKE, Created.SUBJECT, Intake(bus, settings).handle, in_order=True),
        Reaction("requests", "submission.requested.>", Requests(bus, lifecycle).handle, in_order=True),
        Reaction("outcomes", Outcome.at(), lifecycle.on_outcome, slots=8),
        Reaction("repeats", Repeated.at(), lifecycle.on_outcome),
        Reaction("releases", StatusChanged.at(), lifecycle.on_status, slots=8),
        lambda: keep_census(bus),
    ]


def main() -> None:
    run_service("deployment-manager", ManagerSettings, wire)
