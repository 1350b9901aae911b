"""Runs a stage's function as its worker would, with no server."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, NoReturn, cast

from pydantic import BaseModel

from seatrial.client import checked
from seatrial_common.contract import names
from seatrial_common.contract.base import M
from seatrial_common.contract.events import Outcome, Progress, Reason
from seatrial_common.contract.hardware import HardwareProfile
from seatrial_common.contract.submission import Created
from seatrial_common.errors import SeatrialError
from seatrial_common.messaging.bus import Bus
from seatrial_common.messaging.subscriptions import RetryAfter
from seatrial_common.settings import HardwareSettings
from seatrial_common.stages.outcomes import checked_result, outcome_of
from seatrial_common.stages.run import Run
from seatrial_common.stages.stage import Failed, Reused, Stage

__all__ = ["Trial", "run_stage", "run_stage_async"]


class Trial(Outcome):
    """The outcome that a worker would have stored after one attempt, with the progress that the stage reported."""

    progress: list[Progress]


async def run_stage_async(
    stage: Stage,
    model_repo: str = "org/model",
    *,
    results: Mapping[str, Mapping[str, Any] | BaseModel] | None = None,
    endpoint: str | None = None,
    token: str | None = None,
    **fields: object,
) -> Trial:
    """Runs one attempt of a stage on a submission with these fields, and returns its outcome.

    A `SeatrialError` becomes a failed outcome, as do a result that cannot be stored and a missed deadline. Any other
    exception is raised, for its traceback. After a `RetryAfter`, the stage is called again at once.

    Args:
        results: What `run.result` gives, by stage.
        endpoint: What `run.endpoint` is, and so what `run.client` calls: a `seatrial serve`, for example.
        token: What `run.token` is: that server's `--api-key`, if it has one.
    """
    created = checked(Created, {"model_repo": None if fields.get("provider") else model_repo, **fields})
    settings = HardwareSettings()
    submission = created.accepted(names.submission_id(created.source, 1), "trial", settings.hardware, 1)
    run = _TrialRun(cast(Bus, _NoBus()), settings, submission, 1, stage.name)
    run.given_results = {name: checked_result(name, result) for name, result in (results or {}).items()}
    run.reported = []
    run.endpoint = endpoint
    run.token = token
    run.timeout = stage.timeout
    try:
        async with run.timed():
            while isinstance(answer := await stage.work(run), RetryAfter):
                await asyncio.sleep(0)
        if isinstance(answer, Failed):
            outcome = outcome_of(run, answer.error.reason(stage.name), True, checked_result(stage.name, answer.result))
        else:
            outcome = outcome_of(
                run, answer if isinstance(answer, Reason | Reused) else checked_result(stage.name, answer)
            )
    except SeatrialError as error:
        outcome = outcome_of(run, error.reason(stage.name), failed=True)
    return Trial(**vars(outcome), progress=run.reported)


def run_stage(
    stage: Stage,
    model_repo: str = "org/model",
    *,
    results: Mapping[str, Mapping[str, Any] | BaseModel] | None = None,
    endpoint: str | None = None,
    token: str | None = None,
    **fields: object,
) -> Trial:
    """Runs one attempt of a stage as `run_stage_async` does, for a test that is not async."""
    return asyncio.run(run_stage_async(stage, model_repo, results=results, endpoint=endpoint, token=token, **fields))


class _TrialRun(Run):
    given_results: dict[str, dict[str, Any]]
    reported: list[Progress]

    @property
    def hardware(self) -> HardwareProfile:
        return super().hardware.model_copy(update={"take_turns": False})

    async def report_of(self, submission_id: str) -> None:
        return None

    async def once(self, key: str, kind: type[M], work: Callable[[], Awaitable[M]]) -> M:
        return await work()

    async def _result_of(self, stage: str) -> dict[str, Any] | None:
        return self.given_results.get(stage)

    async def _publish(self, progress: Progress) -> None:
        self.reported.append(progress)


class _NoBus:
    def __getattr__(self, name: str) -> NoReturn:
        raise RuntimeError("A trial has no bus. Give it `results` and `endpoint`, or test this stage on a stack.")
