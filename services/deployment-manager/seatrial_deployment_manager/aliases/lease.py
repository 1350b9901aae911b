"""The lease that lets one replica at a time move an alias or retire a model, so that a promoted model never retires."""

from contextlib import AbstractAsyncContextManager

from seatrial_common.contract.aliases import Alias
from seatrial_common.messaging.bus import Bus
from seatrial_common.messaging.leases import Lease


def alias_lease(bus: Bus) -> AbstractAsyncContextManager[None]:
    return Lease(bus, "aliases").when_free(pause=0.02)


async def store_if_unchanged(bus: Bus, before: Alias, after: Alias) -> bool:
    """Store an alias's next event under the lease, and return whether it was stored. A change since `before` wins."""
    async with alias_lease(bus):
        stored = await bus.update(Alias, lambda last: after if last == before else None, name=before.name)
    return stored is not None and stored.event == after
