"""The route that gives the status and health of several submissions at once."""

from pydantic import Field

from seatrial_common.contract.base import Record
from seatrial_common.contract.events import Health
from seatrial_common.contract.names import SubmissionId
from seatrial_common.contract.status import Status
from seatrial_common.queries.health import health_of
from seatrial_common.queries.submissions import find_status
from seatrial_gateway.privacy import may_see
from seatrial_gateway.routing import Operation, RequestContext


class StatesQuery(Record):
    id: list[SubmissionId] = Field(default=[], max_length=100)
    """A submission's id. Repeatable."""


class State(Record):
    status: Status
    health: Health | None


async def states(context: RequestContext) -> dict[str, State]:
    """Give the status and health of submissions by id. Those that the caller may not know of are left out.

    Whoever may call an alias may know the state of the submissions that it names.
    """
    bus = context.gateway.bus
    aliases = context.gateway.view.aliases.values()
    named_by_aliases = {name for alias in aliases for name in (*alias.serving, alias.previous, *alias.fallbacks)}
    found = {}
    for submission_id in dict.fromkeys(context.query(StatesQuery).id):
        stored = await find_status(bus, submission_id)
        if stored and (submission_id in named_by_aliases or await may_see(bus, context.caller, stored.event)):
            health = await health_of(bus, stored.event)
            found[submission_id] = State(status=stored.event.status, health=health.health if health else None)
    return found


OPERATIONS = [Operation("GET", "/states", states, dict[str, State], query=StatesQuery)]
