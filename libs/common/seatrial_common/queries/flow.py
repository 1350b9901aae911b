"""Reads the declared stages: the current ones, and those that a run pinned when it began."""

from seatrial_common.contract.control import Pause
from seatrial_common.contract.events import StatusChanged
from seatrial_common.contract.flow import Declaration, Flow
from seatrial_common.messaging.bus import Bus
from seatrial_common.messaging.leases import any_held

MANAGER, GATEWAY, RECORDER = "_deployment-manager", "_gateway", "_recorder"
"""The names under which the services that have no stage hold a worker's lease. No stage can have such a name."""

_DEFAULT_FLOW = Flow()


class StageState(Declaration):
    """A stage's declaration, with whether it has a worker and whether it is paused."""

    has_worker: bool
    pause: Pause | None = None
    """Set while an operator has it paused."""

    @property
    def is_missed(self) -> bool:
        """Whether the stage has no worker although runs or their reports wait for it."""
        return not self.has_worker and (self.gate or not self.optional)


async def current_flow(bus: Bus) -> Flow:
    return await bus.get(Flow) or _DEFAULT_FLOW


async def flow_to_pin(bus: Bus) -> int:
    """Return the current flow's stream sequence, which a new run stores as its `flow_seq`."""
    stored = await bus.last(Flow)
    return stored.seq if stored else 0


async def pinned_flow(bus: Bus, status: StatusChanged) -> Flow:
    return await flow_at(bus, status.flow_seq)


async def flow_at(bus: Bus, seq: int) -> Flow:
    """Return the flow that is stored at a sequence. Sequence 0 stands for the default flow."""
    return (await bus.at(Flow, seq) if seq else None) or _DEFAULT_FLOW


def worker_lease(stage: str, worker: str = "*") -> str:
    """Return the key of the lease that a stage's worker holds for as long as it runs."""
    return f"worker.{stage}.{worker}"


async def absent_services(bus: Bus) -> list[str]:
    """Return which of the services that have no stage are not running.

    Consumers cannot tell that, because between two pulls they look abandoned.
    """
    return [name[1:] for name in (MANAGER, GATEWAY, RECORDER) if not await any_held(bus, worker_lease(name))]


async def stage_states(bus: Bus) -> list[StageState]:
    paused = {stored.event.stage: stored.event async for stored in bus.history(Pause) if stored.event.paused}
    return [
        StageState(**vars(stage), has_worker=await any_held(bus, worker_lease(name)), pause=paused.get(name))
        for name, stage in (await current_flow(bus)).by_name.items()
    ]
