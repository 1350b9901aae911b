"""Reads how far a run has come through its flow."""

import asyncio
from dataclasses import dataclass

from seatrial_common.contract.events import Outcome, Released, RunEvent, StatusChanged
from seatrial_common.contract.flow import ACCEPTED, DEPLOYED, RELEASED, Flow
from seatrial_common.contract.status import Status
from seatrial_common.messaging.bus import Bus
from seatrial_common.messaging.stored import Stored
from seatrial_common.queries.flow import pinned_flow

_MILESTONE_OF = {Status.PENDING: ACCEPTED, Status.DEPLOYED: DEPLOYED}


@dataclass(frozen=True)
class RunState:
    status: StatusChanged
    """The run's last status. The submission may have a later run."""
    flow: Flow
    """The stages that the run has pinned."""
    events: dict[str, Stored[RunEvent]]
    """By name, the event with which the run reached each milestone, and the outcome of each stage that has ended."""

    @property
    def outcomes(self) -> dict[str, Outcome]:
        return {name: each.event for name, each in self.events.items() if isinstance(each.event, Outcome)}

    @property
    def milestones(self) -> set[str]:
        return self.events.keys() - self.flow.by_name.keys()


async def read_run(bus: Bus, submission_id: str, run: int) -> RunState | None:
    """Return a run's state, or None if there is no such run or it is a blend's, which has no stages."""
    statuses = [each async for each in bus.history(StatusChanged, submission_id=submission_id) if each.event.run == run]
    if not statuses or statuses[-1].event.kind != "model":
        return None
    flow = await pinned_flow(bus, statuses[-1].event)
    where = {"submission_id": submission_id, "run": run}
    found = await asyncio.gather(
        bus.last(Released, **where), *(bus.last(Outcome, stage=name, **where) for name in flow.by_name)
    )
    named = [
        *zip((RELEASED, *flow.by_name), found, strict=True),
        *((_MILESTONE_OF.get(each.event.status), each) for each in statuses),
    ]
    events = {name: Stored[RunEvent](each.event, each.seq, each.headers) for name, each in named if name and each}
    return RunState(statuses[-1].event, flow, events)
