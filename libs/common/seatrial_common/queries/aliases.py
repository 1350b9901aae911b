"""Reads the aliases, their history, and the submissions that they hold in service."""

import asyncio
from collections import deque
from collections.abc import Iterable

from seatrial_common.contract.aliases import Alias, AliasRequested, is_alias_name
from seatrial_common.contract.inbound import InvalidInputError, parse
from seatrial_common.errors import SubmissionError
from seatrial_common.messaging.bus import Bus
from seatrial_common.queries.submissions import members_of
from seatrial_common.records.canaries import CanaryProgress
from seatrial_common.records.indexes import AliasNames

_HISTORY_LENGTH = 100


class AliasState(Alias):
    progress: CanaryProgress | None = None
    """The progress of its canary, if it has one."""


def checked_alias(name: str) -> str:
    """Validate a name that a user gave, before it becomes part of a subject or a path."""
    try:
        return parse(AliasRequested, {"alias": name}).alias
    except InvalidInputError as fault:
        raise SubmissionError("invalid_request", str(fault), "Correct the fields that the message names.") from None


def unknown_alias(name: str) -> SubmissionError:
    return SubmissionError("unknown_alias", f"No alias is named {name[:64]}.", "See `seatrial aliases`.")


async def alias_named(bus: Bus, name: str) -> Alias | None:
    """Return the alias, or None if it never existed or has been removed."""
    alias = await bus.get(Alias, name=name) if is_alias_name(name) else None
    return alias if alias and alias.submission_id else None


async def all_aliases(bus: Bus) -> list[Alias]:
    names = (await bus.get(AliasNames) or AliasNames()).names
    return [alias for alias in await asyncio.gather(*(alias_named(bus, name) for name in names)) if alias]


async def state_of(bus: Bus, alias: Alias) -> AliasState:
    """Return the alias together with its canary's progress."""
    progress = await bus.get(CanaryProgress, trial=alias.canary.trial) if alias.canary else None
    return AliasState(**vars(alias), progress=progress)


async def read_alias_state(bus: Bus, name: str) -> AliasState:
    if (alias := await alias_named(bus, name.strip())) is None:
        raise unknown_alias(name)
    return await state_of(bus, alias)


async def all_alias_states(bus: Bus) -> list[AliasState]:
    return [await state_of(bus, alias) for alias in await all_aliases(bus)]


async def read_alias_history(bus: Bus, name: str) -> list[Alias]:
    """Return the alias's last 100 moves, newest first."""
    moves = deque([stored.event async for stored in bus.history(Alias, name=checked_alias(name))], _HISTORY_LENGTH)
    if not moves:
        raise unknown_alias(name)
    return list(reversed(moves))


async def with_members(bus: Bus, submission_ids: Iterable[str]) -> list[str]:
    """Return these ids and those of their members, each once."""
    found = []
    for submission_id in submission_ids:
        found += [submission_id, *(member.submission_id for member in await members_of(bus, submission_id))]
    return list(dict.fromkeys(found))


async def held_by_aliases(bus: Bus) -> dict[str, list[str]]:
    """Map each submission that an alias serves from, falls back to or would roll back to, to those aliases' names."""
    held = dict[str, list[str]]()
    for alias in await all_aliases(bus):
        ids = filter(None, [*alias.serving, alias.previous, *alias.fallback_ids])
        for submission_id in await with_members(bus, ids):
            held.setdefault(submission_id, []).append(alias.name)
    return held
