"""Counts what a stage has spent. JetStream's delivery count cannot: waits and restarts raise it too."""

import random
import secrets
from collections.abc import Callable

from seatrial_common.contract.events import RunEvent
from seatrial_common.run import Run
from seatrial_common.settings import ServiceSettings
from seatrial_common.stored import Stored


class Attempts(RunEvent):
    SUBJECT = "seatrial.attempts.{stage}.{submission_id}.{run}"
    STREAM = "ATTEMPTS"

    stage: str
    uid: str
    worker: str | None = None
    """Set while a worker is at it. The next one to find it set knows that that worker died."""
    failures: int = 0
    crashes: int = 0


class Ledger:
    def __init__(self, run: Run) -> None:
        self._run = run
        self._worker = secrets.token_hex(16)
        stage = run.stage if run.take is None else f"{run.stage}-{run.take}"
        self._blank = Attempts(submission_id=run.id, run=run.number, stage=stage, uid=run.submission.uid)
        self._opened: Attempts | None = None

    async def open(self) -> Attempts:
        def start(last: Attempts) -> Attempts | None:
            if last.worker == self._worker:
                return None
            return last.model_copy(update={"worker": self._worker, "crashes": last.crashes + bool(last.worker)})

        self._opened = self._opened or await self._change(None, start)
        return self._opened

    async def close(self, *, failed: bool = False) -> Attempts:
        def end(last: Attempts) -> Attempts | None:
            if last.worker != self._worker:
                return None
            return last.model_copy(update={"worker": None, "failures": last.failures + failed})

        return await self._change(await self._run.bus.last(Attempts, **vars(self._blank)), end)

    async def _change(self, seen: Stored[Attempts] | None, decide: Callable[[Attempts], Attempts | None]) -> Attempts:
        bus, blank = self._run.bus, self._blank
        stored = await bus.update_from(seen, lambda last: decide(last if last and last.uid == blank.uid else blank))
        return stored.event if stored else blank


def backoff(failures: int, settings: ServiceSettings) -> float:
    """Doubles with each failure up to a ceiling, less a random share so that retries spread out."""
    ceiling = min(settings.retry_delay_max, settings.retry_delay * 2.0 ** min(failures - 1, 30))
    return ceiling * random.uniform(0.5, 1)
