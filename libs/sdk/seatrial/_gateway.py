"""Finds the gateway, and the key to send it, for a client that is connected to NATS."""

import re
from pathlib import Path

from pydantic import SecretStr, ValidationError
from yarl import URL

from seatrial_common.contract.base import Record
from seatrial_common.contract.names import TOKEN_PATTERN
from seatrial_common.errors import FinalError, OutageError
from seatrial_common.messaging.bus import Bus
from seatrial_common.queries.gateway import read_gateway_address
from seatrial_common.records.gateway import is_loopback
from seatrial_common.settings import ClientSettings


class _StackFile(Record):
    """The part of a home's `stack.json` that a client needs."""

    admin_key: SecretStr | None = None


async def find_gateway(bus: Bus, settings: ClientSettings) -> tuple[str, str | None]:
    """Return the gateway's URL, and the key to send there.

    Whoever can publish on the bus may have written the address that is stored there. So a key goes only to an address
    that is signed with that same key. A gateway without keys signs nothing, gets no key, and must be on loopback.
    """
    if settings.gateway_url:
        return settings.gateway_url, checked_key(settings.api_key)
    if (address := await read_gateway_address(bus)) is None:
        remedy = "Start the gateway, or set SEATRIAL_GATEWAY_URL."
        raise OutageError("no_gateway", "Inference goes through the gateway, and none has announced itself.", remedy)
    if not address.signatures and is_loopback(URL(address.url).host or ""):
        return address.url, None
    remedy = "Give one of the gateway's keys: `--key`, SEATRIAL_API_KEY, or `key=`."
    if (key := checked_key(settings.api_key or _home_key(settings.home))) is None:
        raise FinalError("no_key", "Inference goes through the gateway, which needs a key.", remedy)
    if not address.is_signed_with(key):
        message = f"The gateway that is announced at {address.url} does not know this key, so it was not sent there."
        raise FinalError("unknown_key", message, remedy)
    return address.url, key


def checked_key(key: SecretStr | None) -> str | None:
    """Return the key without the spaces around it. Refuse one that cannot go in a header."""
    text = key.get_secret_value().strip() if key else ""
    if text and not re.fullmatch(TOKEN_PATTERN, text):
        raise FinalError("invalid_key", "A key is one word of ASCII.", "Paste it alone.")
    return text or None


def _home_key(home: Path) -> SecretStr | None:
    try:
        return _StackFile.model_validate_json((home / "stack.json").read_bytes()).admin_key
    except (OSError, ValidationError):
        return None
