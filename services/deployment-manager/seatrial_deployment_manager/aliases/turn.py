"""Aliases are moved, and models retired, one at a time over all replicas. So neither crosses the other."""

from contextlib import AbstractAsyncContextManager

from seatrial_common.messaging.bus import Bus
from seatrial_common.messaging.leases import Lease


def alias_turn(bus: Bus) -> AbstractAsyncContextManager[None]:
    return Lease(bus, "aliases").when_free(pause=0.02)
