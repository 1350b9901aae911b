"""Names of the first release that have no direct successor. Each is a thin layer over today's code."""

from collections.abc import Callable
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import Any

from seatrial_common.contract.events import Outcome, RunEvent, StageName
from seatrial_common.contract.flow import DEPLOYED, Flow
from seatrial_common.contract.status import Status
from seatrial_common.contract.status import Trigger as StatusTrigger
from seatrial_common.messaging import consumer
from seatrial_common.messaging.bus import Bus
from seatrial_common.messaging.subscriptions import Subscription
from seatrial_common.settings import ServiceSettings
from seatrial_common.stages import stage, triggers, worker

_FLOW = Flow()
_STAGES = {StageName(name): declaration for name, declaration in _FLOW.by_name.items()}

GATES = tuple(name for name, each in _STAGES.items() if each.gate or each.deferred)
MEASURES = tuple(name for name, each in _STAGES.items() if each.deferred or each.after == DEPLOYED)
REPEATABLE = tuple(name for name, each in _STAGES.items() if each.repeatable)


@dataclass(frozen=True)
class Cue:
    kind: type[RunEvent]
    subject: str
    during: tuple[Status, ...]

    def starts(self, event: RunEvent) -> bool:
        trigger = triggers.Trigger("", self.kind, self.subject, getattr(event, "status", None))
        wanted = trigger.status is None or trigger.status in self.during
        return wanted and trigger.may_start(event) and getattr(event, "outcome", None) != "skipped"


CUES = {
    name: Cue(first.kind, first.subject, _FLOW.wanted_while(name))
    for name, declaration in _STAGES.items()
    for first in triggers.triggers_of(declaration)[:1]
}


class Stage(stage.Stage):
    def __init__(
        self,
        name: StageName,
        work: stage.Work,
        slots: int,
        cleanup: stage.Cleanup | None = None,
        admit: stage.Admit | None = None,
        **others: Any,
    ) -> None:
        """`others` is what `dataclasses.replace` passes on."""
        others.pop("declaration", None)
        super().__init__(name, _STAGES[name], work, slots, cleanup=cleanup, admit=admit, **others)


def reactions(stage: stage.Stage, bus: Bus, settings: ServiceSettings) -> list[Subscription]:
    return worker.subscriptions_of(stage, _FLOW, bus, settings)


class Consumer(consumer.Consumer):
    def __init__(self, bus: Bus, reaction: Subscription, settings: ServiceSettings) -> None:
        super().__init__(bus, reaction, settings)

    async def run(self) -> None:
        await consumer.consume(self._bus, [self])


def trigger_of(outcome: Outcome) -> StatusTrigger | None:
    if outcome.outcome != "completed":
        return StatusTrigger.STAGE_FAILED if outcome.outcome == "failed" and outcome.stage in GATES else None
    if outcome.stage == StageName.TEARDOWN:
        return StatusTrigger.TORN_DOWN
    return StatusTrigger.CHECK_PASSED if outcome.stage in _FLOW.last_gates else None


# What follows belongs to packages that lie above this one, so it names them only when it is called.


def validate(data: bytes, settings: Any) -> Any:
    return resolve_name("seatrial_deployment_manager.validation:CreatedMessage").parse(data, settings).valid()


def request_id_of(data: bytes) -> Any:
    return resolve_name("seatrial_deployment_manager.validation:CreatedMessage").unparsed(data).text("request_id")


async def find(bus: Bus, typed: str) -> Any:
    return await _client(bus).report(typed)


async def reply(bus: Bus, submission_id: str, request: Any) -> Any:
    return await _client(bus).predict(submission_id, request)


async def follow(bus: Bus, submission_id: str, until: Callable[[Any], bool], after: int = 0) -> Any:
    follow_run = resolve_name("seatrial_cli.follow:follow_run")
    return await follow_run(_client(bus), submission_id, until, after)


def _client(bus: Bus) -> Any:
    return resolve_name("seatrial._nats:NatsClient")(bus)
