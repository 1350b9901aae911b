"""Two blind replies, and the vote on them. The ballot is kept in the stream, so any replica can take the vote."""

import asyncio
import hashlib
import random
import time
import uuid
from collections.abc import Sequence
from itertools import combinations
from typing import Any, Literal

from pydantic import Field
from pydantic_core import to_json

from seatrial_common.contract.base import Event, Record
from seatrial_common.contract.feedback import Battle
from seatrial_common.contract.inbound import parse
from seatrial_common.contract.predict import PredictRequest
from seatrial_common.process.http import HttpError
from seatrial_gateway.mesh.router import Ticket
from seatrial_gateway.pairing import Entrant, eligible, pairing, shares_of
from seatrial_gateway.routing import Call, Gateway, Operation
from seatrial_gateway.view import Route

_BENCH_SECONDS = 60
"""For which a model that kept a voter waiting is drawn last."""


class Duel(Record):
    battle_id: str
    a: str
    b: str


class Vote(Record):
    battle_id: str = Field(pattern=r"^[0-9a-f]{32}(\.[0-9a-f]{24}){0,2}$")
    winner: Literal["a", "b", "tie", "both_bad"]


class Revealed(Record):
    """The ids behind the replies."""

    a: str
    b: str
    counted: bool = True
    """False if one of them is the voter's own."""
    feedback_ids: dict[str, str] = Field(default={})
    """For a thumb on each reply."""


class _Ballot(Event):
    SUBJECT = "seatrial.saved.ballot.{nonce}"
    STREAM = "SAVED"

    nonce: str
    voter: str
    revealed: Revealed


async def duel(call: Call) -> Duel:
    """Get two unnamed models' replies to a conversation."""
    gateway = call.gateway
    asked = parse(PredictRequest, await call.json())
    # Each answers as it would anyone: a parameter of the voter's could favour one.
    body = asked.model_dump(include={"memory", "prompt", "chat_history", "bot_name", "user_name"})
    body |= {"prefer_chat_template": True} if asked.prefer_chat_template else {}
    routes = {named: route for named, route in gateway.view.routes.items() if gateway.router.answers(route)}
    routes.pop(gateway.settings.judge_submission or "", None)
    entrants = {it.name: it for it in eligible([_entrant(gateway, it) for it in routes.values()], call.caller.name)}
    if len(entrants) < 2:
        raise _too_few()
    order = pairing(list(entrants), gateway.view.ratings, random.Random(), shares_of(list(entrants.values())))
    order.sort(key=lambda named: time.monotonic() < gateway.benched.get(named, 0))
    sides = await _first_two(call, [entrants[named] for named in order], routes, body)
    (a, reply_a), (b, reply_b) = random.sample(sides, 2)
    revealed = Revealed(
        a=a.name,
        b=b.name,
        counted=call.caller.name is None or call.caller.name not in a.owners | b.owners,
        feedback_ids={"a": gateway.feedback_ids.new(a.name), "b": gateway.feedback_ids.new(b.name)},
    )
    await gateway.bus.append_once(ballot := _Ballot(nonce=uuid.uuid4().hex, voter=_voter(call), revealed=revealed))
    return Duel(battle_id=ballot.nonce, a=reply_a, b=reply_b)


async def vote(call: Call) -> Revealed:
    """Say which reply was better, if either, and learn whose they were. Only a battle's first vote counts."""
    cast = parse(Vote, await call.json())
    ballot = await call.gateway.bus.get(_Ballot, nonce=cast.battle_id.partition(".")[0])
    if ballot is None or ballot.voter != _voter(call):
        raise HttpError(404, "unknown_battle", "The arena gave this voter no such battle in the last week.")
    sides = ballot.revealed
    winner, loser = (sides.b, sides.a) if cast.winner == "b" else (sides.a, sides.b)
    outcome = cast.winner if cast.winner in ("tie", "both_bad") else "win"
    battle = Battle(battle_id=f"arena-{ballot.nonce}", winner=winner, loser=loser, outcome=outcome)
    if sides.counted:
        await call.gateway.bus.send(battle.subject, battle.model_dump(exclude_none=True))
    return sides


async def _first_two(
    call: Call, waiting: list[Entrant], routes: dict[str, Route], body: dict[str, Any]
) -> Sequence[tuple[Entrant, str]]:
    """Another is asked for each that fails, and whenever the arena's patience runs out."""
    gateway = call.gateway
    answered = list[tuple[Entrant, str]]()
    asked = dict[asyncio.Task[str | None], Entrant]()
    late = set[Entrant]()

    async def ask(entrant: Entrant) -> str | None:
        try:
            _, answer = await gateway.router.predict(routes[entrant.name], body, Ticket(call.caller.name))
            return answer.predictions[0]
        except HttpError:
            return None

    try:
        while not (pair := next((it for it in combinations(answered, 2) if it[0][0].may_meet(it[1][0])), None)):
            hopeful = [each for each, _ in answered] + [each for each in asked.values() if each not in late]
            while len(hopeful) < 2 and (entrant := _next_to_meet(hopeful, waiting)):
                waiting.remove(entrant)
                hopeful.append(entrant)
                asked[asyncio.create_task(ask(entrant))] = entrant
            if not asked:
                raise _too_few()
            patience = gateway.settings.arena_patience
            done, _ = await asyncio.wait(asked, timeout=patience, return_when=asyncio.FIRST_COMPLETED)
            for task in done:
                if (said := task.result()) is not None:
                    answered.append((asked[task], said))
                del asked[task]
            if not done:
                late.update(asked.values())
                gateway.benched.update({each.name: time.monotonic() + _BENCH_SECONDS for each in asked.values()})
        return pair
    finally:
        for task in asked:
            task.cancel()


def _next_to_meet(hopeful: list[Entrant], waiting: list[Entrant]) -> Entrant | None:
    """A blend of all the others can meet nobody, and is passed over."""
    if hopeful:
        return next((each for each in waiting if each.may_meet(hopeful[0])), None)
    return next((each for each in waiting if any(map(each.may_meet, waiting))), None)


def _entrant(gateway: Gateway, route: Route) -> Entrant:
    members = (gateway.view.routes.get(member.submission_id) for member in route.members)
    statuses = [each.status for each in members if each]
    models = frozenset(each.submission_id for each in statuses or [route.status])
    return Entrant(route.status.submission_id, models, frozenset(it.developer_uid for it in (route.status, *statuses)))


def _voter(call: Call) -> str:
    return hashlib.sha256(to_json([call.caller.name, ascii(call.user)])).hexdigest()


def _too_few() -> HttpError:
    return HttpError(
        503, "too_few_models", "The arena needs two models that answer.", "Deploy another.", retry_after=10
    )


OPERATIONS = [
    Operation("POST", "/arena", duel, Duel, PredictRequest),
    Operation("POST", "/arena/vote", vote, Revealed, Vote),
]
