"""`seatrial promote`, `rollback` and `aliases`, which move and list aliases."""

import asyncio
from typing import Annotated

import typer

from seatrial import AliasState, Client
from seatrial_cli.commands.options import Id, Json
from seatrial_cli.connection import act_as_key_owner, with_client
from seatrial_cli.output import local_time, one_line, out, print_json, say, table
from seatrial_common.errors import FinalError

Name = Annotated[str, typer.Argument(metavar="ALIAS", help="The alias, such as prod.", show_default=False)]
Why = Annotated[str | None, typer.Option(help="A reason to keep in the alias's history.")]
Fallback = Annotated[
    list[str] | None,
    typer.Option(
        metavar="ID", help="A model to answer if the alias's own fails. Repeatable. A new alias has `previous`."
    ),
]
Developer = Annotated[str | None, typer.Option(help="The developer who may move the alias, or '' for none.")]
NoFallback = Annotated[bool, typer.Option("--no-fallback", help="Use no fallback if the alias's model fails.")]

_POLL_SECONDS = 1


def promote(
    submission_id: Id,
    alias: Annotated[str, typer.Option("--as", help="The alias, such as prod.", show_default=False)],
    canary: Annotated[str | None, typer.Option(help="Percentages of traffic to try first, such as 5,25,50.")] = None,
    shadow: Annotated[
        bool, typer.Option("--shadow", help="Send the model copies of requests, and discard its replies.")
    ] = False,
    step_seconds: Annotated[
        float | None, typer.Option(help="The minimum seconds for each canary step. By default 60.")
    ] = None,
    step_requests: Annotated[
        int | None, typer.Option(help="The minimum requests for each canary step. By default 200.")
    ] = None,
    developer: Developer = None,
    fallback: Fallback = None,
    no_fallback: NoFallback = False,
    force: Annotated[
        bool, typer.Option("--force", help="Promote even if a suite or a backtest objects. For admins.")
    ] = False,
    why: Why = None,
    wait: Annotated[bool, typer.Option(help="Follow a canary to its end, and exit with 1 if it fails.")] = False,
    json: Json = False,
) -> None:
    """Point an alias at a submission or a blend, at once or by a canary."""
    given = {"canary": canary, "step_seconds": step_seconds, "step_requests": step_requests, "developer_uid": developer}
    fallbacks = _fallbacks(fallback, no_fallback)

    async def work(client: Client) -> AliasState:
        fields = {name: value for name, value in {**given, "fallbacks": fallbacks}.items() if value is not None}
        state = await client.promote(submission_id, alias, shadow=shadow, force=force, why=why, **fields)
        return await _follow_canary(client, state) if wait and not shadow else state

    act_as_key_owner()
    _show(state := with_client(work), json)
    raise typer.Exit(submission_id.strip() not in state.serving)


def rollback(alias: Name, why: Why = None, json: Json = False) -> None:
    """End an alias's canary, or else point it back at what it pointed to before."""
    act_as_key_owner()
    _show(with_client(lambda client: client.rollback(alias, why)), json)


