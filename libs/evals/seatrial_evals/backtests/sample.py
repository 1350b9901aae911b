"""Draws a backtest's sample from the request log, and reads its cases."""

from collections.abc import Collection
from dataclasses import replace
from datetime import timedelta

from seatrial_common.contract.backtests import Backtest
from seatrial_common.contract.base import Record
from seatrial_common.contract.request_log import RequestRow
from seatrial_common.errors import SubmissionError
from seatrial_evals.backtests.costs import Measurement, requests_per_month
from seatrial_evals.backtests.grading import Case
from seatrial_evals.backtests.structure import Reply
from seatrial_log.feedback import feedback_for
from seatrial_log.filters import Filter, microseconds
from seatrial_log.log import Log

_SHORTEST_PERIOD = timedelta(days=1)
"""Traffic of less than a day is taken for one day's, since a burst says little about a month."""


class Sampled(Record):
    """A sampled request, without anything that its user wrote or is called."""

    id: str
    user: int
    """A number that the requests of one end user share."""
    took: tuple[float, int, int]
    """The recorded seconds, tokens in and tokens out."""

    @property
    def measurement(self) -> Measurement:
        return Measurement(seconds=self.took[0], prompt_tokens=self.took[1], completion_tokens=self.took[2])


class Sample(Record):
    requests: list[Sampled]
    """In a random order, so that any beginning is a sample too."""
    requests_per_month: int
    notes: list[str]


async def draw_sample(log: Log, backtest: Backtest) -> Sample:
    answered = Filter({"alias": backtest.alias, "status": 200}, since=backtest.since, until=backtest.until)
    columns = ["id", "user", "latency", "prompt_tokens", "completion_tokens"]
    order = f"SELECT * FROM log ORDER BY md5('{backtest.seed:d} ' || id) LIMIT {backtest.samples:d}"
    if not (rows := await log.query(RequestRow, replace(answered, present=("request", "reply")), columns, order)):
        message = f"The log has no prompts and replies of {backtest.alias} since {backtest.since:%Y-%m-%d %H:%M %Z}."
        remedy = "An admin must turn recording on for the alias. A request takes a few seconds to reach the log."
        raise SubmissionError("nothing_recorded", message, remedy)
    users = dict[str, int]()
    requests = [
        Sampled(
            id=row["id"],
            user=users.setdefault(row["user"], at) if row["user"] else at,
            took=(round(row["latency"], 4), row["prompt_tokens"], row["completion_tokens"]),
        )
        for at, row in enumerate(rows)
    ]
    notes = []
    if anonymous := sum(not row["user"] for row in rows):
        notes.append(f"{anonymous} of the requests name no end user, so each was taken to be another user's.")
    sums = "SELECT count(*) AS requests, min(epoch_us(time)) AS first FROM log"
    (traffic,) = await log.query(RequestRow, answered, ["time"], sums)
    period = timedelta(microseconds=microseconds(backtest.until) - traffic["first"])
    if period < _SHORTEST_PERIOD:
        notes.append(
            f"The period has under a day of traffic, so its {traffic['requests']:,} requests count as a day's."
        )
    monthly = requests_per_month(traffic["requests"], max(period, _SHORTEST_PERIOD))
    return Sample(requests=requests, requests_per_month=monthly, notes=notes)


async def read_cases(log: Log, ids: Collection[str]) -> dict[str, tuple[RequestRow, Case]]:
    """Return the requests that still have their text, and that have a right answer."""
    corrections = {request_id: row.correction for request_id, row in (await feedback_for(log, ids)).items()}
    cases = {}
    for row in (await log.requests(ids)).values():
        if row.request and row.reply:
            correction = corrections.get(row.id)
            case = Case(row.request, Reply.of(row.reply), Reply.of(correction) if correction else None)
            if not case.right.is_empty:
                cases[row.id] = row, case
    return cases
