"""Hides other developers' submissions in a response. A shared artifact or server may be named after one of them."""

import re

from seatrial_common.messaging.bus import Bus
from seatrial_common.queries.submissions import status_by_service_name
from seatrial_gateway.access import Caller

_FOLDER = re.compile(rb"/(artifacts|scores|profiles)/([a-z0-9-]+?-v\d+)(?:-r\d+)?-[0-9a-f]{12}/")
_SERVER = re.compile(
    rb"(?<=http://)(?!server-[0-9a-f]{12}(?:-predictor)?\.)[a-z][a-z0-9-]+(?=\.[a-z0-9-]+\.svc[a-z.]*/runs/)"
)
"""The first label of an endpoint's host on Kubernetes, unless it is a name that the server was given for itself."""
_RUN_SUFFIX = re.compile(rb"(-r\d+)?(-predictor)?$")


async def conceal_others(bus: Bus, caller: Caller, text: bytes) -> bytes:
    """Replace each name of a submission that the caller may not see with `shared`."""
    if caller.admin:
        return text
    hidden = {name for _, name in set(_FOLDER.findall(text)) if not await _may_see(bus, caller, name.decode())}
    text = _FOLDER.sub(lambda found: b"/%s/shared/" % found[1] if found[2] in hidden else found[0], text)
    servers = {name: _RUN_SUFFIX.sub(b"", name).decode() for name in _SERVER.findall(text)}
    hidden = {name for name, plain in servers.items() if not await _may_see(bus, caller, plain)}
    return _SERVER.sub(lambda found: b"shared" if found[0] in hidden else found[0], text)


async def _may_see(bus: Bus, caller: Caller, service_name: str) -> bool:
    status = await status_by_service_name(bus, service_name)
    return status is not None and caller.may_see(status)
