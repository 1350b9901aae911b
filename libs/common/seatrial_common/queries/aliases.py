"""The aliases, and the submissions that they hold in service."""

import asyncio
from collections.abc import Iterable

from seatrial_common.contract.aliases import Alias, is_alias_name
from seatrial_common.contract.blends import Blend
from seatrial_common.contract.canaries import CanaryProgress
from seatrial_common.contract.names import is_blend
from seatrial_common.errors import SubmissionError
from seatrial_common.messaging.bus import Bus
from seatrial_common.records.indexes import AliasNames


class AliasState(Alias):
    progress: CanaryProgress | None = None
    """How its canary stands."""


async def alias_named(bus: Bus, name: str) -> Alias | None:
    alias = await bus.get(Alias, name=name) if is_alias_name(name) else None
    return alias if alias and alias.submission_id else None


async def all_aliases(bus: Bus) -> list[Alias]:
    names = (await bus.get(AliasNames) or AliasNames()).names
    return [alias for alias in await asyncio.gather(*(alias_named(bus, name) for name in names)) if alias]


async def state_of(bus: Bus, alias: Alias) -> AliasState:
    progress = await bus.get(CanaryProgress, trial=alias.canary.trial) if alias.canary else None
    return AliasState(**vars(alias), progress=progress)


async def with_members(bus: Bus, submission_ids: Iterable[str]) -> list[str]:
    found = []
    for named in submission_ids:
        blend = await bus.get(Blend, submission_id=named) if is_blend(named) else None
        found += [named, *(member.submission_id for member in (blend.members if blend else ()))]
    return found


async def held_by_aliases(bus: Bus) -> dict[str, list[str]]:
    """Each submission that an alias serves from or would roll back to, with the names of those aliases."""
    held = dict[str, list[str]]()
    for alias in await all_aliases(bus):
        for named in set(await with_members(bus, filter(None, [*alias.serving, alias.previous]))):
            held.setdefault(named, []).append(alias.name)
    return held


def unknown_alias(name: str) -> SubmissionError:
    return SubmissionError("unknown_alias", f"No alias is named {name[:64]}.", "See `seatrial aliases`.")
