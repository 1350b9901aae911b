"""The leaderboard's route."""

from datetime import datetime

from pydantic import AwareDatetime, Field, NonNegativeInt

from seatrial_common.contract.base import Record
from seatrial_common.queries.leaderboard import LeaderboardRow, ranked, ranks
from seatrial_gateway.routing import Operation, RequestContext


class Window(Record):
    limit: int = Field(default=200, ge=1, le=1000)
    offset: NonNegativeInt = 0
    start_date: AwareDatetime | None = None
    """Leaves out the page's rows that were submitted before it."""
    end_date: AwareDatetime | None = None

    def covers(self, time: datetime | None) -> bool:
        return time is None or (self.start_date or time) <= time <= (self.end_date or time)


async def leaderboard(context: RequestContext) -> dict[str, LeaderboardRow]:
    """List whatever is deployed or rated by id, best first. Of others' models, only those that the caller may call."""
    view = context.gateway.view
    cache = view.leaderboard
    window = context.query(Window)
    ranking = ranked(view.routes, cache.ratings)
    end = window.offset + window.limit
    if not context.caller.admin:
        ranking = [
            name for name in ranking if context.may_call(name) or await cache.developer_of(name) == context.caller.name
        ]
    rows = {name: row for name in ranking[window.offset : end] if (row := await cache.row(name))}
    if not context.caller.admin:
        rows = {name: it if it.developer_uid == context.caller.name else it.for_others() for name, it in rows.items()}
    contenders = {name for name, it in view.routes.items() if it.status.kind == "model" or view.is_in_service(it)}
    places = ranks(ranking, contenders, cache.ratings)
    rows = {name: row.model_copy(update={"rank": places.get(name)}) for name, row in rows.items()}
    if end < len(ranking):
        context.link_next_page(offset=end)
    return {name: row for name, row in rows.items() if window.covers(row.timestamp)}


OPERATIONS = [Operation("GET", "/leaderboard", leaderboard, dict[str, LeaderboardRow], query=Window)]
