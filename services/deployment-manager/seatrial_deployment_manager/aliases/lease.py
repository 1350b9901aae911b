"""The lease that lets one replica at a time move an alias or retire a model, so that a promoted model never retires."""

from contextlib import AbstractAsyncContextManager

from seatrial_common.messaging.bus import Bus
from seatrial_common.messaging.leases import Lease


def alias_lease(bus: Bus) -> AbstractAsyncContextManager[None]:
    return Lease(bus, "aliases").when_free(pause=0.02)
