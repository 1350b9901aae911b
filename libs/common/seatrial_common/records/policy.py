"""The stored policy, and the variables that win over it."""

from pydantic import Field, JsonValue

from seatrial_common.contract.base import Event
from seatrial_common.contract.policy import PolicyState


class PolicyRevision(PolicyState, Event):
    """A revision of the policy. The subject's messages are its history."""

    SUBJECT = "seatrial.index.policy"


class PolicyVariables(Event):
    """The parts of the policy that a service's variables set. The service publishes them as it starts."""

    SUBJECT = "seatrial.control.policy.{service}"
    STREAM = "CONTROL"

    service: str
    parts: dict[str, JsonValue] = Field(default={})
    """Each value by the name of its setting. Webhooks and providers are here without their secrets."""
