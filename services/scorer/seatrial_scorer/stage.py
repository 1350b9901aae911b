"""The `score` stage: open the judge, score the deployed model and store the report."""

import asyncio
import uuid
from contextlib import AsyncExitStack

from seatrial_common.contract.base import Record
from seatrial_common.contract.results import ScoreResult
from seatrial_common.contract.submission import Submission
from seatrial_common.queries.policy import read_policy
from seatrial_common.stages import cores
from seatrial_common.stages.claims import Kind
from seatrial_common.stages.journal import Journal, measure_or_reuse
from seatrial_common.stages.run import Run
from seatrial_common.stages.stage import Reused
from seatrial_common.storage.store import Store
from seatrial_inference.discovery import deployed_client, require_health
from seatrial_scorer.judges.choice import choose, open_judge
from seatrial_scorer.judges.deployed import guard_of, open_guard
from seatrial_scorer.judges.labelled import trial_cases
from seatrial_scorer.scenarios import load_scenarios
from seatrial_scorer.score import SCORING_REVISION, Scoring
from seatrial_scorer.settings import ScorerSettings


async def score(run: Run, settings: ScorerSettings, store: Store) -> Record | Reused:
    policy = run.hardware.score
    scenarios = await asyncio.to_thread(load_scenarios, settings.scenarios)
    chosen = guard_of(settings) if settings.judge_submission else await asyncio.to_thread(choose, settings, policy)

    async def measure(journal: Journal) -> ScoreResult:
        uri = store.uri(f"scores/{run.name}-{run.submission.uid}/{uuid.uuid4().hex[:8]}/report.json")
        async with AsyncExitStack() as stack:
            await require_health(run)  # Checked first, so that a waiting stage does not keep loading the judge.
            run_step = cores.Measurement(run, Kind.SCORE, await _is_required(run))
            await run.progress("Starting the judge")
            with run.span("loading the judge"):
                judge = await stack.enter_async_context(
                    open_guard(run, settings) if settings.judge_submission else open_judge(chosen, settings, run_step)
                )
            client = await stack.enter_async_context(deployed_client(run, settings.predictor_host))
            max_tokens = _explicit_max_tokens(run.submission)
            scoring = Scoring(client, judge, scenarios, policy, journal, run.progress, run_step, max_tokens)
            with run.span("conversations"):
                result, report = await scoring.run(uri)
        await asyncio.to_thread(store.ensure_bucket, uri)
        await asyncio.to_thread(store.put, uri, report.encode())
        return result

    return await measure_or_reuse(run, (SCORING_REVISION, policy, chosen, scenarios.version, trial_cases()), measure)


async def _is_required(run: Run) -> bool:
    """Return whether the model needs its score to stay in service, to get requests or to be promoted."""
    floors = (await read_policy(run.bus)).floors
    return bool(floors.score_floor) or floors.require_score or (await run.status()).required_score is not None


def _explicit_max_tokens(submission: Submission) -> int | None:
    """Return the submission's `max_output_tokens`, if the submitter set it."""
    is_set = "max_output_tokens" in submission.explicit
    return submission.generation_params.max_output_tokens if is_set else None
