"""Who a job or a model server belongs to."""

from seatrial_common.contract.base import Record
from seatrial_common.contract.events import StageName


class Owner(Record):
    """The stage of a run that a workload exists for."""

    submission_id: str
    uid: str
    run: int
    stage: StageName
