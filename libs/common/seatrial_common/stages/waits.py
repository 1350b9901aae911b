"""The times at which no worker has a stage: how they show in a run's progress and in its trace."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime

from seatrial_common.contract.base import now
from seatrial_common.stages.run import Run
from seatrial_common.telemetry import tracing


@dataclass(frozen=True)
class Wait:
    cause: str
    """`queue`, `gpus`, `retry`, `outage` and the like."""
    since: datetime

    def end(self, run: Run, parent: Mapping[str, str]) -> None:
        """Gives it a span beside the attempts'. It may have begun in another process, which is why none was open."""
        name = f"{run.stage} waits: {self.cause}"
        tracing.record(name, self.since, now(), parent, submission_id=run.id, run=run.number, waiting=self.cause)
