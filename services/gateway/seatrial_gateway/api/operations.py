"""The operator's routes: stages, dead letters, garbage collection, and stored Hub tokens."""

import re

from pydantic import Field, SecretStr

from seatrial_common.commands import operations
from seatrial_common.commands.gc import read_gc_report, request_gc
from seatrial_common.contract.base import Record
from seatrial_common.contract.control import DeadLetter, Pause
from seatrial_common.contract.inbound import InvalidInputError, parse
from seatrial_common.contract.names import LABEL_PATTERN, TOKEN_PATTERN, is_uploaded_token
from seatrial_common.queries.dead_letters import all_dead_letters
from seatrial_common.queries.flow import StageState, stage_states
from seatrial_common.records.gc import GcReport
from seatrial_common.stages import registry
from seatrial_gateway.routing import Operation, RequestContext


class PauseRequest(Record):
    why: str | None = Field(default=None, max_length=256)
    """Shown to those who wait."""


class GcRequest(Record):
    dry_run: bool = False
    """Remove nothing, and only report."""


class SecretRequest(Record):
    token: SecretStr


class Named(Record):
    name: str


async def stages(context: RequestContext) -> list[StageState]:
    """List the stages, in the order in which a run meets them, and say which have a worker."""
    return await stage_states(context.gateway.bus)


async def remove_stage(context: RequestContext) -> Named:
    """Remove an outside stage whose worker has stopped. For admins."""
    await registry.remove_stage(context.gateway.bus, name := context.request.match_info["name"])
    return Named(name=name)


async def pause(context: RequestContext) -> Pause:
    """Let a stage finish what it has begun, and begin nothing more. For admins."""
    request = await context.optional_body(PauseRequest)
    return await operations.set_pause(context.gateway.bus, _pause(context, paused=True, why=request.why))


async def resume(context: RequestContext) -> Pause:
    """Let a paused stage go on. For admins."""
    return await operations.set_pause(context.gateway.bus, _pause(context, paused=False))


async def dead_letters(context: RequestContext) -> list[DeadLetter]:
    """List the messages that a service kept failing on, and has set aside. For admins."""
    return await all_dead_letters(context.gateway.bus)


async def replay(context: RequestContext) -> list[DeadLetter]:
    """Have a message that was set aside handled again. For admins."""
    return await operations.replay(context.gateway.bus, _seq(context))


async def discard(context: RequestContext) -> list[DeadLetter]:
    """Forget a message that was set aside. For admins."""
    return await operations.replay(context.gateway.bus, _seq(context), discard=True)


async def start_gc(context: RequestContext) -> GcReport:
    """Have the quantizer remove the artifacts that no run uses. Read the report by its `seq`. For admins."""
    return await request_gc(context.gateway.bus, (await context.optional_body(GcRequest)).dry_run)


async def gc_report(context: RequestContext) -> GcReport:
    """Say what a garbage collection removed and what uses the disk, once it is `done`. For admins."""
    return await read_gc_report(context.gateway.bus, _seq(context))


async def put_secret(context: RequestContext) -> Named:
    """Store a Hub token, for submissions to name in `hf_token_secret`. For admins."""
    if is_uploaded_token(name := _secret_name(context)):
        raise InvalidInputError("name: that form is kept for uploaded tokens, which are deleted after use")
    token = parse(SecretRequest, await context.json()).token.get_secret_value().strip()
    if not re.fullmatch(TOKEN_PATTERN, token):
        raise InvalidInputError("token: should be one word")
    await context.gateway.runtime.delete_secret(name)
    await context.gateway.runtime.put_secret(name, token, new=True)
    return Named(name=name)


async def delete_secret(context: RequestContext) -> Named:
    """Forget a Hub token. For admins."""
    await context.gateway.runtime.delete_secret(name := _secret_name(context))
    return Named(name=name)


def _pause(context: RequestContext, **fields: object) -> Pause:
    return parse(Pause, {"stage": context.request.match_info["name"].lower(), **fields})


def _seq(context: RequestContext) -> int:
    if not re.fullmatch(r"[0-9]{1,18}", typed := context.request.match_info["seq"]):
        raise InvalidInputError("seq: should be a message's sequence")
    return int(typed)


def _secret_name(context: RequestContext) -> str:
    if not re.fullmatch(LABEL_PATTERN, name := context.request.match_info["name"]):
        raise InvalidInputError("name: use up to 40 lower-case letters, digits and dashes")
    return name


OPERATIONS = [
    Operation("GET", "/stages", stages, list[StageState]),
    Operation("DELETE", "/stages/{name}", remove_stage, Named, admin_only="remove a stage"),
    Operation("POST", "/stages/{name}/pause", pause, Pause, PauseRequest, needs_body=False, admin_only="pause a stage"),
    Operation("POST", "/stages/{name}/resume", resume, Pause, admin_only="resume a stage"),
    Operation("GET", "/dead-letters", dead_letters, list[DeadLetter], admin_only="see what is set aside"),
    Operation("POST", "/dead-letters/{seq}/replay", replay, list[DeadLetter], admin_only="replay a message"),
    Operation("POST", "/dead-letters/{seq}/discard", discard, list[DeadLetter], admin_only="discard a message"),
    Operation("POST", "/gc", start_gc, GcReport, GcRequest, needs_body=False, admin_only="collect garbage"),
    Operation("GET", "/gc/{seq}", gc_report, GcReport, admin_only="collect garbage"),
    Operation("PUT", "/secrets/{name}", put_secret, Named, SecretRequest, admin_only="keep tokens"),
    Operation("DELETE", "/secrets/{name}", delete_secret, Named, admin_only="keep tokens"),
]
