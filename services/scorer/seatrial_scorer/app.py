from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial

from seatrial import stage
from seatrial_common.contract.repos import is_s3
from seatrial_common.contract.suites import EVALUATE
from seatrial_common.messaging.bus import Bus
from seatrial_common.process.service import Component, run_service
from seatrial_common.queries.flow import current_flow
from seatrial_common.storage.store import Store
from seatrial_evals.stage import evaluate_stage
from seatrial_scorer.judges.labelled import load_examples
from seatrial_scorer.scenarios import load_scenarios
from seatrial_scorer.settings import ScorerSettings
from seatrial_scorer.stage import score
from seatrial_scorer.suite_versions import publish_suite_versions


@asynccontextmanager
async def lifespan(settings: ScorerSettings, bus: Bus) -> AsyncIterator[list[Component]]:
    if settings.scenarios and not is_s3(settings.scenarios):
        load_scenarios(settings.scenarios)  # A bad row is named as the service starts.
    if settings.judge_examples and not is_s3(settings.judge_examples):
        load_examples(settings.judge_examples)
    store = Store(settings)
    scoring = stage("score", after="deployed", slots=settings.score_slots)
    stages: list[Component] = [scoring(partial(score, settings=settings, store=store))]
    # Once it is declared, runs wait for it, even if the last suite has been taken away.
    if settings.suites or EVALUATE in (await current_flow(bus)).by_name:
        stages.append(evaluate_stage(settings.suites, settings, store, settings.score_slots, settings.judge_submission))
        stages.append(lambda: publish_suite_versions(bus, settings.suites))
    yield stages


def main() -> None:
    run_service("scorer", ScorerSettings, lifespan)
