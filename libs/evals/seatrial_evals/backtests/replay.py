"""Replays a sample on one candidate, one request at a time, and saves each grade."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from seatrial_common.contract.backtest_replies import BacktestReplyRow
from seatrial_common.contract.backtests import Backtest
from seatrial_common.contract.base import Record
from seatrial_common.contract.request_log import RequestRow
from seatrial_common.contract.status import Status
from seatrial_common.errors import PlatformError, SubmissionError
from seatrial_common.messaging.retries import backoff
from seatrial_common.messaging.saved_work import SavedWork, key_of
from seatrial_common.settings import WorkerSettings
from seatrial_common.stages.cores import StepRunner
from seatrial_common.stages.endpoint_client import EndpointClient
from seatrial_common.stages.run import Run
from seatrial_evals.backtests.candidates import Answer, ask, for_a_provider
from seatrial_evals.backtests.costs import Measurement
from seatrial_evals.backtests.grading import Case, Grade, grade
from seatrial_evals.backtests.judges import Judge
from seatrial_evals.backtests.sample import Sampled, read_cases
from seatrial_evals.backtests.structure import Reply, match
from seatrial_inference.discovery import deployed_client
from seatrial_log.log import Log
from seatrial_log.transit import Publisher

_BATCH = 25
"""The requests that are read from the log at once. Text that is erased before its batch begins is not sent."""
MAX_FAILURES_IN_A_ROW = 20


class Replayed(Record):
    """The result for one sampled request. It has no grade if the request was left out."""

    grade: Grade | None = None
    measurement: Measurement | None = None


@dataclass(frozen=True)
class Replay:
    backtest: Backtest
    run: Run
    judge: Judge | None
    log: Log
    settings: WorkerSettings
    on_progress: Callable[[str], Awaitable[None]]
    run_step: StepRunner

    async def replay_all(self, sample: list[Sampled]) -> list[Replayed]:
        """Return the result for each request, in order. It stops early if the candidate fails every time."""
        saved = SavedWork(self.run.bus, self.backtest.id)
        done = list[Replayed]()
        while len(done) < len(sample) and (earlier := await saved.get(self._key(sample[len(done)]), Replayed)):
            done.append(earlier)
        while not _keeps_failing(done) and (batch := sample[len(done) : len(done) + _BATCH]):
            await require_deployed(self.run)
            await self.on_progress(f"{self.run.id} has had {len(done)} of {len(sample)} requests")
            cases = await read_cases(self.log, [each.id for each in batch])
            async with deployed_client(self.run, self.settings.predictor_host) as predictor:
                client = EndpointClient(predictor.endpoint, predictor.api_key)
                for each in batch:
                    if not _keeps_failing(done):
                        work = partial(self._replay, client, cases.get(each.id))
                        done.append(await saved.once(self._key(each), Replayed, work))
        return done

    def _key(self, request: Sampled) -> str:
        return key_of(self.run.id, request.id)

    async def _replay(self, client: EndpointClient, found: tuple[RequestRow, Case] | None) -> Replayed:
        if found is None:
            return Replayed()
        row, case = found
        if self.run.id in (row.model, row.member) and self.run.id != self.backtest.incumbent:
            return Replayed()  # A canary or a fallback would agree with itself.
        request = for_a_provider(case.request, row.route) if self.run.submission.provider else case.request
        answer = await self._ask(client, request)
        reply = Reply.of(answer.message) if answer.message else None
        graded = await self._grade(case, reply)
        if reply is None or graded.corrected or match(reply, case.recorded) != "same":
            shown = BacktestReplyRow(
                id=f"{self.backtest.id}.{self.run.id}.{row.id}",
                backtest_id=self.backtest.id,
                request_id=row.id,
                candidate=self.run.id,
                outcome=graded.outcome,
                reply=answer.message,
                failure=answer.failure,
                **row.model_dump(include={"time", "user", "expires_at"}),
            )
            await Publisher(self.run.bus).publish([shown])
        return Replayed(grade=graded, measurement=answer.measurement)

    async def _ask(self, client: EndpointClient, request: Mapping[str, Any]) -> Answer:
        """Ask the candidate, and again while it is busy. If its predictor has gone, this raises NotReadyError."""
        run = self.run
        for tries in range(1, self.settings.max_attempts + 1):
            answer = await self.run_step(
                partial(ask, client, run.id, request, run.hardware.mesh_timeout, self.backtest.by)
            )
            if answer.retry_after is None:
                break
            await asyncio.sleep(max(answer.retry_after, backoff(tries, self.settings)))
            await require_deployed(run)
            async with deployed_client(run, self.settings.predictor_host) as predictor:
                client = EndpointClient(predictor.endpoint, predictor.api_key)
        return answer

    async def _grade(self, case: Case, reply: Reply | None) -> Grade:
        for tries in range(1, self.settings.max_attempts):
            try:
                return await grade(case, reply, self.judge)
            except* PlatformError:
                await asyncio.sleep(backoff(tries, self.settings))
        return await grade(case, reply, self.judge)


async def require_deployed(run: Run) -> None:
    status = await run.status()
    if (status.run, status.status) != (run.number, Status.DEPLOYED):
        message = f"{run.id} was taken out of service during the backtest."
        raise SubmissionError("not_deployed", message, "Run the backtest again once it is deployed.")


def _keeps_failing(done: list[Replayed]) -> bool:
    last = [each.grade.outcome for each in done[-2 * MAX_FAILURES_IN_A_ROW :] if each.grade][-MAX_FAILURES_IN_A_ROW:]
    return last == ["failed"] * MAX_FAILURES_IN_A_ROW
