"""The alias routes. An admin makes and removes one, and may name a developer who can move it."""

from seatrial_common.commands.aliases import move_alias
from seatrial_common.contract.aliases import PREVIOUS, Alias, Move, Promotion
from seatrial_common.contract.base import Record
from seatrial_common.contract.inbound import InvalidInputError, parse
from seatrial_common.process.http import HttpError
from seatrial_common.queries.aliases import (
    AliasState,
    alias_named,
    all_alias_states,
    read_alias_history,
    read_alias_state,
    unknown_alias,
)
from seatrial_common.queries.providers import require_listed
from seatrial_common.queries.submissions import read_status
from seatrial_common.queries.visibility import require_open_to_mover, visibility_of
from seatrial_common.telemetry import tracing
from seatrial_gateway.routing import Operation, RequestContext


class PromotionQuery(Record):
    force: bool = False
    """The same as `force` in the body."""


async def aliases(context: RequestContext) -> dict[str, AliasState]:
    """List the aliases by name, each with its canary's progress."""
    return {it.name: await _as_seen_by_caller(context, it) for it in await all_alias_states(context.gateway.bus)}


async def alias(context: RequestContext) -> AliasState:
    """Show one alias."""
    return await _as_seen_by_caller(context, await read_alias_state(context.gateway.bus, _name(context)))


async def history(context: RequestContext) -> list[Alias]:
    """List an alias's last 100 moves, newest first. For admins, and the developer who may move it."""
    await _require_mover(context)
    return await read_alias_history(context.gateway.bus, _name(context))


async def promote(context: RequestContext) -> AliasState:
    """Point an alias at a submission: at once, by a canary, or with a shadow first. Only an admin makes a new one.

    It also sets the alias's fallbacks. A developer may add only their own submissions to them. An admin
    may also say who may move it, whether its prompts and replies are recorded, and who may read them.
    """
    move = parse(Promotion, await context.json())
    if context.query(PromotionQuery).force:
        move = move.model_copy(update={"force": True})
    if move.force:
        context.caller.require_admin("use force")
    if move.record is not None or move.readers is not None:
        context.caller.require_admin("say what is recorded, or who may read it")
    if not context.caller.admin:
        await _require_mover(context)
        found = await alias_named(context.gateway.bus, _name(context))
        added = [each for each in move.fallbacks or () if each not in (PREVIOUS, *(found.fallbacks if found else ()))]
        for submission_id in filter(None, [move.submission_id, *added]):
            await context.own_submission(submission_id)
            await require_listed(context.gateway.bus, submission_id, context.caller.name)
        if move.developer_uid not in (None, context.caller.name):
            context.caller.require_admin("say who may move an alias")
    if move.shadow and context.gateway.view.has_hosted_member(move.submission_id or ""):
        context.gateway.router.limits.require_budget(context.caller.key)
    await _require_known_names(context, move)
    return await _move(context, "promote", move)


async def rollback(context: RequestContext) -> AliasState:
    """End an alias's canary, or else point the alias back at what it pointed to before."""
    await _require_mover(context)
    found = None if context.caller.admin else await alias_named(context.gateway.bus, _name(context))
    if found and found.previous and not found.canary:
        await require_open_to_mover(context.gateway.bus, found.previous, context.caller.name)
    return await _move(context, "rollback", await context.optional_body(Move))


async def remove(context: RequestContext) -> AliasState:
    """Remove an alias, which releases the submissions that it holds. For admins."""
    return await _move(context, "unalias", await context.optional_body(Move))


def _name(context: RequestContext) -> str:
    return context.request.match_info["name"]


async def _require_mover(context: RequestContext) -> None:
    """Refuse unless the caller is an admin, or the developer whom the alias names."""
    if context.caller.admin:
        return
    if (found := await alias_named(context.gateway.bus, _name(context))) is None:
        if context.request.method == "PUT":
            context.caller.require_admin("make an alias")
        raise unknown_alias(_name(context))
    if found.developer_uid != context.caller.name:
        raise HttpError(403, "not_yours", f"Only an admin, or the developer whom one has named, may move {found.name}.")


async def _require_known_names(context: RequestContext, move: Promotion) -> None:
    """Refuse to grant anything to a name that no key has. Whoever later got a key of that name would inherit it."""
    if not (move.developer_uid or move.readers):
        return
    found = await alias_named(context.gateway.bus, _name(context))
    known = {key.name for key in await context.gateway.access.keys.listed() if key.role != "app"}
    new_names = {
        "developer_uid": {move.developer_uid or ""} - {found.developer_uid if found else ""},
        "readers": set(move.readers or ()) - set(found.readers if found else ()),
    }
    for field, names in new_names.items():
        if unknown := sorted(names - known - {""}):
            raise InvalidInputError(f"{field}: no developer's key is named {' or '.join(unknown)}")


async def _move(context: RequestContext, action: str, move: Move) -> AliasState:
    bus = context.gateway.bus
    with tracing.span(action, context.request.headers):
        state = await move_alias(bus, action, _name(context), move, context.caller.name)
    await context.gateway.view.catch_up_to(await bus.end_of(Alias.STREAM))
    return await _as_seen_by_caller(context, state)


async def _known_to_caller(context: RequestContext, state: AliasState) -> set[str]:
    """Return which of the alias's past and standby submissions a developer may know of.

    Whoever may move the alias must also see those that are out of service, unless they are private to another.
    """
    bus = context.gateway.bus
    known = set(filter(context.may_call, context.gateway.view.routes))
    if state.developer_uid == context.caller.name:
        for submission_id in set(filter(None, [state.previous, *state.fallback_ids])) - known:
            is_own = (await read_status(bus, submission_id)).developer_uid == context.caller.name
            if is_own or await visibility_of(bus, submission_id) == "team":
                known.add(submission_id)
    return known


async def _as_seen_by_caller(context: RequestContext, state: AliasState) -> AliasState:
    """Hide from a developer the alias's past submissions that they may not know of, and others' reasons."""
    if context.caller.admin:
        return state
    known = await _known_to_caller(context, state)
    shown: dict[str, object] = {
        "readers": [each for each in state.readers if each == context.caller.name],
        "earlier": [each for each in state.earlier if each in known],
        "previous": state.previous if state.previous in known else None,
        "fallbacks": [each for each in state.fallbacks if each == PREVIOUS or each in known],
        "barred": {each: why for each, why in state.barred.items() if each in known},
    }
    if state.developer_uid != context.caller.name:
        shown |= {"reason": state.reason.model_copy(update={"message": ""}), "progress": None}
        shown["barred"] = {each: "" for each in state.barred if each in known}
    return state.model_copy(update=shown)


OPERATIONS = [
    Operation("GET", "/aliases", aliases, dict[str, AliasState]),
    Operation("GET", "/aliases/{name}", alias, AliasState),
    Operation("GET", "/aliases/{name}/history", history, list[Alias]),
    Operation("PUT", "/aliases/{name}", promote, AliasState, Promotion, query=PromotionQuery),
    Operation("POST", "/aliases/{name}/rollback", rollback, AliasState, Move, needs_body=False),
    Operation("DELETE", "/aliases/{name}", remove, AliasState, Move, needs_body=False, admin_only="remove an alias"),
]
