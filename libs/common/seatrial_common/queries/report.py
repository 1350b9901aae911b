"""Reads the report of a submission's current run: its status, endpoint, outcomes, progress and health."""

from dataclasses import dataclass, field

from seatrial_common.contract.events import EndpointMoved, HealthChanged, Outcome, Progress, StatusChanged
from seatrial_common.contract.feedback import Notice
from seatrial_common.contract.flow import RELEASED, Flow
from seatrial_common.contract.status import LIVE, Status
from seatrial_common.contract.visibility import Visibility
from seatrial_common.messaging.bus import Bus
from seatrial_common.queries.feedback import read_rating
from seatrial_common.queries.flow import current_flow, pinned_flow
from seatrial_common.queries.health import health_of
from seatrial_common.queries.outcomes import current_outcome, has_ended, last_rerun
from seatrial_common.queries.submissions import find_status
from seatrial_common.queries.visibility import visibility_of


@dataclass(frozen=True)
class RunReport:
    status: StatusChanged
    endpoint: str | None
    outcomes: dict[str, Outcome]
    """By stage, in the flow's order."""
    ended_at: dict[str, int]
    """The sequence of each outcome."""
    progress: dict[str, Progress]
    """The latest progress of each stage that has not ended."""
    health: HealthChanged | None = None
    flow: Flow = field(default_factory=Flow)
    """The stages that the run has pinned."""
    trace_url: str | None = None
    visibility: Visibility = "private"
    """Who may call the submission now."""
    notice: Notice | None = None
    """It is set while the run is on notice of retirement."""
    failed_reruns: dict[str, Outcome] = field(default_factory=dict)
    """By stage, the last rerun if it failed and left an earlier result standing."""

    @property
    def stages(self) -> dict[str, Outcome]:
        """`outcomes`, under the name that the HTTP API and `--json` give them."""
        return self.outcomes

    @property
    def awaited(self) -> list[str]:
        """For a deployed run, the stages that may start and have not ended."""
        flow = self.flow
        return [
            name
            for name, stage in flow.by_name.items()
            if not (name in self.outcomes or name in flow.gates or stage.optional or flow.milestone(name) == RELEASED)
            if stage.after not in flow.by_name.keys() - flow.gates or flow.has_passed(self.outcomes.get(stage.after))
        ]

    @property
    def settled(self) -> bool:
        """Nothing more will happen to the run unless someone asks."""
        if self.status.status is Status.DEPLOYED and self.status.kind == "model":
            return not self.awaited
        return self.status.status is not Status.PENDING


async def read_report(bus: Bus, submission_id: str) -> RunReport | None:
    """Return the report of a submission's current run, or None for an unknown id."""
    stored_status = await find_status(bus, submission_id)
    return await report_of(bus, stored_status.event) if stored_status else None


async def report_of(bus: Bus, status: StatusChanged, jaeger_url: str | None = None) -> RunReport:
    """Return the report of the run that this status belongs to. With `jaeger_url` it links to the run's trace."""
    submission_id = status.submission_id
    flow = await pinned_flow(bus, status)
    trace_url = f"{jaeger_url.rstrip('/')}/trace/{status.trace_id}" if jaeger_url and status.trace_id else None
    endpoint = await endpoint_of(bus, status)
    visibility = await visibility_of(bus, submission_id)
    health = await health_of(bus, status)
    notice = (await read_rating(bus, submission_id)).notice if status.status is Status.DEPLOYED else None
    report = RunReport(status, endpoint, {}, {}, {}, health, flow, trace_url, visibility, notice)
    # A rerun can apply a stage that is newer than the run.
    newest = await current_flow(bus)
    for name, stage in (flow.by_name | newest.by_name).items():
        declaring = newest if name in newest.by_name else flow
        if stored := await current_outcome(bus, name, submission_id, status.run, declaring):
            report.outcomes[name] = stored.event
            report.ended_at[name] = stored.seq
            rerun = await last_rerun(bus, name, submission_id, status.run) if stage.repeatable else None
            if rerun and rerun.event.outcome == "failed" and rerun.seq != stored.seq:
                report.failed_reruns[name] = rerun.event
        under_way = not stored or (stage.repeatable and not await has_ended(bus, name, submission_id, status.run))
        step = await bus.get(Progress, stage=name, submission_id=submission_id, run=status.run) if under_way else None
        if step and (step.waiting != "worker" or status.status in LIVE):
            report.progress[name] = step
    return report


async def endpoint_of(bus: Bus, status: StatusChanged) -> str | None:
    """Return the URL at which a deployed run answers now. Its predictor may have moved since the status was stored."""
    if status.status is not Status.DEPLOYED:
        return None
    moved = await bus.get(EndpointMoved, submission_id=status.submission_id, run=status.run)
    return moved.endpoint if moved else status.endpoint
