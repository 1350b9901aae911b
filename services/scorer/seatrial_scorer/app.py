from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial

from seatrial_common.bus import Bus
from seatrial_common.contract.events import StageName
from seatrial_common.harness import Stage
from seatrial_common.service import Duty, run_service
from seatrial_scorer.score import score
from seatrial_scorer.settings import ScorerSettings


@asynccontextmanager
async def wire(settings: ScorerSettings, _bus: Bus) -> AsyncIterator[list[Duty]]:
    yield [Stage(StageName.SCORE, partial(score, settings=settings), settings.score_slots)]


def main() -> None:
    run_service("scorer", ScorerSettings, wire)
