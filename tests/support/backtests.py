"""The scorer's backtests in the test's process, and traffic to replay."""

from contextlib import asynccontextmanager

from seatrial_evals.backtests.worker import Backtester
from seatrial_log.log import Log
from seatrial_scorer.settings import ScorerSettings
from tests.support.predictors import chat_reply
from tests.support.request_log import request_row
from tests.support.services import QUICK, running
from tests.support.waiting import eventually


def backtester(**changes):
    @asynccontextmanager
    async def lifespan(settings, bus):
        yield [Backtester(bus, settings, settings, Log(settings)).subscription()]

    return running(lifespan, ScorerSettings(**QUICK | {"ack_wait": 30} | changes))


def tickets(count, answer, **fields):
    """Streamed requests to `prod`, each of another user."""
    rows = [request_row(f"Ticket {n}", answer, user=f"customer-{n}", **fields) for n in range(count)]
    return [row.model_copy(update={"request": row.request | {"stream": True, "user": row.user}}) for row in rows]


def saying(text):
    async def answer(_number, _body):
        return chat_reply(text)

    return answer


async def ended(api, backtest_id, headers=None):
    async def probe():
        found = await api("GET", f"/backtests/{backtest_id}", None, headers)
        return found["status"] in ("done", "failed") and found

    return await eventually(probe)
