"""The table of the request log that holds what backtests' candidates replied."""

from typing import Any

from seatrial_common.contract.backtests import CaseOutcome
from seatrial_common.contract.request_log import Row


class BacktestReplyRow(Row):
    """A candidate's reply that differs from the recorded one or from its correction.

    It has the time, the user and the expiry of the recorded request, so that its text goes when the request's does.
    """

    TABLE = "backtest_replies"
    CONTENT = ("reply", "failure")

    backtest_id: str
    request_id: str
    candidate: str
    outcome: CaseOutcome
    reply: dict[str, Any] | None = None
    failure: str | None = None
    """Why there is no reply. A server's error may quote the prompt."""
