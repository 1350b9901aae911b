from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial

from seatrial import stage
from seatrial_common.contract.repos import is_s3
from seatrial_common.messaging.bus import Bus
from seatrial_common.process.service import Component, run_service
from seatrial_common.storage.store import Store
from seatrial_scorer.scenarios import load_scenarios
from seatrial_scorer.settings import ScorerSettings
from seatrial_scorer.stage import score


@asynccontextmanager
async def lifespan(settings: ScorerSettings, _bus: Bus) -> AsyncIterator[list[Component]]:
    if settings.scenarios and not is_s3(settings.scenarios):
        load_scenarios(settings.scenarios)  # A bad row is named as the service starts.
    scoring = stage("score", after="deployed", slots=settings.score_slots)
    yield [scoring(partial(score, settings=settings, store=Store(settings)))]


def main() -> None:
    run_service("scorer", ScorerSettings, lifespan)
