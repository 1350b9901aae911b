"""Two blind replies, and the vote on them. The ballot is kept in the stream, so any replica can take the vote."""

import asyncio
import hmac
import random
import time
import uuid
from collections.abc import Sequence
from itertools import combinations
from typing import Any, Literal

from pydantic import Field
from pydantic_core import to_json

from seatrial_common.contract.base import Record
from seatrial_common.contract.feedback import Battle
from seatrial_common.contract.inbound import parse
from seatrial_common.contract.predict import Cut, PredictRequest, PredictResponse
from seatrial_common.messaging.saved_work import SavedWork
from seatrial_common.process.http import HttpError
from seatrial_gateway.api.voters import voter_of
from seatrial_gateway.mesh.calls import PredictCall
from seatrial_gateway.mesh.log_entry import LogEntry
from seatrial_gateway.pairing import Entrant, eligible, pairing
from seatrial_gateway.routing import Operation, RequestContext

_BALLOTS = "ballot"
_VOTES = "vote"
ANSWER_SECONDS = 15
"""After this long, another model is asked in place of one that has not answered."""
_SLOW_SECONDS = 60
"""For this long, a model that kept a voter waiting is drawn last."""


class Duel(Record):
    battle_id: str
    a: str
    b: str
    cuts: dict[str, Cut] = Field(default={}, exclude_if=lambda cuts: not cuts)
    """Why reply `a` or `b` was cut, if it was."""


class Vote(Record):
    battle_id: str = Field(pattern=r"^[0-9a-f]{32}$")
    winner: Literal["a", "b", "tie", "both_bad"]


class Revealed(Record):
    """The ids behind the replies."""

    a: str
    b: str
    counted: bool = True
    """False if one of them is the voter's own."""
    feedback_ids: dict[str, str] = Field(default={})
    """For a thumb on each reply."""


class _Ballot(Record):
    voter: str
    revealed: Revealed


async def start_battle(context: RequestContext) -> Duel:
    """Get two unnamed models' replies to a conversation."""
    gateway = context.gateway
    _require_two_models(context)
    request = await context.inference_body(lambda body: parse(PredictRequest, body))
    # Each answers as it would anyone: a parameter of the voter's could favour one.
    body = request.model_dump(include={"memory", "prompt", "chat_history", "bot_name", "user_name"})
    body |= {"prefer_chat_template": True} if request.prefer_chat_template else {}
    entrants = {entrant.name: entrant for entrant in eligible(_available_entrants(context), context.caller.name)}
    if len(entrants) < 2:
        raise _too_few_models()
    draw = pairing(list(entrants.values()), gateway.view.leaderboard.ratings, random.Random())
    draw.sort(key=lambda name: time.monotonic() < gateway.slow_until.get(name, 0))
    sides = await _first_two_replies(context, [entrants[name] for name in draw], body)
    (a, reply_a), (b, reply_b) = random.sample(sides, 2)
    battle_id = uuid.uuid4().hex
    ids = _record_battle(context, battle_id, [context.entry.parts[a.name], context.entry.parts[b.name]])
    revealed = Revealed(
        a=a.name,
        b=b.name,
        counted=context.caller.name is None or context.caller.name not in a.owners | b.owners,
        feedback_ids={"a": context.feedback_ids.new(a.name, ids[0]), "b": context.feedback_ids.new(b.name, ids[1])},
    )
    await SavedWork(gateway.bus, _BALLOTS).put(battle_id, _Ballot(voter=_voter(context), revealed=revealed))
    cuts = {side: reply.cut for side, reply in (("a", reply_a), ("b", reply_b)) if reply.cut}
    return Duel(battle_id=battle_id, a=reply_a.predictions[0], b=reply_b.predictions[0], cuts=cuts)


async def vote(context: RequestContext) -> Revealed:
    """Say which reply was better, if either, and learn whose they were. A vote can be repeated, but not changed."""
    _require_two_models(context)
    choice = parse(Vote, await context.json())
    ballot = await SavedWork(context.gateway.bus, _BALLOTS).get(choice.battle_id, _Ballot)
    if ballot is None or ballot.voter != _voter(context):
        raise HttpError(404, "unknown_battle", "The arena gave this voter no such battle in the last week.")
    sides = ballot.revealed
    first = await SavedWork(context.gateway.bus, _VOTES).once(choice.battle_id, Vote, lambda: asyncio.sleep(0, choice))
    winner, loser = (sides.b, sides.a) if first.winner == "b" else (sides.a, sides.b)
    outcome = first.winner if first.winner in ("tie", "both_bad") else "win"
    voter = voter_of(context, context.user)
    battle = Battle(battle_id=f"arena-{choice.battle_id}", winner=winner, loser=loser, outcome=outcome, cast_by=voter)
    if sides.counted:  # A repeat sends it too, because the first request may have ended before it did.
        await context.gateway.bus.send(battle.subject, battle.model_dump(exclude_none=True))
    if choice != first:
        message = f"This battle already has the vote `{first.winner}`, which stands."
        raise HttpError(409, "already_voted", message, "Send that vote again to learn whose the replies were.")
    return sides


