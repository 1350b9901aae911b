"""How usage is stored."""

from seatrial_common.contract.base import Event
from seatrial_common.contract.usage import UsageRow


class UsageSheet(Event):
    """A part of the usage that one process has counted in one hour. It replaces the last, so a repeat adds nothing."""

    SUBJECT = "seatrial.usage.{day}.{hour}.{sheet}"
    STREAM = "USAGE"

    day: str
    hour: int
    sheet: str
    rows: list[UsageRow]
