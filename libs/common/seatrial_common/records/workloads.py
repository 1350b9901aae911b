"""Who a job or a model server belongs to."""

from seatrial_common.contract.base import Record
from seatrial_common.contract.events import StageName


class Owner(Record):
    """The stage of a run that a workload exists for. A shared server belongs to no run, and has a uid of its own."""

    submission_id: str | None = None
    uid: str
    run: int = 1
    stage: StageName
