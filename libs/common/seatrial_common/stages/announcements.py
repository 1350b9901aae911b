"""Publishes the fact that a stage is ready. Every append is written once, so any of this may be repeated.

An event is stored before it is handled, so when several gates end together, the last handler sees all their outcomes.
"""

from typing import TypedDict

from seatrial_common.contract.base import now
from seatrial_common.contract.events import Outcome, Progress, Reason, Rerun
from seatrial_common.contract.flow import Declaration, Flow
from seatrial_common.contract.status import Status
from seatrial_common.messaging.bus import Bus
from seatrial_common.queries.flow import current_flow
from seatrial_common.queries.runs import RunState, read_run
from seatrial_common.records.readiness import StageReady
from seatrial_common.stages.readiness import SKIPPED_IF_HOSTED, reached_stages, ready_stages
from seatrial_common.telemetry import tracing


async def announce_ready_stages(bus: Bus, submission_id: str, run: int) -> RunState | None:
    """Read a run's state, and publish `StageReady` for each stage that may start. Return the state that was read."""
    if (state := await read_run(bus, submission_id, run)) is None:
        return None
    flow, milestones, outcomes = state.flow, state.milestones, state.outcomes
    ready = ready_stages(flow, milestones, outcomes, pending=state.status.status is Status.PENDING)
    declared_now = await current_flow(bus)
    for name in reached_stages(flow, milestones, outcomes):
        stage = flow.by_name[name]
        with tracing.continued(state.events[stage.after].headers):
            if not declared_now.has(stage):
                await _skip_removed_stage(bus, state, name)
            elif name in ready and state.status.provider and name in SKIPPED_IF_HOSTED:
                await _skip_for_hosted(bus, state, stage)
            elif name in ready:
                await _announce(bus, state, stage)
            elif (gates := flow.blocked[name]) and _is_expected(flow, stage):
                message = f"Waiting for the {' and '.join(gates)} gate{'s' * (len(gates) > 1)}"
                await bus.append_once(Progress(**_address(state, name), message=message, waiting="gate"))
    return state


async def announce_rerun(bus: Bus, rerun: Rerun) -> None:
    """Publish `StageReady` for a rerun that was accepted. No gate holds a rerun back."""
    if state := await read_run(bus, rerun.submission_id, rerun.run):
        address = _address(state, rerun.stage)
        await bus.append_once(StageReady(**address, take=rerun.take, flow_seq=state.status.flow_seq))


async def _announce(bus: Bus, state: RunState, stage: Declaration) -> None:
    ready = StageReady(**_address(state, stage.name), flow_seq=state.status.flow_seq)
    if await bus.exists(StageReady, **vars(ready)):
        return
    if _is_expected(state.flow, stage):
        message = f"Waiting for the {stage.name} {'gate' if stage.name in state.flow.gates else 'stage'}'s worker"
        waiting = Progress(**_address(state, stage.name), message=message, waiting="worker")
        # This never replaces what a worker has reported.
        await bus.update(Progress, lambda last: None if last and last.waiting != "gate" else waiting, **vars(waiting))
    if (await bus.append_once(ready)).event == ready and state.flow.blocked.get(stage.name):
        tracing.record(f"{stage.name} waits: gate", state.events[stage.after].event.time, now(), waiting="gate")


def _is_expected(flow: Flow, stage: Declaration) -> bool:
    """Return whether users are told that a stage waits. An optional one may be off, and would then wait for ever."""
    return stage.name in flow.gates or not stage.optional


async def _skip_removed_stage(bus: Bus, state: RunState, stage: str) -> None:
    reason = Reason(code="stage_removed", message="An operator has removed the stage.", stage=stage)
    await bus.append_once(Outcome(**_address(state, stage), outcome="skipped", seconds=0, reason=reason))


async def _skip_for_hosted(bus: Bus, state: RunState, stage: Declaration) -> None:
    remedy = f"To ask for it: seatrial rerun {state.status.submission_id} {stage.name}" if stage.repeatable else None
    reason = Reason(code="hosted", message=SKIPPED_IF_HOSTED[stage.name], remedy=remedy, stage=stage.name)
    await bus.append_once(Outcome(**_address(state, stage.name), outcome="skipped", seconds=0, reason=reason))


class _Address(TypedDict):
    submission_id: str
    run: int
    stage: str


def _address(state: RunState, stage: str) -> _Address:
    return {"submission_id": state.status.submission_id, "run": state.status.run, "stage": stage}