def aliases(
    alias: Annotated[str | None, typer.Argument(metavar="[ALIAS]", help="Show this alias, with its history.")] = None,
    remove: Annotated[str | None, typer.Option(metavar="ALIAS", help="Remove this alias.")] = None,
    fallback: Fallback = None,
    no_fallback: NoFallback = False,
    force: Annotated[bool, typer.Option("--force", help="Accept a fallback that is worse. For admins.")] = False,
    developer: Developer = None,
    why: Why = None,
    json: Json = False,
) -> None:
    """List the aliases, or show, change or remove one."""
    given = {"fallbacks": _fallbacks(fallback, no_fallback), "developer_uid": developer}
    if settings := {name: value for name, value in given.items() if value is not None}:
        if alias is None or remove is not None:
            raise typer.BadParameter("Name the alias to change, as in `seatrial aliases prod --no-fallback`.")
        act_as_key_owner()
        return _show(with_client(lambda client: client.configure_alias(alias, force=force, why=why, **settings)), json)
    if remove is not None:
        act_as_key_owner()
        return _show(with_client(lambda client: client.remove_alias(remove, why)), json)
    if why is not None:
        raise typer.BadParameter("--why goes with a change, such as --developer, --fallback or --remove.")
    if alias is not None:
        _show(with_client(lambda client: client.alias(alias)), json)
        return None if json else _show_history(alias)
    found = with_client(lambda client: client.aliases())
    if json:
        return print_json({each.name: each for each in found})
    if not found:
        return say("There is no alias yet. Make one with `seatrial promote ID --as prod`.")
    rows = [
        (
            it.name,
            f"{it.submission_id} (degraded)" if it.degraded else it.submission_id,
            _describe_canary(it) or "-",
            it.previous or "-",
            ", ".join(it.usable_fallbacks) or "-",
            it.developer_uid or "-",
        )
        for it in found
    ]
    out.print(table(["ALIAS", "POINTS TO", "ON TRIAL", "ROLLS BACK TO", "FALLS BACK TO", "DEVELOPER"], rows))
    for each in found:
        if each.progress:
            out.print(one_line(f"{each.name}: {each.progress.message}"))
    return None


def _fallbacks(listed: list[str] | None, is_off: bool) -> list[str] | None:
    """Return the list that `--fallback` or `--no-fallback` asks for, or None if neither is given."""
    if listed and is_off:
        raise typer.BadParameter("Give either --fallback or --no-fallback.")
    if listed:
        return [part.strip() for each in listed for part in each.split(",")]
    return [] if is_off else None


async def _follow_canary(client: Client, state: AliasState) -> AliasState:
    """Wait for a canary to end, and return its alias. Each step, and each reason for holding it, is printed once."""
    trial = state.canary and state.canary.trial
    printed = set[tuple[int, str]]()
    while state.canary and state.canary.trial == trial:
        message = state.progress.message if state.progress and state.progress.verdict == "holding" else ""
        if (key := (state.canary.step, message[:12])) not in printed:
            printed.add(key)
            say(f"{_describe_canary(state)}. {message}")
        await asyncio.sleep(_POLL_SECONDS)
        state = await client.alias(state.name)
    return state


def _describe_canary(state: AliasState) -> str | None:
    if (canary := state.canary) is None:
        return None
    if not canary.steps:
        return f"{canary.submission_id} as a shadow"
    return f"{canary.submission_id} at {canary.percent}%, step {canary.step + 1} of {len(canary.steps)}"


def _show(state: AliasState, as_json: bool) -> None:
    if as_json:
        return print_json(state)
    target = f"points to {state.submission_id}" if state.submission_id else "is removed"
    trial = f", with {_describe_canary(state)}" if state.canary else ""
    out.print(f"{state.name} {target}{trial}{', and is degraded' if state.degraded else ''}", style="bold")
    out.print(one_line(state.reason.message))
    if state.progress:
        out.print(one_line(state.progress.message))
    if state.submission_id:
        out.print(f"Falls back to: {', '.join(state.usable_fallbacks) or 'nothing'}")
        out.print(one_line(f"May be moved by: {', '.join(filter(None, ['admins', state.developer_uid]))}"))
    for submission_id, why in state.barred.items():
        out.print(one_line(f"{submission_id} gets no traffic as a fallback. {why}"))
    return None


def _show_history(name: str) -> None:
    try:
        moves = with_client(lambda client: client.alias_history(name))
    except FinalError as error:
        if error.code == "not_yours":  # Its moves are for those who may make them.
            return
        raise
    rows = [(local_time(it.time), it.action.replace("_", " "), it.moved_by or "-", it.reason.message) for it in moves]
    out.print(table(["WHEN", "WHAT", "BY", "WHY"], rows))
