"""The one event that starts a stage."""

from seatrial_common.contract.events import RunEvent


class StageReady(RunEvent):
    """Nothing holds a stage of a run back any more, so its worker may begin. Written once."""

    SUBJECT = "seatrial.index.ready.{stage}.{submission_id}.{run}.{take}"

    stage: str
    take: int = 0
    """The sequence of the request for a rerun, or 0 when the run first reaches the stage."""
    flow_seq: int
    """The sequence of the flow that the run has pinned."""


def consumer_name(stage: str) -> str:
    """Return the name of the durable consumer from which a stage's workers take its `StageReady` events."""
    return f"ready-{stage}"
