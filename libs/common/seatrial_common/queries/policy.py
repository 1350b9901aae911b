"""Reads the policy. Services read it each time that they decide by it, so a new revision counts at once."""

from collections.abc import Iterable
from typing import Any, TypeVar

from pydantic_core import to_jsonable_python

from seatrial_common.contract.policy import PATHS, WITH_SECRETS, PolicyState, variable_of
from seatrial_common.messaging.bus import Bus
from seatrial_common.records.policy import PolicyRevision, PolicyVariables
from seatrial_common.settings import Settings

S = TypeVar("S", bound=Settings)


async def stored_policy(bus: Bus) -> PolicyRevision:
    return await bus.get(PolicyRevision) or PolicyRevision()


async def with_policy(bus: Bus, settings: S) -> S:
    """Return a copy of a service's settings in which the policy fills each part that no variable sets.

    Webhooks and providers are left as they are, because the policy lacks their secrets.
    """
    if (policy := await bus.get(PolicyRevision)) is None:
        return settings
    unset = type(settings).model_fields.keys() - settings.model_fields_set - WITH_SECRETS
    return settings.model_copy(update={name: value for name, value in policy.parts.items() if name in unset})


def variables_of(service: str, settings: Settings, among: Iterable[str] = PATHS) -> PolicyVariables:
    """Return the record of the parts that a service's own variables set."""
    parts = {name: getattr(settings, name) for name in among if name in settings.model_fields_set}
    for part in parts.keys() & WITH_SECRETS:
        parts[part] = {name: each.without_secrets() for name, each in parts[part].items()}
    return PolicyVariables(service=service, parts=to_jsonable_python(parts))


async def overridden_parts(bus: Bus) -> dict[str, Any]:
    """Return the parts that any service's variables set, by the names of their settings."""
    return {name: value async for each in bus.history(PolicyVariables) for name, value in each.event.parts.items()}


def in_force(stored: PolicyState, overridden: dict[str, Any]) -> PolicyState:
    """Return a revision with the variables' values in place of its own, and those parts marked."""
    marks = {path: variable_of(name) for name, path in PATHS.items() if name in overridden}
    return PolicyState(**{**vars(stored), **vars(stored.with_parts(overridden)), "overridden": marks})


async def read_policy(bus: Bus) -> PolicyState:
    return in_force(await stored_policy(bus), await overridden_parts(bus))


async def read_policy_history(bus: Bus) -> list[PolicyState]:
    """Return every revision as it was stored, newest first."""
    return [PolicyState(**vars(each.event)) async for each in bus.history(PolicyRevision)][::-1]
