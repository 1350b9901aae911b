"""Reads backtests and their reports."""

import re

from seatrial_common.contract.backtests import BACKTEST_ID_PATTERN, Backtest
from seatrial_common.errors import SubmissionError
from seatrial_common.messaging.bus import Bus
from seatrial_common.records.backtests import BacktestEnded, BacktestProgress, BacktestRequested


def unknown_backtest(backtest_id: str) -> SubmissionError:
    message = f"No backtest has the id {backtest_id[:64]}."
    return SubmissionError("unknown_backtest", message, "`seatrial backtests` lists them.")


def checked_backtest_id(typed: str) -> str:
    """Validate an id that a user gave, before it becomes part of a path or a subject."""
    if not re.fullmatch(BACKTEST_ID_PATTERN, typed.strip()):
        raise unknown_backtest(typed)
    return typed.strip()


async def read_backtest(bus: Bus, backtest_id: str) -> Backtest:
    if (requested := await bus.get(BacktestRequested, id=checked_backtest_id(backtest_id))) is None:
        raise unknown_backtest(backtest_id)
    return await current_state(bus, requested)


async def current_state(bus: Bus, requested: BacktestRequested) -> Backtest:
    """Return a backtest with its report if it has ended, and otherwise with its progress."""
    if ended := await bus.get(BacktestEnded, alias=requested.alias, id=requested.id):
        return ended
    progress = await bus.get(BacktestProgress, id=requested.id)
    return requested.model_copy(update={"status": "running", "progress": progress.message}) if progress else requested


async def latest_backtest(bus: Bus, alias: str, candidate: str) -> Backtest | None:
    """Return the newest report on a candidate for an alias."""
    reports = [stored.event async for stored in bus.history(BacktestEnded, alias=alias)]
    done = (each for each in reports if each.status == "done" and candidate in each.candidates)
    return max(done, key=lambda each: each.until, default=None)
