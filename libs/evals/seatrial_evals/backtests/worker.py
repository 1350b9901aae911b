"""Answers each request for a backtest with a report. After a restart it goes on from the grades that it has saved."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import partial

from seatrial_common.contract.backtests import Backtest, CandidateResult, Running
from seatrial_common.contract.base import now
from seatrial_common.contract.events import Health, Reason, StageName
from seatrial_common.contract.results import ProfileResult
from seatrial_common.contract.status import Status
from seatrial_common.errors import FinalError, NotReadyError, as_seatrial_error
from seatrial_common.messaging.bus import Bus, is_outage
from seatrial_common.messaging.saved_work import SavedWork
from seatrial_common.messaging.subscriptions import Delivery, RetryAfter, Subscription
from seatrial_common.queries.health import health_of
from seatrial_common.queries.outcomes import current_outcome
from seatrial_common.queries.policy import stored_policy
from seatrial_common.queries.providers import price_of
from seatrial_common.queries.submissions import read_status
from seatrial_common.records.backtests import BacktestEnded, BacktestProgress, BacktestRequested
from seatrial_common.settings import WorkerSettings
from seatrial_common.stages import cores
from seatrial_common.stages.claims import Kind
from seatrial_common.stages.endpoint_client import EndpointClient
from seatrial_common.stages.run import Run
from seatrial_evals.backtests.candidates import RewardJudge
from seatrial_evals.backtests.costs import Pricing, running_figures
from seatrial_evals.backtests.judges import Judge, PairwiseJudge
from seatrial_evals.backtests.replay import MAX_FAILURES_IN_A_ROW, Replay, require_deployed
from seatrial_evals.backtests.sample import Sample, draw_sample
from seatrial_evals.backtests.summary import summarize
from seatrial_evals.rubric import RubricSettings, charged_judge
from seatrial_inference.discovery import deployed_client
from seatrial_log.log import Log

_NAME = "backtest"
_SLOTS = 2
_LIFETIME = timedelta(days=1)
_MAX_WAIT_SECONDS = 5


class _QuietRun(Run):
    """A candidate's run that reports no progress, since a backtest is not one of its stages."""

    async def progress(self, *_arguments: object, **_options: object) -> None:
        pass


