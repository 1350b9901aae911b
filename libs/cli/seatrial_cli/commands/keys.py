"""`seatrial keys`, which makes, lists and revokes API keys."""

from typing import Annotated

import typer

from seatrial_cli.commands.options import Json, parse_time
from seatrial_cli.commands.shared_options import with_shared_options
from seatrial_cli.connection import with_client
from seatrial_cli.output import local_time, out, print_json, say, table
from seatrial_common.contract.base import now
from seatrial_common.contract.keys import KeyState

app = typer.Typer(help="Make, list and revoke the keys of admins, developers and applications.", no_args_is_help=True)

Name = Annotated[str, typer.Argument(help="The key's name.")]


@app.command("create")
@with_shared_options
def create_key(
    name: Name,
    role: Annotated[str, typer.Option(help="app, developer or admin.")] = "app",
    model: Annotated[list[str] | None, typer.Option(help="An id or alias that an app may call. Repeatable.")] = None,
    expires: Annotated[
        str | None, typer.Option(metavar="WHEN", help="When it expires: a duration such as 90d, or a date and time.")
    ] = None,
    requests_per_minute: Annotated[int | None, typer.Option(help="The key's limit at each gateway replica.")] = None,
    tokens_per_minute: Annotated[int | None, typer.Option(help="The key's limit at each gateway replica.")] = None,
    monthly_tokens: Annotated[int | None, typer.Option(help="The key's monthly budget in tokens.")] = None,
    monthly_cost: Annotated[float | None, typer.Option(help="The key's monthly budget in money.")] = None,
    json: Json = False,
) -> None:
    """Make a key, and print it. It cannot be shown again."""
    models = [each for typed in model or () for each in typed.replace(",", " ").split()]
    if (role := role.lower()) == "app" and not models:
        raise typer.BadParameter("an app key calls only what it lists, so give at least one", param_hint="--model")
    terms = {
        "models": models,
        "expires_at": None if expires is None else parse_time(expires, "--expires", ahead=True),
        "requests_per_minute": requests_per_minute,
        "tokens_per_minute": tokens_per_minute,
        "monthly_tokens": monthly_tokens,
        "monthly_cost": monthly_cost,
    }
    made = with_client(lambda client: client.create_key(name, role, **terms))
    if json:
        print_json(made)
    else:
        say(f"Made the {role} key {made.name}. Keep it now, since it cannot be shown again.")
        print(made.key)


@app.command("list")
@with_shared_options
def list_keys(json: Json = False) -> None:
    """List the keys, with their limits and what each has used this month."""
    keys = with_client(lambda client: client.keys())
    if json:
        print_json(keys)
    elif keys:
        headers = ("NAME", "ROLE", "MODELS", "A MINUTE", "TOKENS THIS MONTH", "COST THIS MONTH", "EXPIRES")
        out.print(table(headers, [_cells(key) for key in keys]))
    else:
        say("There are no named keys yet. Make one with `seatrial keys create`.")


@app.command("revoke")
@with_shared_options
def revoke_key(name: Name, json: Json = False) -> None:
    """Revoke a key. Every gateway refuses it within seconds."""
    revoked = with_client(lambda client: client.revoke_key(name))
    if json:
        print_json(revoked)
    else:
        say(f"Revoked {revoked.name}")


def _cells(key: KeyState) -> list[str]:
    rates = ((key.requests_per_minute, "requests"), (key.tokens_per_minute, "tokens"))
    expiry = local_time(key.expires_at) if key.expires_at else "-"
    return [
        key.name,
        key.role + (" (environment)" if key.source == "environment" else ""),
        ", ".join(key.models) or "-",
        ", ".join(f"{limit:,} {what}" for limit, what in rates if limit) or "-",
        f"{key.tokens_this_month:,}" + (f" of {key.monthly_tokens:,}" if key.monthly_tokens else ""),
        f"{key.cost_this_month:,.2f}" + (f" of {key.monthly_cost:,.2f}" if key.monthly_cost else ""),
        "expired" if key.expires_at and key.expires_at <= now() else expiry,
    ]
