"""Uses a guard model that Seatrial itself serves as the judge. It is named by its submission id."""

import math
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass

from seatrial_common.contract.events import StatusChanged
from seatrial_common.contract.providers import PAYER_HEADER
from seatrial_common.contract.results import QuantizeResult
from seatrial_common.contract.status import Status
from seatrial_common.errors import FinalError, NotReadyError
from seatrial_common.stages.run import Run
from seatrial_inference.discovery import deployed_client
from seatrial_scorer.judges.choice import endpoint_at
from seatrial_scorer.judges.endpoint import Endpoint, open_endpoint
from seatrial_scorer.judges.port import Judge, Turn, Verdict
from seatrial_scorer.settings import ScorerSettings


@dataclass
class _VersionedJudge:
    """Wraps a judge to give it a fixed version."""

    version: str
    inner: Judge

    async def judge(self, turns: Sequence[Turn]) -> list[Verdict]:
        return await self.inner.judge(turns)


def guard_of(settings: ScorerSettings, url: str = "") -> Endpoint:
    """Return the guard's configuration. Without the URL, which may change, it is part of a score's reuse key.

    That is enough, because a submission id always means the same model.
    """
    return endpoint_at(settings, url=url, api="chat", model=settings.judge_submission)


@asynccontextmanager
async def open_guard(scored: Run, settings: ScorerSettings) -> AsyncIterator[Judge]:
    """Yield the deployed guard model as a judge, waking it if it sleeps and keeping it awake meanwhile."""
    guard_id = settings.judge_submission
    status = await scored.bus.get(StatusChanged, submission_id=guard_id)
    remedy = "Deploy it, or correct SEATRIAL_JUDGE_SUBMISSION. Then redeploy."
    fault = f"The judge {guard_id} is {status.status if status else 'no submission'}."
    if status and status.status is Status.PENDING:
        raise NotReadyError("judge_unreachable", fault, remedy, waiting="judge", seconds=math.inf)
    if not (status and status.status is Status.DEPLOYED and status.kind == "model"):
        raise FinalError("judge_unusable", fault, remedy)
    guard = await Run.of(scored.bus, settings, status, scored.stage)
    commit = None if guard.submission.provider else (await guard.result(QuantizeResult)).commit
    async with (
        deployed_client(guard, settings.predictor_host) as client,
        # A hosted guard's owner must not pay for the checks of others' models.
        open_endpoint(guard_of(settings, client.endpoint), client.api_key, {PAYER_HEADER: ""}) as judge,
    ):
        yield _VersionedJudge(f"{guard_id}@{commit[:12]}" if commit else guard.id, judge)
