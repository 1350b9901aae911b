from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial

from seatrial import stage
from seatrial_common.contract.repos import is_s3
from seatrial_common.messaging.bus import Bus
from seatrial_common.process.service import Component, run_service
from seatrial_common.queries.policy import variables_of
from seatrial_common.records.suites import RubricJudge
from seatrial_common.storage.store import Store
from seatrial_evals.backtests.worker import Backtester
from seatrial_log.log import Log
from seatrial_scorer.evaluation import evaluation_components
from seatrial_scorer.judges.labelled import load_examples
from seatrial_scorer.scenarios import load_scenarios
from seatrial_scorer.settings import ScorerSettings
from seatrial_scorer.stage import score


@asynccontextmanager
async def lifespan(settings: ScorerSettings, bus: Bus) -> AsyncIterator[list[Component]]:
    if settings.scenarios and not is_s3(settings.scenarios):
        load_scenarios(settings.scenarios)  # A bad row is named as the service starts.
    if settings.judge_examples and not is_s3(settings.judge_examples):
        load_examples(settings.judge_examples)
    store = Store(settings)
    scoring = stage("score", after="deployed", slots=settings.score_slots)
    await bus.put(variables_of("scorer", settings))
    await bus.put(RubricJudge(is_set=settings.rubric_url is not None))
    backtests = Backtester(bus, settings, settings, Log(settings)).subscription()
    yield [
        backtests,
        scoring(partial(score, settings=settings, store=store)),
        *await evaluation_components(bus, settings, store),
    ]


def main() -> None:
    run_service("scorer", ScorerSettings, lifespan)
