"""Announces the gateway's URL on the bus, so that a client that is connected to NATS can send its inference here."""

import asyncio

from yarl import URL

from seatrial_common.messaging.bus import Bus
from seatrial_common.records.gateway import GatewayAddress
from seatrial_gateway.settings import GatewaySettings

_REPEAT_SECONDS = 10


def own_address(settings: GatewaySettings, port: int) -> GatewayAddress:
    url = settings.advertised_url or str(URL.build(scheme="http", host=settings.reachable_host, port=port))
    return GatewayAddress.signed(url, settings.all_keys)


async def announce(bus: Bus, address: GatewayAddress) -> None:
    await bus.send(address.subject, address.model_dump())


async def keep_announcing(bus: Bus, address: GatewayAddress) -> None:
    """Repeat the announcement, which replaces one that was forged or that a replica with other settings has left."""
    while True:
        await asyncio.sleep(_REPEAT_SECONDS)
        await announce(bus, address)
