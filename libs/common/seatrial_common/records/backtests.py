"""The request for a backtest, the scorer's progress with it, and its report."""

from seatrial_common.contract.backtests import Backtest
from seatrial_common.contract.base import Event


class BacktestRequested(Event, Backtest):
    """The gateway has accepted a backtest from someone who may read the traffic and call the candidates."""

    SUBJECT = "seatrial.index.backtest-requested.{alias}.{id}"


class BacktestEnded(Event, Backtest):
    """A backtest's report, or the reason why there is none. It is written once."""

    SUBJECT = "seatrial.index.backtest-ended.{alias}.{id}"


class BacktestProgress(Event):
    SUBJECT = "seatrial.saved.backtest.progress.{id}"
    STREAM = "SAVED"

    id: str
    message: str
