"""Resolves a name to the ordered list of targets that may answer a request. Nothing here does I/O.

A model is one target, and a blend is one for each member. An alias joins the lists of up to three submissions.
"""

import random
from dataclasses import dataclass, field
from typing import Any, Literal

from seatrial_common.contract.aliases import Alias, Canary
from seatrial_common.process.http import HttpError
from seatrial_gateway.mesh.upstream import UpstreamError
from seatrial_gateway.view import Route, View

Role = Literal["incumbent", "candidate", "previous"]
"""What a target's submission is to the alias. One that is asked for by its own id is the incumbent."""


@dataclass(frozen=True)
class Target:
    """A model that may be called for a request."""

    submission_id: str
    """The model or blend that the reply is credited to."""
    role: Role
    model_id: str
    """The member to call. A submission that has no member in service is named here itself, and the call fails."""
    params: dict[str, Any] = field(default_factory=dict)
    """A blend's generation parameters for this member. The request's own override them."""

    def takes_over_from(self, failed: "Target", error: HttpError) -> bool:
        """Decide whether this target is called after another has failed with that error."""
        if self.role == failed.role:
            return isinstance(error, UpstreamError)  # A request that one member refuses is not tried on the others.
        if self.role == "previous":
            return error.code == "waking"
        return True  # The incumbent answers whatever a candidate fails or refuses.


@dataclass(frozen=True)
class Plan:
    """Where one request goes."""

    name: str
    """The id or alias that the client asked for."""
    targets: list[Target]
    alias: Alias | None = None
    shadow: list[Target] = field(default_factory=list)
    """The targets for a copy of the request, whose reply is dropped."""


def resolve(view: View, name: str, user: str | None) -> Plan:
    """Plan a request for a submission's id or an alias. The end user, if known, stays on one side of a canary."""
    if (alias := view.aliases.get(name)) is None:
        return Plan(name, _targets(view, name, "incumbent") or [Target(name, "incumbent", name)])
    incumbent = alias.serving[0]
    targets = _targets(view, incumbent, "incumbent") or [Target(incumbent, "incumbent", incumbent)]
    if previous := view.previous_submission(name):  # So that no request fails while the new one is slow to wake.
        targets += _targets(view, previous, "previous")
    if canary := alias.canary:
        candidate = _targets(view, canary.submission_id, "candidate")
        if not canary.steps:
            return Plan(name, targets, alias, shadow=candidate)
        if _is_in_canary(canary, user):
            targets = candidate + targets
    return Plan(name, targets, alias)


def _targets(view: View, submission_id: str, role: Role) -> list[Target]:
    """Return a target for each member that may have traffic, in an order drawn by weight. Empty if not deployed."""
    if (route := view.routes.get(submission_id)) is None:
        return []
    # Sorting by exponential clocks draws the members by weight, and so any subset of them too.
    members = sorted((member for member, _ in view.members(route)), key=lambda each: random.expovariate(each.weight))
    return [
        Target(submission_id, role, member.submission_id, member.model_dump()["generation_params"] or {})
        for member in members
    ] or [Target(submission_id, role, submission_id)]


def _is_in_canary(canary: Canary, user: str | None) -> bool:
    return canary.takes(user) if user else random.random() * 100 < canary.percent


def no_upstream(plan: Plan, target: Target, route: Route | None) -> UpstreamError:
    """Return the error that says why a target has no predictor to call."""
    name = target.model_id
    if route is None and plan.alias and name == plan.alias.submission_id:
        message = f"{plan.name} points to {name}, which is not deployed."
        return UpstreamError(503, "alias_unavailable", message, "Roll it back, or promote another.", retry_after=10)
    if route is None:  # It has left since the request arrived.
        return UpstreamError(404 if name == plan.name else 503, "not_deployed", f"{name} is no longer deployed.")
    if route.status.kind == "blend":
        return UpstreamError(503, "no_member", f"{name} has no member in service.", retry_after=5)
    message = f"{name} gets no traffic until it has passed its safety score."
    return UpstreamError(503, "awaiting_score", message, retry_after=5)
