"""The record of one inference request, from which usage, a canary's figures and the request log all come."""

from dataclasses import dataclass, field

from seatrial_common.contract.usage import Amounts
from seatrial_common.process.http import HttpError
from seatrial_gateway.mesh.targets import Plan, Target
from seatrial_gateway.mesh.transcript import Transcript
from seatrial_gateway.view import Route


@dataclass
class Attempt:
    """One call to one target. If the client left meanwhile, it has neither `seconds` nor an `error`."""

    target: Target
    route: Route | None
    """The model's route as the attempt began. None if it was not deployed."""
    usage: Amounts = field(default_factory=lambda: Amounts(requests=1))
    seconds: float | None = None
    """How long the whole reply took, without any wait for the model to wake."""
    error: HttpError | None = None
    """Why it failed. A stream that breaks off has an error too, though the client has had part of the reply."""
    request_id: str | None = None
    """The id of the request's row in the log. A shadow's copy has none."""
    transcript: Transcript | None = None
    """The reply, if it is to be recorded."""
    delivered: bool | None = None
    """Whether the client has had the whole of a streamed reply. None unless a stream has begun."""


@dataclass
class RequestRecord:
    plan: Plan
    caller: str | None
    """The name of the key that sent the request, or that pays for a shadow's copy."""
    user: str | None
    """The caller's own end user."""
    attempts: list[Attempt] = field(default_factory=list)
