"""The version that each registered evaluation suite has now."""

from pydantic import Field

from seatrial_common.contract.base import Event


class SuiteVersions(Event):
    """Published by the scorer, which is the only service that is sure to be able to read the suites' files."""

    SUBJECT = "seatrial.control.suites"
    STREAM = "CONTROL"

    versions: dict[str, str] = Field(default={})
    """By the suite's name."""
