"""Reads the battles that an admin reports, and records who sent them and who voted."""

from pydantic import Field, JsonValue
from pydantic.json_schema import SkipJsonSchema

from seatrial_common.contract.base import Record
from seatrial_common.contract.feedback import Battle, Key
from seatrial_common.contract.inbound import parse
from seatrial_gateway.api.voters import voter_of
from seatrial_gateway.routing import RequestContext


class ReportedBattle(Battle):
    """A battle as an admin reports it."""

    voter: Key | None = None
    """The end user who voted, whose weight is then bounded. Only a keyed digest of it is stored."""
    cast_by: SkipJsonSchema[None] = None
    imported_by: SkipJsonSchema[None] = None


class Battles(Record):
    battles: list[ReportedBattle] = Field(min_length=1, max_length=5000)
    more: bool = False
    """More batches of the same import follow, from the same key."""

    def marked(self) -> list[ReportedBattle]:
        """Return the battles with `more` set on all but an import's last, so that no rule acts on half an import."""
        last = len(self.battles) - 1
        return [each.model_copy(update={"more": self.more or at < last}) for at, each in enumerate(self.battles)]


def reported_battles(context: RequestContext, body: dict[str, JsonValue]) -> list[Battle]:
    """Return the battles of a request as they are stored. The request's end user is the voter of a single battle."""
    context.caller.require_admin("report battles; others vote in the arena")
    if "battles" in body:
        return [_as_stored(context, each, each.voter) for each in parse(Battles, body).marked()]
    battle = parse(ReportedBattle, body)
    return [_as_stored(context, battle, battle.voter or context.user)]


def _as_stored(context: RequestContext, battle: ReportedBattle, user: str | None) -> Battle:
    recorded = {
        "cast_by": voter_of(context, user) if user else None,
        "imported_by": None if battle.more is None else voter_of(context, None).key,
    }
    return Battle.model_validate(vars(battle) | recorded)
