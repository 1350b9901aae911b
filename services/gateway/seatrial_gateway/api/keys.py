"""The routes that make, list and revoke API keys."""

from seatrial_common.contract.inbound import parse
from seatrial_common.contract.keys import Key, KeyRequest, KeyState, NewKey
from seatrial_gateway.routing import Operation, RequestContext


async def create_key(context: RequestContext) -> NewKey:
    """Make a key. Only its hash is stored, so this answer is the one chance to read it. For admins."""
    return await context.gateway.access.keys.create(parse(KeyRequest, await context.json()), context.caller.name)


async def list_keys(context: RequestContext) -> list[KeyState]:
    """List the keys by name, with their limits and what each has used this month. For admins."""
    spending = context.gateway.router.spending
    return [
        KeyState(**dict(key), tokens_this_month=spending.tokens(key.name), cost_this_month=spending.cost(key.name))
        for key in await context.gateway.access.keys.listed()
    ]


async def revoke_key(context: RequestContext) -> Key:
    """Revoke a stored key, at once on this replica and within seconds on the others. For admins."""
    return await context.gateway.access.keys.revoke(context.request.match_info["name"])


OPERATIONS = [
    Operation("POST", "/keys", create_key, NewKey, KeyRequest, admin_only="make a key"),
    Operation("GET", "/keys", list_keys, list[KeyState], admin_only="list the keys"),
    Operation("DELETE", "/keys/{name}", revoke_key, Key, admin_only="revoke a key"),
]