@dataclass(frozen=True)
class Backtester:
    bus: Bus
    settings: WorkerSettings
    rubrics: RubricSettings
    log: Log

    def subscription(self) -> Subscription:
        subject = BacktestRequested.at()
        return Subscription(_NAME, subject, self._handle, _SLOTS, give_up=self._fail, is_finished=self._has_ended)

    async def _handle(self, delivery: Delivery) -> RetryAfter | None:
        if await self._has_ended(delivery):
            return None
        backtest = delivery.read(BacktestRequested)
        deadline = asyncio.timeout((backtest.until + _LIFETIME - now()).total_seconds())
        try:
            async with deadline:
                await self.bus.append_once(await self._report(backtest))
        except Exception as cause:
            error = as_seatrial_error(cause)
            if deadline.expired():
                error = FinalError("deadline_exceeded", "The backtest did not end within a day.", "Sample fewer.")
            elif is_outage(cause) or error.code == "internal_error":
                raise
            if isinstance(error, NotReadyError):
                await self._show(backtest, f"Waiting: {error.message}")
                return RetryAfter(min(_MAX_WAIT_SECONDS, self.settings.retry_delay_max))
            await self._fail(delivery, error.reason())
        return None

    async def _has_ended(self, delivery: Delivery) -> bool:
        backtest = delivery.read(BacktestRequested)
        return await self.bus.exists(BacktestEnded, alias=backtest.alias, id=backtest.id)

    async def _fail(self, delivery: Delivery, reason: Reason) -> None:
        fields = vars(delivery.read(BacktestRequested)) | {"status": "failed", "reason": reason}
        await self.bus.append_once(BacktestEnded(**fields))

    async def _show(self, backtest: Backtest, message: str) -> None:
        await self.bus.put(BacktestProgress(id=backtest.id, message=message))

    async def _report(self, backtest: Backtest) -> BacktestEnded:
        saved = SavedWork(self.bus, backtest.id)
        sample = await saved.once("sample", Sample, partial(draw_sample, self.log, backtest))
        backtest = await saved.once("plan", Backtest, partial(self._plan, backtest, sample))
        results = [
            await saved.once(each, CandidateResult, partial(self._result, backtest, sample, each))
            for each in backtest.candidates
        ]
        notes = list(backtest.notes)
        if backtest.judge is None:
            notes.append(
                "There is neither a judge nor a reward model, so only structure was compared: tool calls, JSON, "
                "labels, and text that is word for word the same. To compare free text, set SEATRIAL_RUBRIC_URL."
            )
        return BacktestEnded(**vars(backtest) | {"status": "done", "results": results, "notes": notes})

    async def _plan(self, backtest: Backtest, sample: Sample) -> Backtest:
        """Choose the judge, and add the figures of the recorded replies."""
        reward_of = None if self.rubrics.rubric_url else await self._with_reward_model(backtest)
        measured = [each.measurement for each in sample.requests]
        recorded = running_figures(measured, await self._pricing(backtest.incumbent), sample.requests_per_month)
        notes = list(sample.notes)
        if reward_of in backtest.candidates and reward_of != backtest.incumbent:
            notes.append(f"The reward model is that of {reward_of}, and may favour that candidate's replies.")
        plan = {
            "sampled": len(sample.requests),
            "requests_per_month": sample.requests_per_month,
            "judge": "rubric" if self.rubrics.rubric_url else "reward" if reward_of else None,
            "reward_of": reward_of,
            "recorded": recorded,
            "notes": notes,
        }
        return backtest.model_copy(update=plan)

    async def _with_reward_model(self, backtest: Backtest) -> str | None:
        """Return the first of the incumbent and the candidates that has a reward model and is in service."""
        for each in (backtest.incumbent, *backtest.candidates):
            status = await read_status(self.bus, each)
            health = await health_of(self.bus, status)
            is_in_service = status.status is Status.DEPLOYED and not (health and health.health is Health.UNHEALTHY)
            if status.kind == "model" and is_in_service and (await self._run_of(each)).submission.reward_repo:
                return each
        return None

    async def _result(self, backtest: Backtest, sample: Sample, candidate: str) -> CandidateResult:
        async with self._judge(backtest) as judge:
            run, on_progress = await self._run_of(candidate), partial(self._show, backtest)
            is_gate = backtest.alias in (await stored_policy(self.bus)).backtests
            run_step = cores.run_at_once if run.submission.provider else cores.Measurement(run, Kind.TIMING, is_gate)
            replay = Replay(backtest, run, judge, self.log, self.settings, on_progress, run_step)
            replayed = await replay.replay_all(sample.requests)
        grades = [(it.user, each.grade) for it, each in zip(sample.requests, replayed, strict=False) if each.grade]
        result = summarize(candidate, grades, backtest.margin)
        notes = list(result.notes)
        if left_out := len(replayed) - len(grades):
            notes.append(f"{left_out} requests were left out: the recorded reply is empty, gone, or its own.")
        if len(replayed) < len(sample.requests):
            notes.append(f"It was sent no more requests after it had failed {MAX_FAILURES_IN_A_ROW} in a row.")
        measured = [each.measurement for each in replayed if each.measurement]
        pricing = await self._pricing(candidate)
        if backtest.recorded.cost_basis == "latency":  # The incumbent was given no gain from batching either.
            pricing = replace(pricing, profile=None)
        figures = running_figures(measured, pricing, sample.requests_per_month)
        cheaper = _is_cheaper(figures, backtest.recorded)
        return result.model_copy(update={**vars(figures), "cheaper": cheaper, "notes": notes})

    @asynccontextmanager
    async def _judge(self, backtest: Backtest) -> AsyncIterator[Judge | None]:
        if backtest.judge == "rubric":
            async with await charged_judge(self.bus, self.settings, backtest.by, self.rubrics) as client:
                yield PairwiseJudge(client)
        elif backtest.reward_of:
            await require_deployed(run := await self._run_of(backtest.reward_of))
            async with deployed_client(run, self.settings.predictor_host) as predictor:
                yield RewardJudge(EndpointClient(predictor.endpoint, predictor.api_key))
        else:
            yield None

    async def _run_of(self, submission_id: str) -> Run:
        return await _QuietRun.of(self.bus, self.settings, await read_status(self.bus, submission_id), _NAME)

    async def _pricing(self, submission_id: str) -> Pricing:
        if (await read_status(self.bus, submission_id)).kind == "blend":
            return Pricing()
        run = await self._run_of(submission_id)
        if run.submission.provider:
            price = await price_of(self.bus, submission_id)
            return Pricing(per_token=(price.cost(1, 0), price.cost(0, 1)) if price else None)
        profiled = await current_outcome(self.bus, StageName.PROFILE, run.id, run.number)
        profile = ProfileResult.model_validate(profiled.event.result) if profiled and profiled.event.result else None
        return Pricing(per_hour=run.hardware.price_per_hour, profile=profile)


def _is_cheaper(ours: Running, theirs: Running) -> bool | None:
    if ours.cost_per_month is None or theirs.cost_per_month is None:
        return None
    return ours.cost_per_month < theirs.cost_per_month
