"""The version that each registered evaluation suite has now."""

from pydantic import Field

from seatrial_common.contract.base import Event


class SuiteVersions(Event):
    """The suites' versions. The scorer publishes them, since only it is sure to be able to read their files."""

    SUBJECT = "seatrial.control.suites"
    STREAM = "CONTROL"

    versions: dict[str, str] = Field(default={})
    """By the suite's name."""
