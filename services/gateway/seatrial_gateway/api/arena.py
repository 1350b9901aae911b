"""Two blind replies, and the vote on them.

A battle's ticket holds a keyed digest of each side's id. So it says nothing to the voter, cannot be forged, and any
replica can read it without a record.
"""

import asyncio
import hmac
import random
import uuid
from collections.abc import Iterator, Mapping, Sequence
from typing import Literal

from pydantic import Field

from seatrial_common.contract.base import Record
from seatrial_common.contract.feedback import MEAN_RATING, Battle, Rating
from seatrial_common.contract.inbound import parse
from seatrial_common.contract.predict import PredictRequest
from seatrial_common.process.http import HttpError
from seatrial_gateway.routing import Call, Operation

_UNRATED_ERROR = 200
_SIDES = ("a", "b")


class Duel(Record):
    battle_id: str
    a: str
    b: str


class Vote(Record):
    battle_id: str = Field(pattern=r"^[0-9a-f]{32}(\.[0-9a-f]{24}){2}$")
    winner: Literal["a", "b"]


class Revealed(Record):
    """The ids behind the replies."""

    a: str
    b: str


def pairing(models: Sequence[str], ratings: Mapping[str, Rating], chance: random.Random) -> list[str]:
    """The first two fight, and the rest stand by.

    The first is drawn by the variance of its rating. Its opponent is drawn by what a battle would tell, which is most
    when they are evenly matched, or in groups that have never met.
    """
    known = {each: ratings.get(each) or Rating(submission_id=each) for each in models}

    def need(model: str) -> float:
        return (_UNRATED_ERROR if (error := known[model].standard_error) is None else max(error, 1)) ** 2

    def worth(model: str) -> float:
        if known[model].group != known[first].group:
            return _UNRATED_ERROR**2
        gap = (known[model].rating or MEAN_RATING) - (known[first].rating or MEAN_RATING)
        return (need(first) + need(model)) / (2 + 10 ** (gap / 400) + 10 ** (-gap / 400))

    (first,) = chance.choices(models, [need(model) for model in models])
    return [first, *sorted((each for each in models if each != first), key=lambda it: chance.expovariate(worth(it)))]


async def duel(call: Call) -> Duel:
    """Get two unnamed models' replies to a conversation."""
    gateway = call.gateway
    asked = parse(PredictRequest, await call.json())
    # Each answers as it would anyone: a parameter of the voter's could favour one.
    body = asked.model_dump(include={"memory", "prompt", "chat_history", "bot_name", "user_name"})
    body |= {"prefer_chat_template": True} if asked.prefer_chat_template else {}
    routes = {named: route for named, route in gateway.view.routes.items() if gateway.router.answers(route)}
    too_few = HttpError(
        503, "too_few_models", "The arena needs two models that answer.", "Deploy another.", retry_after=10
    )
    if len(routes) < 2:
        raise too_few

    async def side(waiting: Iterator[str]) -> tuple[str, str] | None:
        for named in waiting:
            try:
                return named, (await gateway.router.predict(routes[named], body))[1].predictions[0]
            except HttpError:
                continue
        return None

    waiting = iter(pairing(list(routes), gateway.view.ratings, random.Random()))
    sides = [each for each in await asyncio.gather(side(waiting), side(waiting)) if each]
    if len(sides) < 2:
        raise too_few
    random.shuffle(sides)
    nonce = uuid.uuid4().hex
    seals = [_seal(call, nonce, letter, named) for letter, (named, _) in zip(_SIDES, sides, strict=True)]
    return Duel(battle_id=".".join([nonce, *seals]), a=sides[0][1], b=sides[1][1])


async def vote(call: Call) -> Revealed:
    """Say which reply was better, and learn whose they were. Only a battle's first vote counts."""
    cast = parse(Vote, await call.json())
    view = call.gateway.view
    nonce, *seals = cast.battle_id.split(".")
    sides = {
        letter: named
        for named in {*view.routes, *(view.ratings if call.caller.admin else ())}
        for letter, seal in zip(_SIDES, seals, strict=True)
        if hmac.compare_digest(_seal(call, nonce, letter, named), seal)
    }
    if len(sides) < 2:
        raise HttpError(404, "unknown_battle", "The arena gave no such battle, or one of its models has left.")
    (loser,) = (named for letter, named in sides.items() if letter != cast.winner)
    battle = Battle(battle_id=f"arena-{nonce}", winner=sides[cast.winner], loser=loser)
    await call.gateway.bus.send(battle.subject, vars(battle))
    return Revealed(**sides)


def _seal(call: Call, nonce: str, side: str, named: str) -> str:
    return hmac.digest(call.gateway.access.shared_secret, f"{nonce}{side}{named}".encode(), "sha256").hex()[:24]


OPERATIONS = [
    Operation("POST", "/arena", duel, Duel, PredictRequest),
    Operation("POST", "/arena/vote", vote, Revealed, Vote),
]