def _record_battle(context: RequestContext, battle_id: str, sides: list[LogEntry]) -> list[str]:
    """Make two records a battle, and return their ids. The reply's `X-Request-Id` names the first."""
    rule = context.gateway.router.recording.current.arena
    is_kept = rule.content and random.random() < rule.sample
    for side in sides:
        side.battle_id = battle_id
        side.recording = rule if is_kept else side.recording
    context.entry.id = sides[0].id
    return [side.id for side in sides]


async def _first_two_replies(
    context: RequestContext, waiting: list[Entrant], body: dict[str, Any]
) -> Sequence[tuple[Entrant, PredictResponse]]:
    """Return the first two entrants that answer and may meet, with their replies.

    One that fails, or does not answer within the arena's timeout, is replaced by the next that is waiting.
    """
    gateway = context.gateway
    answered = list[tuple[Entrant, PredictResponse]]()
    pending = dict[asyncio.Task[PredictResponse | None], Entrant]()
    late = set[Entrant]()
    inference = PredictCall(body, context.feedback_ids)

    async def ask(entrant: Entrant) -> PredictResponse | None:
        entry = context.entry.part(entrant.name)
        try:
            _, response = await gateway.router.serve(entrant.name, inference, context.caller.key, entry)
            entry.end(200, None)
            return response
        except HttpError as error:
            entry.end(error.status, error.code)
            if error.code in ("rate_limited", "budget_spent"):  # The key's own limits hold for every other model too.
                raise
            return None

    try:
        while not (pair := next((it for it in combinations(answered, 2) if it[0][0].may_meet(it[1][0])), None)):
            contenders = [each for each, _ in answered] + [each for each in pending.values() if each not in late]
            while len(contenders) < 2 and (entrant := _next_to_meet(contenders, waiting)):
                waiting.remove(entrant)
                contenders.append(entrant)
                pending[asyncio.create_task(ask(entrant))] = entrant
            if not pending:
                raise _too_few_models()
            done, _ = await asyncio.wait(pending, timeout=ANSWER_SECONDS, return_when=asyncio.FIRST_COMPLETED)
            for task in done:
                if (reply := task.result()) is not None:
                    answered.append((pending[task], reply))
                del pending[task]
            if not done:
                late.update(pending.values())
                gateway.slow_until.update({each.name: time.monotonic() + _SLOW_SECONDS for each in pending.values()})
        return pair
    finally:
        for task in pending:
            task.cancel()


def _next_to_meet(contenders: list[Entrant], waiting: list[Entrant]) -> Entrant | None:
    """Return the next waiting entrant that can make a battle. A blend of all the others never can."""
    if contenders:
        return next((each for each in waiting if each.may_meet(contenders[0])), None)
    return next((each for each in waiting if any(map(each.may_meet, waiting))), None)


def _available_entrants(context: RequestContext) -> list[Entrant]:
    """Return an entrant for each route that the voter may call and that can answer now, except the safety judge."""
    view = context.gateway.view
    entrants = []
    for name, route in view.routes.items():
        may_enter = name != context.gateway.settings.judge_submission and context.may_call(name)
        if may_enter and any(it.available for _, it in view.members(route)):
            members = [own.status for member in route.members if (own := view.routes.get(member.submission_id))]
            owners = frozenset(status.developer_uid for status in (route.status, *members))
            entrants.append(Entrant(name, frozenset(status.submission_id for status in members), owners))
    return entrants


def _require_two_models(context: RequestContext) -> None:
    """Refuse an app key that could never be given a battle."""
    if context.caller.is_app and len(set(context.caller.key.models) - context.gateway.view.aliases.keys()) < 2:
        message = "An app key may use the arena only if it lists at least two models by their ids."
        raise HttpError(403, "app_key", message, "An admin can make a key that lists them.")


def _voter(context: RequestContext) -> str:
    """Return a keyed digest of the voter. A ballot outlasts an erasure, and must not confirm a guess at the name."""
    voter = to_json([context.caller.name, ascii(context.user)])
    return hmac.digest(context.gateway.digest_secret, voter, "sha256").hex()


def _too_few_models() -> HttpError:
    return HttpError(
        503, "too_few_models", "The arena needs two models that answer.", "Deploy another.", retry_after=10
    )


OPERATIONS = [
    Operation("POST", "/arena", start_battle, Duel, PredictRequest, for_apps=True),
    Operation("POST", "/arena/vote", vote, Revealed, Vote, for_apps=True),
]
