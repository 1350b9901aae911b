"""Resolves a name to the ordered list of targets that may answer a request. Nothing here does I/O.

A model is one target, and a blend is one for each member. An alias joins the lists of several submissions.
"""

import random
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from seatrial_common.contract.aliases import Alias, Canary
from seatrial_common.contract.blends import Member
from seatrial_common.contract.keys import Key
from seatrial_common.process.http import HttpError
from seatrial_common.queries.providers import not_listed
from seatrial_gateway.mesh.upstream import UpstreamError
from seatrial_gateway.refusals import refusal_of
from seatrial_gateway.view import Route, View

Role = Literal["incumbent", "candidate", "fallback", "previous"]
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
        if self.role == "fallback":  # What one fallback refuses, another with a longer context may take.
            return isinstance(error, UpstreamError) or failed.role == "fallback"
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


def resolve(view: View, name: str, user: str | None, key: Key) -> Plan:
    """Plan a request for a submission's id or an alias, leaving out the hosted models that the key may not use."""

    def allowed(targets: list[Target]) -> list[Target]:
        return [each for each in targets if view.providers.allows(view.provider_of(each.model_id), key)]

    plan = _plan(view, name, user)
    if view.providers.allows_all(key):
        return plan
    require_provider(view, name, key)
    return replace(plan, targets=allowed(plan.targets), shadow=allowed(plan.shadow))


def require_provider(view: View, name: str, key: Key) -> None:
    if provider := view.forbidden_provider(name, key):
        raise refusal_of(not_listed(provider, key.name).reason())


def _plan(view: View, name: str, user: str | None) -> Plan:
    """List every target in order. The end user, if known, stays on one side of a canary."""
    if (alias := view.aliases.get(name)) is None:
        return Plan(name, _targets(view, name, "incumbent") or [Target(name, "incumbent", name)])
    incumbent = alias.serving[0]
    targets = _targets(view, incumbent, "incumbent") or [Target(incumbent, "incumbent", incumbent)]
    fallbacks = fallbacks_of(view, alias)
    shadow = []
    if canary := alias.canary:
        candidate = _targets(view, canary.submission_id, "candidate")
        if not canary.steps:
            shadow = candidate
        elif _is_in_canary(canary, user):
            targets = candidate + targets
            fallbacks = [each for each in fallbacks if each != canary.submission_id]
    targets += [target for each in fallbacks for target in _targets(view, each, "fallback")]
    # What the alias has just left covers a slow wake of the new model, even if it is no fallback, as after a rollback.
    left = view.previous_submission(name)
    if left and alias.fallbacks and left not in (*fallbacks, *alias.barred) and not view.has_hosted_member(left):
        targets += _targets(view, left, "previous")
    return Plan(name, targets, alias, shadow)


def fallbacks_of(view: View, alias: Alias) -> list[str]:
    """Return the submissions that may answer in the incumbent's place. A canary's candidate is the last of them.

    A hosted model is among them only if the alias lists it by its id.
    """
    candidate = [alias.canary.submission_id] if alias.fallbacks and alias.canary and alias.canary.steps else []
    ids = dict.fromkeys([*alias.usable_fallbacks, *candidate])
    return [each for each in ids if each in alias.fallbacks or not view.has_hosted_member(each)]


def answering_for(view: View, alias: Alias) -> str:
    """Return the first of an alias's incumbent and its fallbacks that is in service, or else the incumbent."""
    routes = (view.routes.get(each) for each in (alias.serving[0], *fallbacks_of(view, alias)))
    return next((it.status.submission_id for it in routes if it and view.is_in_service(it)), alias.serving[0])


def _targets(view: View, submission_id: str, role: Role) -> list[Target]:
    """Return a target for each member that may have traffic, in an order drawn by weight. Empty if not deployed."""
    if (route := view.routes.get(submission_id)) is None:
        return []
    # Sorting by exponential clocks draws the members by weight, and so any subset of them too.
    members = sorted((member for member, _ in view.members(route)), key=lambda each: random.expovariate(each.weight))
    targets = [Target(submission_id, role, member.submission_id, _overrides(member)) for member in members]
    return targets or [Target(submission_id, role, submission_id)]


def _overrides(member: Member) -> dict[str, Any]:
    return member.generation_params.model_dump(exclude_unset=True) if member.generation_params else {}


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
