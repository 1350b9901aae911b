from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from seatrial_client.roster import Roster
from seatrial_client.submissions import INTAKE, REQUESTS
from seatrial_common.bus import Bus
from seatrial_common.consumer import Reaction
from seatrial_common.contract.events import HealthChanged, Outcome, Repeated, StatusChanged
from seatrial_common.contract.submission import Created
from seatrial_common.service import Duty, run_service
from seatrial_deployment_manager.blends import keep_blend_health
from seatrial_deployment_manager.census import follow_statuses, keep_census
from seatrial_deployment_manager.intake import Intake
from seatrial_deployment_manager.lifecycle import Lifecycle
from seatrial_deployment_manager.ratings.keeper import keep_ratings
from seatrial_deployment_manager.requests import Requests
from seatrial_deployment_manager.settings import ManagerSettings


@asynccontextmanager
async def wire(settings: ManagerSettings, bus: Bus) -> AsyncIterator[list[Duty]]:
    lifecycle = Lifecycle(bus, settings)
    intake, requests = Intake(bus, settings), Requests(bus, lifecycle)
    await (roster := Roster(bus)).load()
    yield [
        Reaction(INTAKE, Created.SUBJECT, intake.handle, in_order=True, give_up=intake.give_up),
        Reaction(REQUESTS, "submission.requested.>", requests.handle, in_order=True, give_up=requests.give_up),
        Reaction("outcomes", Outcome.at(), lifecycle.on_outcome, slots=8, give_up=lifecycle.give_up_on_outcome),
        Reaction("repeats", Repeated.at(), lifecycle.on_outcome),
        Reaction("releases", StatusChanged.at(), lifecycle.on_status, slots=8),
        Reaction("health", HealthChanged.at(), lifecycle.on_health, slots=8),
        lambda: keep_blend_health(bus, roster),
        lambda: follow_statuses(roster),
        lambda: keep_census(bus, roster),
        lambda: keep_ratings(bus, roster, lifecycle, settings),
    ]


def main() -> None:
    run_service("deployment-manager", ManagerSettings, wire)
