"""The leaderboard's route."""

from datetime import datetime

from pydantic import AwareDatetime, Field, NonNegativeInt

from seatrial_common.contract.base import Record
from seatrial_common.queries.leaderboard import LeaderboardRow, ranked, ranks
from seatrial_gateway.routing import Call, Operation


class Window(Record):
    limit: int = Field(default=200, ge=1, le=1000)
    offset: NonNegativeInt = 0
    start_date: AwareDatetime | None = None
    """Leaves out the page's rows that were submitted before it."""
    end_date: AwareDatetime | None = None

    def covers(self, time: datetime | None) -> bool:
        return time is None or (self.start_date or time) <= time <= (self.end_date or time)


async def leaderboard(call: Call) -> dict[str, LeaderboardRow]:
    """List whatever is deployed or rated by id, best first. Of others' models, only those that the caller may call."""
    view = call.gateway.view
    window = call.query(Window)
    ranking = ranked(view.routes, view.ratings)
    end = window.offset + window.limit
    if not call.caller.admin:
        ranking = [name for name in ranking if call.may_call(name) or await view.developer_of(name) == call.caller.name]
    rows = {name: row for name in ranking[window.offset : end] if (row := await view.leaderboard_row(name))}
    if not call.caller.admin:
        rows = {name: it if it.developer_uid == call.caller.name else it.for_others() for name, it in rows.items()}
    contenders = {name for name, it in view.routes.items() if it.status.kind == "model" or view.is_in_service(it)}
    places = ranks(ranking, contenders, view.ratings)
    rows = {name: row.model_copy(update={"rank": places.get(name)}) for name, row in rows.items()}
    if end < len(ranking):
        call.link_next_page(offset=end)
    return {name: row for name, row in rows.items() if window.covers(row.timestamp)}


OPERATIONS = [Operation("GET", "/leaderboard", leaderboard, dict[str, LeaderboardRow], query=Window)]
