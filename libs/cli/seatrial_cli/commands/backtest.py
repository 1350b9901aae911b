"""`seatrial backtest`, which replays an alias's recorded requests on candidates, and `seatrial backtests`."""

import asyncio
from typing import Annotated

import typer

from seatrial import Client
from seatrial.client import POLL_SECONDS
from seatrial_cli.commands.options import Json
from seatrial_cli.connection import gateway_url, local_stack, with_client
from seatrial_cli.output import as_cli_error, one_line, out, print_error, print_json, say, table
from seatrial_common.contract.backtests import Backtest, CandidateResult, Estimate, Running

_WORSE, _COULD_NOT_RUN, _NOT_ENOUGH_DATA = 1, 2, 3
_KINDS = {"tool_calls": "tool calls", "json": "JSON", "label": "labels", "text": "free text"}
_BASES = {
    "tokens": "its provider's prices for the tokens",
    "latency": "price_per_hour for the measured latency",
    "profile": "price_per_hour for the measured latency, divided by its profile's gain from batching",
}


def backtest(
    alias: Annotated[str, typer.Argument(help="The alias whose requests are replayed.", show_default=False)],
    on: Annotated[list[str], typer.Option(metavar="ID", help="The candidates' ids.", show_default=False)],
    more: Annotated[list[str] | None, typer.Argument(metavar="ID", hidden=True)] = None,
    since: Annotated[str, typer.Option(help="The start of the period: an age such as 7d, or a date and time.")] = "7d",
    samples: Annotated[int | None, typer.Option(help="The most requests to replay. By default 500.")] = None,
    seed: Annotated[int, typer.Option(help="The seed that chooses the sample.")] = 0,
    margin: Annotated[
        float | None,
        typer.Option(help="The share of requests by which a candidate may be worse. By default the gate's, or 0.05."),
    ] = None,
    wait: Annotated[bool, typer.Option(help="Wait for the report.")] = True,
    json: Json = False,
) -> None:
    """Replay a sample of an alias's recorded requests on candidates, and say whether each is no worse.

    The exit status is 0 if all are no worse, 1 if any is worse, 3 if there is not enough data, and 2 for an error.
    """
    candidates = [name for each in (*on, *(more or ())) for name in each.replace(",", " ").split()]
    options = {"since": since, "seed": seed, "margin": margin} | ({} if samples is None else {"samples": samples})

    async def work(client: Client) -> Backtest:
        found = await client.start_backtest(alias, candidates, **options)
        say(f"Started {found.id}. It goes on if you leave, and `seatrial backtests {found.id}` shows it.")
        while wait and not found.has_ended:
            await asyncio.sleep(2 * POLL_SECONDS)
            before, found = found, await client.backtest_report(found.id)
            if found.progress and found.progress != before.progress:
                say(found.progress)
        return found

    try:
        found = with_client(work)
    except Exception as cause:
        print_error(as_cli_error(cause).reason(), json)
        raise typer.Exit(_COULD_NOT_RUN) from None
    _print(found, json)
    verdicts = {each.verdict for each in found.results}
    if found.reason:
        raise typer.Exit(_COULD_NOT_RUN)
    raise typer.Exit(_WORSE if "worse" in verdicts else _NOT_ENOUGH_DATA if "not enough data" in verdicts else 0)


def backtests(
    backtest_id: Annotated[str | None, typer.Argument(metavar="[ID]", help="Show this backtest's report.")] = None,
    json: Json = False,
) -> None:
    """List the last backtests of the aliases whose traffic you may read, or show one."""
    if backtest_id:
        return _print(with_client(lambda client: client.backtest_report(backtest_id)), json)
    found = with_client(lambda client: client.backtests())
    if json:
        return print_json(found)
    rows = [(it.id, f"{it.until:%Y-%m-%d %H:%M}", it.alias, _outcome(it)) for it in found]
    return out.print(table(("ID", "UTC", "ALIAS", "RESULT"), rows)) if rows else say("There are no backtests.")


def _outcome(found: Backtest) -> str:
    return "; ".join(f"{each.submission_id}: {each.verdict}" for each in found.results) or found.status


def _print(found: Backtest, as_json: bool) -> None:
    if found.reason:
        print_error(found.reason, as_json)
    elif as_json:
        print_json(found)
    elif found.has_ended:
        _print_report(found)
    else:
        out.print(one_line(f"{found.id} is {found.status}. {found.progress or ''}"))


def _print_report(found: Backtest) -> None:
    out.print(
        f"{found.sampled:,} requests to {found.alias} since {found.since:%Y-%m-%d %H:%M %Z}, of about "
        f"{found.requests_per_month:,} a month. The margin is {100 * found.margin:g}%, and intervals are at 95%.\n"
    )
    quality = [(it.submission_id, it.verdict, _share(it.agreement), _share(it.difference)) for it in found.results]
    out.print(table(("MODEL", "VERDICT", "AGREEMENT", "BETTER LESS WORSE"), quality))
    out.print()
    running = [(found.incumbent, *_running(found.recorded), "as recorded")]
    running += [(it.submission_id, *_running(it), "cheaper" if it.cheaper else "") for it in found.results]
    out.print(table(("MODEL", "P50", "P90", "COST A MONTH", ""), running))
    out.print(f"\n{found.incumbent}: {_basis(found.recorded)}")
    for each in found.results:
        out.print(f"{each.submission_id}: {' '.join([_counts(each), _basis(each), *each.notes])}")
    if found.judge:
        judge = f"the reward model of {found.reward_of}" if found.reward_of else "the rubric's judge, in both orders"
        out.print(f"Free text was compared by {judge}.")
    for note in found.notes:
        out.print(note)
    console = gateway_url() or ((stack := local_stack()) and stack.gateway_url)
    where = f"at {console.rstrip('/')}/#/backtests/{found.id}" if console else "on its page Backtests"
    out.print(f"The console shows the differing replies {where}")


def _share(estimate: Estimate | None) -> str:
    return "{:.1%} ({:.1%} to {:.1%})".format(estimate.value, *estimate.interval) if estimate else "-"


def _running(figures: Running) -> tuple[str, str, str]:
    p50, p90 = ("-" if each is None else f"{each:.2f} s" for each in (figures.latency_p50, figures.latency_p90))
    return p50, p90, "-" if figures.cost_per_month is None else _money(figures.cost_per_month)


def _money(amount: float) -> str:
    return f"{amount:,.2f}" if amount >= 0.1 else f"{amount:.2g}"


def _counts(result: CandidateResult) -> str:
    outcomes = ", ".join(f"{count} {name.replace('_', ' ')}" for name, count in result.outcomes.items())
    kinds = ", ".join(f"{_KINDS[kind]} {count}" for kind, count in result.compared.items())
    corrected = f" {result.corrected} had a correction." if result.corrected else ""
    counted = f"{result.requests} requests of {result.users} users: {outcomes or 'none'}."
    return f"{counted} Compared: {kinds or 'nothing'}.{corrected}"


def _basis(figures: Running) -> str:
    if figures.cost_basis is None:
        return "Its cost is not known. That takes replies, and a provider's prices or price_per_hour."
    alone = f" A replica kept up for it alone costs {_money(it)} a month." if (it := figures.replica_per_month) else ""
    return f"Its cost is {_BASES[figures.cost_basis]}.{alone}"
