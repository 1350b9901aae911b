"""Aliases. An admin makes and removes one, and may name a developer who can move it."""

from seatrial._nats import NatsClient
from seatrial_common.contract.aliases import Alias, Move, Promotion
from seatrial_common.contract.base import Record
from seatrial_common.contract.inbound import parse
from seatrial_common.process.http import HttpError
from seatrial_common.queries.aliases import AliasState, alias_named, unknown_alias
from seatrial_common.telemetry import tracing
from seatrial_gateway.routing import Call, Operation


class PromotionQuery(Record):
    force: bool = False
    """The same as `force` in the body."""


async def aliases(call: Call) -> dict[str, AliasState]:
    """List the aliases by name, each with how its canary stands."""
    return {it.name: _shown(call, it) for it in await NatsClient(call.gateway.bus).aliases()}


async def alias(call: Call) -> AliasState:
    """Show one."""
    return _shown(call, await NatsClient(call.gateway.bus).alias(_name(call)))


async def history(call: Call) -> list[Alias]:
    """List its last 100 moves, newest first. For admins, and the developer who may move it."""
    await _require_mover(call)
    return await NatsClient(call.gateway.bus).alias_history(_name(call))


async def promote(call: Call) -> AliasState:
    """Point it at a submission: at once, by a canary, or with a shadow first. Only an admin makes a new one."""
    asked = parse(Promotion, await call.json())
    if call.query(PromotionQuery).force:
        asked = asked.model_copy(update={"force": True})
    if asked.force:
        call.caller.require_admin("use force")
    if not call.caller.admin:
        await _require_mover(call)
        await call.own(asked.submission_id)
        if asked.developer_uid not in (None, call.caller.name):
            call.caller.require_admin("say who may move an alias")
    return await _move(call, "promote", asked)


async def rollback(call: Call) -> AliasState:
    """End its canary, or else point it back at what it pointed to before."""
    await _require_mover(call)
    return await _move(call, "rollback", await _reasons(call))


async def remove(call: Call) -> AliasState:
    """Remove it, and so let go of what it holds. For admins."""
    call.caller.require_admin("remove an alias")
    return await _move(call, "unalias", await _reasons(call))


def _name(call: Call) -> str:
    return call.request.match_info["name"]


async def _reasons(call: Call) -> Move:
    return parse(Move, await call.json() if call.request.body_exists else {})


async def _require_mover(call: Call) -> None:
    if call.caller.admin:
        return
    if (found := await alias_named(call.gateway.bus, _name(call))) is None:
        if call.request.method == "PUT":
            call.caller.require_admin("make an alias")
        raise unknown_alias(_name(call))
    if found.developer_uid != call.caller.name:
        raise HttpError(403, "not_yours", f"Only an admin, or the developer whom one has named, may move {found.name}.")


async def _move(call: Call, action: str, asked: Move) -> AliasState:
    bus = call.gateway.bus
    with tracing.span(action, call.request.headers):
        state = await NatsClient(bus, name=call.caller.name).move_alias(action, _name(call), asked)
    if stored := await bus.last(Alias, name=state.name):
        await call.gateway.view.reach(stored.seq)
    return _shown(call, state)


def _shown(call: Call, state: AliasState) -> AliasState:
    """Its past may name submissions that are no longer deployed, which are not for every developer to know of."""
    if call.caller.admin:
        return state
    routes = call.gateway.view.routes
    shown: dict[str, object] = {
        "earlier": [each for each in state.earlier if each in routes],
        "previous": state.previous if state.previous in routes else None,
    }
    if state.developer_uid != call.caller.name:
        shown |= {"reason": state.reason.model_copy(update={"message": ""}), "progress": None}
    return state.model_copy(update=shown)


OPERATIONS = [
    Operation("GET", "/aliases", aliases, dict[str, AliasState]),
    Operation("GET", "/aliases/{name}", alias, AliasState),
    Operation("GET", "/aliases/{name}/history", history, list[Alias]),
    Operation("PUT", "/aliases/{name}", promote, AliasState, Promotion, query=PromotionQuery),
    Operation("POST", "/aliases/{name}/rollback", rollback, AliasState, Move, needs_body=False),
    Operation("DELETE", "/aliases/{name}", remove, AliasState, Move, needs_body=False),
]
