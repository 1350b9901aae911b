"""Moves the work that waited in earlier releases' stage consumers to `StageReady` events.

Those releases gave a stage up to three consumers: one for the event that it follows, one for reruns, and one for the
news that its gates had passed.
"""

from collections.abc import AsyncIterator
from contextlib import suppress

from nats.js.errors import NotFoundError
from pydantic import ValidationError

from seatrial_common.contract.base import Event
from seatrial_common.contract.control import DeadLetter
from seatrial_common.contract.events import Rerun, RunEvent, StageName, StatusChanged
from seatrial_common.contract.flow import Flow
from seatrial_common.contract.status import Status
from seatrial_common.messaging.bus import Bus
from seatrial_common.queries.flow import current_flow
from seatrial_common.queries.live import LiveSubmissions
from seatrial_common.queries.runs import read_run
from seatrial_common.settings import ServiceSettings
from seatrial_common.stages.announcements import announce_ready_stages, announce_rerun


async def requeue_stages(bus: Bus, _settings: ServiceSettings) -> None:
    """Announce what is ready in every live run and in every run with queued work. Then delete the old consumers."""
    await (live := LiveSubmissions(bus)).load()
    for status in live.statuses.values():
        await _pin_fidelity_gate(bus, status)
    for status in live.statuses.values():
        await announce_ready_stages(bus, status.submission_id, status.run)
    flows = [Flow(), *[each.event async for each in bus.history(Flow)]]
    old_names = {name for flow in flows for stage in flow.stages for name in _old_consumers(stage.name, stage.built_in)}
    for letter in await bus.latest(DeadLetter):
        if letter.consumer in old_names:
            await _requeue(bus, letter.message_subject, await bus.data_at(Event.STREAM, letter.seq))
            await bus.forget(letter)
    for name in old_names:
        with suppress(NotFoundError):
            async for subject, data in _unacknowledged(bus, name):
                await _requeue(bus, subject, data)
            await bus.js.delete_consumer(Event.STREAM, name)


def _old_consumers(stage: str, built_in: bool) -> list[str]:
    if built_in:
        return [stage, f"{stage}-rerun", f"{stage}-unblocked"]
    return [f"stage-{stage}", f"stage-{stage}-Rerun", f"stage-{stage}-Unblocked"]


async def _unacknowledged(bus: Bus, consumer: str) -> AsyncIterator[tuple[str, bytes | None]]:
    """Yield the subject and body of each message from the consumer's oldest unacknowledged one onward."""
    info = await bus.js.consumer_info(Event.STREAM, consumer)
    seq = info.ack_floor.stream_seq if info.ack_floor else 0
    while message := await bus.message_after(Event.STREAM, info.config.filter_subject, seq):
        seq = message.seq or seq + 1
        yield message.subject or "", message.data


async def _requeue(bus: Bus, subject: str, data: bytes | None) -> None:
    with suppress(ValidationError):  # The old consumer would have passed over an unreadable event too.
        if subject.startswith("submission.rerun."):
            await announce_rerun(bus, Rerun.model_validate_json(data or b""))
        else:
            event = RunEvent.model_validate_json(data or b"")
            await announce_ready_stages(bus, event.submission_id, event.run)


async def _pin_fidelity_gate(bus: Bus, status: StatusChanged) -> None:
    """Give a pending run a flow with the fidelity gate, if only the result of `quantize` says that it has that gate."""
    state = await read_run(bus, status.submission_id, status.run) if status.status is Status.PENDING else None
    quantized = state and state.outcomes.get(StageName.QUANTIZE)
    if not (state and quantized and (quantized.result or {}).get("gated")) or StageName.FIDELITY in state.flow.gates:
        return
    gate = state.flow.by_name[StageName.FIDELITY].model_copy(update={"gate": True})
    current = await current_flow(bus)
    flow_seq = await bus.send(Flow.SUBJECT, state.flow.declaring([gate]).model_dump(mode="json"))
    await bus.put(current)
    pinned = status.model_copy(update={"flow_seq": flow_seq})
    await bus.update(StatusChanged, lambda last: pinned if last == status else None, **vars(status))
