"""The routes that start the erasure of an end user's content, and show how far it is."""

from seatrial_common.contract.base import now
from seatrial_common.contract.erasure import NAME_DIGEST, ErasureStatus, name_digest, pseudonym
from seatrial_common.process.http import HttpError
from seatrial_common.records.erasures import Erasure
from seatrial_gateway.routing import Operation, RequestContext


async def erase(context: RequestContext) -> ErasureStatus:
    """Start erasing all that an end user has sent until now. Counts and ratings stay. For admins."""
    erasure = Erasure(pseudonym=_pseudonym_in_path(context), requested_at=now(), waiting_for="the recorder")
    await context.gateway.bus.put(erasure)
    return erasure


async def erasure(context: RequestContext) -> ErasureStatus:
    """Show whether a user's latest erasure is done. For admins."""
    if found := await context.gateway.bus.get(Erasure, pseudonym=_pseudonym_in_path(context)):
        return found
    raise HttpError(404, "no_erasure", "Nobody has asked to erase that user.", "Check the name, or start the erasure.")


def _pseudonym_in_path(context: RequestContext) -> str:
    user = context.request.match_info["user"]
    return pseudonym(context.gateway.digest_secret, user if NAME_DIGEST.fullmatch(user) else name_digest(user))


OPERATIONS = [
    Operation("DELETE", "/users/{user}", erase, ErasureStatus, admin_only="erase a user", status=202),
    Operation("GET", "/users/{user}/erasure", erasure, ErasureStatus, admin_only="see an erasure"),
]
