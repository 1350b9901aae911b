"""Finds the models that answer for a submission or an alias."""

from seatrial_common.contract.status import Status
from seatrial_common.messaging.bus import Bus
from seatrial_common.queries.aliases import alias_named
from seatrial_common.queries.report import RunReport, read_report
from seatrial_common.queries.submissions import members_of


async def served_reports(bus: Bus, name: str) -> list[tuple[RunReport, float]]:
    """Return the report of each model that answers for a name, with its share of the traffic.

    An alias stands for its incumbent. A blend stands for its deployed members, or for all if none is deployed. The
    list is empty if nothing has that name.
    """
    submission_id = alias.serving[0] if (alias := await alias_named(bus, name)) else name
    weights = {member.submission_id: member.weight for member in await members_of(bus, submission_id)}
    found = [(report, weight) for member, weight in weights.items() if (report := await read_report(bus, member))]
    serving = [(report, weight) for report, weight in found if report.status.status is Status.DEPLOYED] or found
    total = sum(weight for _, weight in serving)
    return [(report, round(weight / total, 15)) for report, weight in serving]
