"""What the deployment manager remembers of the models that it has retired."""

from seatrial_common.contract.base import Event


class Retired(Event):
    """The deployment manager has retired this run, after this many battles."""

    SUBJECT = "seatrial.index.retired.{submission_id}"

    submission_id: str
    run: int
    battles: int


class FreshStart(Event):
    """A retired model was redeployed, so only battles past `seq` rate it. Written once for each retirement."""

    SUBJECT = "seatrial.index.fresh-start.{submission_id}.{retired_run}"

    submission_id: str
    retired_run: int
    seq: int
