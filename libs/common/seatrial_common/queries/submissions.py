"""Reads the records of one submission: its status, what was submitted, its members, its pin and its log."""

import re
from datetime import datetime

from seatrial_common.contract.blends import Blend, Member
from seatrial_common.contract.events import LogLine, Pinned, StatusChanged
from seatrial_common.contract.names import ID_PATTERN, is_blend
from seatrial_common.contract.submission import Submission
from seatrial_common.errors import SubmissionError
from seatrial_common.messaging.bus import Bus
from seatrial_common.messaging.stored import Stored
from seatrial_common.records.indexes import IndexEntry


def unknown_submission(submission_id: str) -> SubmissionError:
    message = f"No submission is named {submission_id[:64]}."
    return SubmissionError("unknown_submission", message, "See `seatrial status`.")


async def find_status(bus: Bus, submission_id: str) -> Stored[StatusChanged] | None:
    """Return a submission's current status, or None if there is no such submission.

    The id may come from a user. It is checked before it becomes part of a subject, where `*` would match any.
    """
    if not re.fullmatch(ID_PATTERN, submission_id):
        return None
    return await bus.last(StatusChanged, submission_id=submission_id)


async def read_status(bus: Bus, submission_id: str) -> StatusChanged:
    """Return a submission's current status, or raise `unknown_submission`."""
    if (stored := await find_status(bus, submission_id)) is None:
        raise unknown_submission(submission_id)
    return stored.event


async def status_by_service_name(bus: Bus, service_name: str) -> StatusChanged | None:
    """Return the status of the submission whose workloads and folders have this name."""
    entry = await bus.get(IndexEntry, index="name", key=service_name)
    return await bus.get(StatusChanged, submission_id=entry.submission_id) if entry else None


async def read_submission(bus: Bus, submission_id: str) -> Submission | Blend | None:
    """Return the model or the blend as intake accepted it."""
    if is_blend(submission_id):
        return await bus.get(Blend, submission_id=submission_id)
    return await bus.get(Submission, submission_id=submission_id)


async def members_of(bus: Bus, submission_id: str) -> list[Member]:
    """Return the models that may answer a request for this id. A model is its own only member.

    Callers that go through this need not tell a blend from a model.
    """
    if not is_blend(submission_id):
        return [Member(submission_id=submission_id)]
    blend = await bus.get(Blend, submission_id=submission_id)
    return blend.members if blend else []


async def submitted_at(bus: Bus, status: StatusChanged) -> datetime:
    """Return the time of the submission's first status."""
    first = await anext(bus.history(StatusChanged, submission_id=status.submission_id), None)
    return first.event.time if first else status.time


async def is_pinned(bus: Bus, submission_id: str) -> bool:
    pin = await bus.get(Pinned, submission_id=submission_id)
    return bool(pin and pin.pinned)


async def read_logs(bus: Bus, submission_id: str) -> list[LogLine]:
    return [stored.event async for stored in bus.history(LogLine, submission_id=submission_id)]


async def last_log_line(bus: Bus, submission_id: str) -> LogLine | None:
    return await bus.get(LogLine, submission_id=submission_id)
