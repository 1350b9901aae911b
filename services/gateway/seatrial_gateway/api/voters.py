"""Decides who a request's voter is, and lets an admin list the voters and void their votes."""

import hmac
from typing import Self

from pydantic import model_validator

from seatrial_common.contract.base import Record, now
from seatrial_common.contract.feedback import Key, UserDigest, Voter
from seatrial_common.contract.inbound import InvalidInputError, parse
from seatrial_common.contract.submission import ShortText
from seatrial_common.process.http import HttpError
from seatrial_common.queries.voters import VoterReport, read_voters
from seatrial_common.records.ratings import Voiding, Voidings
from seatrial_gateway.routing import Operation, RequestContext

_OPERATOR = "(operator)"
"""What `SEATRIAL_ADMIN_KEY`, which has no name, votes as. No key can be given this name."""
_MAX_VOIDINGS = 2000
"""They are stored as one message."""


class VoterChoice(Record):
    """A key with all of its voters, or one of its end users."""

    key: ShortText
    """The key's name."""
    user: Key | None = None
    """The end user, as the key named her."""
    user_digest: UserDigest | None = None
    """The end user, as `GET /voters` lists her."""

    @model_validator(mode="after")
    def _one_user(self) -> Self:
        if self.user and self.user_digest:
            raise ValueError("give user or user_digest, and not both")
        return self

    def voter(self, context: RequestContext) -> Voter:
        return Voter(key=self.key, user_digest=_digest(context, self.key, self.user) if self.user else self.user_digest)


def voter_of(context: RequestContext, user: str | None) -> Voter:
    """Return who votes in a request. Only app and admin keys speak for many, so a developer's user is ignored."""
    key = context.caller.name or _OPERATOR
    speaks_for_many = context.caller.admin or context.caller.is_app
    return Voter(key=key, user_digest=_digest(context, key, user) if user and speaks_for_many else None)


async def list_voters(context: RequestContext) -> VoterReport:
    """List the voters with most votes, how much each counts, and the voidings in force. For admins."""
    return await read_voters(context.gateway.bus)


async def void(context: RequestContext) -> Voiding:
    """Take a voter's past and future votes out of the ratings, within seconds. For admins."""
    voter = parse(VoterChoice, await context.json()).voter(context)
    await _require_possible(context, voter)
    voiding = Voiding(**vars(voter), time=now(), by=context.caller.name)

    def add(last: Voidings | None) -> Voidings | None:
        voided = last.voided if last else []
        if _find(voided, voter):
            return None
        if len(voided) >= _MAX_VOIDINGS:
            remedy = "Restore some, or void their whole key in their place."
            raise HttpError(409, "too_many_voidings", f"{_MAX_VOIDINGS:,} voters are voided already.", remedy)
        return Voidings(voided=[*voided, voiding])

    stored = await context.gateway.bus.update(Voidings, add)
    return _find(stored.event.voided if stored else [], voter) or voiding


async def restore(context: RequestContext) -> Voiding:
    """Undo a voiding, so that all of the voter's votes count again. For admins."""
    voter = parse(VoterChoice, await context.json()).voter(context)
    voided = (await read_voters(context.gateway.bus)).voided
    if (voiding := _find(voided, voter)) is None:
        if any(each.covers(voter) for each in voided):
            raise HttpError(409, "key_voided", f"The whole key {voter.key} is voided.", "Restore the key.")
        raise HttpError(404, "not_voided", "That voter's votes are not voided.")

    def remove(last: Voidings | None) -> Voidings | None:
        if last is None or voiding not in last.voided:
            return None
        return Voidings(voided=[each for each in last.voided if each != voiding])

    await context.gateway.bus.update(Voidings, remove)
    return voiding


async def _require_possible(context: RequestContext, voter: Voter) -> None:
    """Refuse a voter who cannot exist, so that a mistyped voiding does not look as if it worked."""
    roles = {key.name: key.role for key in await context.gateway.access.keys.listed()}
    if voter.key not in {_OPERATOR, *roles, *(await read_voters(context.gateway.bus)).votes_by_key}:
        raise HttpError(404, "unknown_voter", f"No key is named {voter.key}, and none of that name has voted.")
    if voter.user_digest and roles.get(voter.key) == "developer":
        raise InvalidInputError(f"user: {voter.key} is a developer's key, which is one voter, so leave the user out")


def _find(voided: list[Voiding], voter: Voter) -> Voiding | None:
    return next((each for each in voided if (each.key, each.user_digest) == (voter.key, voter.user_digest)), None)


def _digest(context: RequestContext, key: str, user: str) -> str:
    """Hide an end user's name. Without the gateways' secret, a guess at the name cannot be checked."""
    return hmac.digest(context.gateway.digest_secret, ascii(("voter", key, user)).encode(), "sha256").hex()[:32]


OPERATIONS = [
    Operation("GET", "/voters", list_voters, VoterReport, admin_only="list the voters"),
    Operation("POST", "/voters/void", void, Voiding, VoterChoice, admin_only="void votes"),
    Operation("POST", "/voters/restore", restore, Voiding, VoterChoice, admin_only="restore votes"),
]
