"""The gate that lets a model be promoted to an alias only after a backtest has shown it to be no worse."""

from datetime import datetime, timedelta

from seatrial_common.contract.aliases import Alias
from seatrial_common.contract.backtests import Backtest, BacktestGate, verdict_of
from seatrial_common.contract.base import now
from seatrial_common.errors import SubmissionError
from seatrial_common.messaging.bus import Bus
from seatrial_common.queries.backtests import latest_backtest
from seatrial_common.queries.policy import stored_policy
from seatrial_common.queries.served_models import served_reports
from seatrial_deployment_manager.aliases.suite_checks import WorseModelError


async def require_backtest(bus: Bus, alias: Alias, candidate: str) -> None:
    """Raise unless each model whose share of the alias's traffic would grow passes its gate, if it has one."""
    gate = (await stored_policy(bus)).backtests.get(alias.name)
    if gate is None or alias.submission_id is None:
        return
    shares = {report.status.submission_id: share for report, share in await served_reports(bus, alias.submission_id)}
    for report, share in await served_reports(bus, candidate):
        if share > shares.get(model := report.status.submission_id, 0):
            check_backtest(gate, alias, model, await latest_backtest(bus, alias.name, model), now())


def check_backtest(gate: BacktestGate, alias: Alias, model: str, backtest: Backtest | None, time: datetime) -> None:
    """Raise unless the backtest shows the model to be no worse. The margin is the gate's, and not the backtest's."""
    remedy = f"Run `seatrial backtest {alias.name} --on {model}`, or an admin can add --force."

    def refusal(message: str) -> SubmissionError:
        return SubmissionError("gate_not_passed", message, remedy)

    if backtest is None:
        raise refusal(f"{alias.name} needs a backtest of {model}, and there is none.")
    name = f"The last backtest of {model}, {backtest.id},"
    if backtest.incumbent != alias.submission_id:
        raise refusal(f"{name} was made when {alias.name} pointed to {backtest.incumbent}.")
    if time - backtest.until > timedelta(days=gate.max_age_days):
        raise refusal(f"{name} is more than {gate.max_age_days:g} days old.")
    result = next(each for each in backtest.results if each.submission_id == model)
    verdict = verdict_of(result.difference, gate.margin)
    if verdict == "worse":
        message = f"{name} shows it to be worse on {alias.name}'s traffic, by more than the margin of {gate.margin:g}."
        raise WorseModelError("gate_not_passed", message, "Promote another model, or an admin can add --force.")
    if verdict == "not enough data":
        raise refusal(f"{name} has not enough data to show that it is no worse, at the margin of {gate.margin:g}.")
    if result.judged and backtest.reward_of not in (None, backtest.incumbent):
        remedy = "An operator can set SEATRIAL_RUBRIC_URL for the next backtest, or an admin can add --force."
        raise refusal(f"{name} was judged by a candidate's own reward model, which cannot pass a gate.")
