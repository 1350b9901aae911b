"""Reads the address that the gateway has announced."""

from pydantic import ValidationError

from seatrial_common.messaging.bus import Bus
from seatrial_common.records.gateway import GatewayAddress


async def read_gateway_address(bus: Bus) -> GatewayAddress | None:
    """Return the last announcement, or None if there is no readable one. Check its signature before trusting it."""
    try:
        return await bus.get(GatewayAddress)
    except ValidationError:
        return None
