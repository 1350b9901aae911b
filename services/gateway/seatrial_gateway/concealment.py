"""Hides, in a response about one submission, the names of others that the caller may not see."""

import re

from seatrial_common.contract.events import Outcome, StageName, StatusChanged
from seatrial_common.contract.names import service_name
from seatrial_common.messaging.bus import Bus
from seatrial_common.queries.submissions import status_by_service_name
from seatrial_common.records.servers import ServerChoice
from seatrial_gateway.access import Caller
from seatrial_gateway.privacy import may_see

_FOLDER = re.compile(rb"/(artifacts|scores|profiles)/([a-z0-9-]+?-v\d+)(?:-r\d+)?-[0-9a-f]{12}/")
_SERVER = re.compile(
    rb"(?<=http://)(?!server-[0-9a-f]{12}(?:-predictor)?\.)[a-z][a-z0-9-]+(?=\.[a-z0-9-]+\.svc[a-z.]*/runs/)"
)
"""The first label of an endpoint's host on Kubernetes, unless it is a name that the server was given for itself."""
_OWN_NAME = re.compile(r"server-[0-9a-f]{12}")
"""A name that a server was given for itself."""
_RUN_SUFFIX = re.compile(rb"(-r\d+)?(-predictor)?$")


async def conceal_others(bus: Bus, caller: Caller, about: StatusChanged, text: bytes) -> bytes:
    """In a text about one submission, replace each name of another that the caller may not see with `shared`.

    A shared artifact or server may be named after another developer's submission.
    """
    if caller.admin:
        return text
    text = await _conceal_in_urls(bus, caller, text)
    for server in await _servers_named_after_others(bus, about):
        if not await _may_see_service(bus, caller, _RUN_SUFFIX.sub(b"", server).decode()):
            text = re.sub(rb"(?<![a-z0-9-])%s(?![a-z0-9]|-v\d)" % re.escape(server), b"shared", text)
    return text


async def _servers_named_after_others(bus: Bus, status: StatusChanged) -> list[bytes]:
    """Return the names of the submission's servers that another run gave its name to, longest first."""
    names = set[str]()
    for run in range(1, status.run + 1):
        choice = await bus.get(ServerChoice, submission_id=status.submission_id, run=run)
        own = service_name(status.submission_id, run)
        if choice and (choice.server == own or _OWN_NAME.fullmatch(choice.server)):
            continue
        # The runtime may have shortened the name, and only the stage's result has that form.
        deploy = await bus.get(Outcome, stage=StageName.DEPLOY, submission_id=status.submission_id, run=run)
        result = (deploy and deploy.result) or {}
        candidates = {choice and choice.server, result.get("server")} - {own, result.get("name")}
        names |= {name for name in candidates if isinstance(name, str) and not _OWN_NAME.fullmatch(name)}
    return sorted((name.encode() for name in names), key=len, reverse=True)


async def _conceal_in_urls(bus: Bus, caller: Caller, text: bytes) -> bytes:
    hidden = {name for _, name in set(_FOLDER.findall(text)) if not await _may_see_service(bus, caller, name.decode())}
    text = _FOLDER.sub(lambda found: b"/%s/shared/" % found[1] if found[2] in hidden else found[0], text)
    servers = {name: _RUN_SUFFIX.sub(b"", name).decode() for name in _SERVER.findall(text)}
    hidden = {name for name, plain in servers.items() if not await _may_see_service(bus, caller, plain)}
    return _SERVER.sub(lambda found: b"shared" if found[0] in hidden else found[0], text)


async def _may_see_service(bus: Bus, caller: Caller, name: str) -> bool:
    status = await status_by_service_name(bus, name)
    return status is not None and await may_see(bus, caller, status)
