"""Counts what a stage has spent. JetStream's delivery count cannot: waits and restarts raise it too."""

from collections.abc import Callable
from datetime import datetime

from seatrial_common.contract.base import now
from seatrial_common.contract.events import RunEvent
from seatrial_common.messaging.stored import Stored
from seatrial_common.messaging.tokens import unique_token
from seatrial_common.stages.run import Run
from seatrial_common.stages.waits import Wait


class Attempts(RunEvent):
    SUBJECT = "seatrial.attempts.{stage}.{submission_id}.{run}"
    STREAM = "ATTEMPTS"

    stage: str
    uid: str
    worker: str | None = None
    """Set while a worker is at it. The next one to find it set knows that that worker died."""
    failures: int = 0
    crashes: int = 0
    waiting: str | None = None
    waiting_since: datetime | None = None
    """When the attempts began to end in that wait."""
    idle: Wait | None = None
    """For the trace: why no worker has the stage, or what it will have waited for if this one is lost."""

    @property
    def waited(self) -> float:
        return (now() - self.waiting_since).total_seconds() if self.waiting_since else 0


class AttemptLog:
    def __init__(self, run: Run) -> None:
        self._run = run
        self._worker = unique_token()
        stage = run.stage if run.take is None else f"{run.stage}-{run.take}"
        self._blank = Attempts(submission_id=run.id, run=run.number, stage=stage, uid=run.submission.uid)
        self._opened: Attempts | None = None

    async def open(self) -> Attempts:
        def start(last: Attempts) -> Attempts | None:
            if last.worker == self._worker:
                return None
            crashes = last.crashes + bool(last.worker)
            return last.model_copy(update={"worker": self._worker, "crashes": crashes, "idle": Wait("restart", now())})

        self._opened = self._opened or await self._change(None, start)
        return self._opened

    async def close(self, *, failed: bool = False, waiting: str | None = None) -> Attempts:
        def end(last: Attempts) -> Attempts | None:
            if last.worker != self._worker:
                return None
            since = waiting and (last.waiting_since if last.waiting == waiting else now())
            ended = {"worker": None, "failures": last.failures + failed, "waiting": waiting, "waiting_since": since}
            return last.model_copy(update=ended)

        return await self._change(await self._run.bus.last(Attempts, **vars(self._blank)), end)

    async def wait_on_record(self) -> Wait | None:
        last = await self._run.bus.get(Attempts, **vars(self._blank))
        return last.idle if last and last.uid == self._blank.uid else None

    async def begin_wait(self, cause: str) -> None:
        wait = Wait(cause, now())
        seen = await self._run.bus.last(Attempts, **vars(self._blank))
        await self._change(seen, lambda last: None if last.idle == wait else last.model_copy(update={"idle": wait}))

    async def _change(self, seen: Stored[Attempts] | None, decide: Callable[[Attempts], Attempts | None]) -> Attempts:
        bus = self._run.bus
        blank = self._blank
        stored = await bus.update_from(seen, lambda last: decide(last if last and last.uid == blank.uid else blank))
        return stored.event if stored else blank
