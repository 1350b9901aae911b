"""Finds the gateway, and the key to send it, for a client that is connected to NATS."""

import re

from pydantic import SecretStr

from seatrial._home import read_stack_file, with_home_credentials
from seatrial_common.contract.names import TOKEN_PATTERN
from seatrial_common.errors import FinalError, OutageError
from seatrial_common.messaging.bus import Bus
from seatrial_common.queries.gateway import read_gateway_address
from seatrial_common.queries.keys import read_key_ring
from seatrial_common.records.keys import digest_of
from seatrial_common.settings import ClientSettings


async def find_gateway(bus: Bus, settings: ClientSettings) -> tuple[str, str | None]:
    """Return the gateway's URL, and the key to send there.

    Whoever can publish on the bus may have written the address that is stored there. So a key goes only to an address
    that is signed with that same key, or on a bus that holds the key's hash, as it does a stored key's.
    """
    if settings.gateway_url:
        direct = with_home_credentials(settings.model_copy(update={"url": settings.gateway_url}))
        return direct.url or settings.gateway_url, checked_key(direct.api_key)
    if (address := await read_gateway_address(bus)) is None:
        remedy = "Start the gateway, or set SEATRIAL_GATEWAY_URL."
        raise OutageError("no_gateway", "This needs the gateway, and no gateway has announced its address.", remedy)
    remedy = "Give one of the gateway's keys: `--key`, SEATRIAL_API_KEY, or `key=`."
    if (key := checked_key(settings.api_key or read_stack_file(settings.home).admin_key)) is None:
        raise FinalError("no_key", "This goes through the gateway, which needs a key.", remedy)
    if not (address.is_signed_with(key) or digest_of(key) in (await read_key_ring(bus)).keys):
        message = f"The gateway that is announced at {address.url} does not know this key, so it was not sent there."
        raise FinalError("unknown_key", message, remedy)
    return address.url, key


def checked_key(key: SecretStr | None) -> str | None:
    """Return the key without the spaces around it. Refuse one that cannot go in a header."""
    text = key.get_secret_value().strip() if key else ""
    if text and not re.fullmatch(TOKEN_PATTERN, text):
        raise FinalError(
            "invalid_key",
            "The key has spaces or characters that are not ASCII.",
            "Paste it again, with nothing around it.",
        )
    return text or None
