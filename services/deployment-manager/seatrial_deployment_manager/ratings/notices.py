"""Keeps each model on notice for as long as a retirement rule holds for it. Nothing here does I/O."""

from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta

from seatrial_common.contract.events import Reason, StatusChanged
from seatrial_common.contract.feedback import Notice


def renew_notices(
    standing: Mapping[str, Notice], leaving: Sequence[tuple[StatusChanged, Reason]], seconds: float, now: datetime
) -> dict[str, Notice]:
    """Return a notice for each model that is leaving. One that was already on notice in this run keeps its start."""
    notices = {}
    for model, reason in leaving:
        last = standing.get(model.submission_id)
        since = last.since if last and last.run == model.run else now
        notices[model.submission_id] = Notice(
            run=model.run,
            code=reason.code,
            message=reason.message,
            since=since,
            retires_at=since + timedelta(seconds=seconds),
        )
    return notices
