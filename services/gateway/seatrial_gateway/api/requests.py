"""The request log's routes: find records, and say for which models content is recorded."""

from seatrial_common.contract.inbound import parse
from seatrial_common.contract.recording import ARENA, LoggedRequest, Recording, Recordings, RequestPage, RequestQuery
from seatrial_common.contract.request_log import RequestRow
from seatrial_common.queries.request_log import unknown_request
from seatrial_gateway.routing import Operation, RequestContext
from seatrial_gateway.traffic import readable_aliases, require_reader
from seatrial_log.feedback import feedback_for, requests_with_feedback, requests_with_votes, votes_for
from seatrial_log.filters import Filter


async def requests(context: RequestContext) -> RequestPage:
    """Find requests' records, newest first. A developer sees those of the aliases that an admin has granted them."""
    return await _find(context, context.query(RequestQuery))


async def request(context: RequestContext) -> LoggedRequest:
    """Show the record that a reply's `X-Request-Id` names. It can be read within 30 seconds of the reply."""
    if not (found := (await _find(context, RequestQuery(id=context.path_id, limit=1))).requests):
        raise unknown_request()
    return found[0]


async def recordings(context: RequestContext) -> Recordings:
    """Show for which models prompts and replies are recorded, and for how long the arena's are kept."""
    rules = context.gateway.router.recording
    await rules.refresh()
    return Recordings(models=rules.current.models, arena=rules.current.arena)


async def set_recording(context: RequestContext) -> Recordings:
    """Say whether a model's or a blend's prompts and replies are recorded. The id `arena` stands for the battles."""
    wanted = parse(Recording, await context.json())
    name = ARENA if context.path_id == ARENA else (await context.status_of(context.path_id)).event.submission_id
    await context.gateway.router.recording.set(name, wanted, context.caller.name)
    return await recordings(context)


async def _find(context: RequestContext, query: RequestQuery) -> RequestPage:
    equal = query.model_dump(include={"alias", "model", "user", "key", "battle_id"}, exclude_none=True)
    if query.alias is not None:
        await require_reader(context, query.alias)
    elif granted := await readable_aliases(context):
        equal["alias"] = granted
    if query.status not in (None, "error"):
        equal["status"] = 200 if query.status == "ok" else query.status
    wanted = Filter(
        equal,
        present=("request", "reply") if query.content else (),
        since=query.since,
        until=query.until,
        text=query.text,
        sql="status != 200" if query.status == "error" else "true",
        sql_columns=["status"],
    )
    log = context.gateway.log
    ids = None if query.id is None else {query.id.strip()}
    if query.feedback:
        rated = await requests_with_feedback(log, query.feedback, since=query.since)
        if query.feedback == "any" and "alias" not in equal:  # A battle comes through no alias.
            rated |= await requests_with_votes(log, query.since)
        ids = rated if ids is None else ids & rated
    page = await log.find(RequestRow, wanted if ids is None else wanted.of_requests(ids), query.limit, query.cursor)
    thumbs = await feedback_for(log, [row.id for row in page.rows])
    votes = await votes_for(log, [row.id for row in page.rows if row.battle_id])
    found = [
        LoggedRequest.model_construct(**vars(row), feedback=thumbs.get(row.id), vote=votes.get(row.id))
        for row in page.rows
    ]
    return RequestPage(requests=found, next=page.next)


OPERATIONS = [
    Operation("GET", "/requests", requests, RequestPage, query=RequestQuery),
    Operation("GET", "/requests/{id}", request, LoggedRequest),
    Operation("GET", "/recording", recordings, Recordings, admin_only="see what is recorded"),
    Operation("PUT", "/recording/{id}", set_recording, Recordings, Recording, admin_only="say what is recorded"),
]
