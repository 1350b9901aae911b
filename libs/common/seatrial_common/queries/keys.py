"""Reads the stored API keys, and the secret of the keyed digests."""

from seatrial_common.messaging.bus import Bus
from seatrial_common.records.keys import DigestSecret, KeyRing


async def read_key_ring(bus: Bus) -> KeyRing:
    return await bus.get(KeyRing) or KeyRing()


async def digest_secret(bus: Bus) -> bytes:
    """Return the secret of the keyed digests, which the first caller creates."""
    return (await bus.get(DigestSecret) or (await bus.append_once(DigestSecret())).event).secret.encode()
