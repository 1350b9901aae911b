"""Options that many commands share: which platform to talk to, and filters that select submissions."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Annotated, Any

import typer

from seatrial_cli import connection
from seatrial_cli.commands.options import resolve_repo
from seatrial_common.contract.filters import Filter
from seatrial_common.contract.inbound import InvalidInputError, parse

Command = Callable[..., None]

_CONNECTION_PANEL = "Where the platform is"
_FILTER_PANEL = "Instead of an ID, every submission that meets all of these"

Url = Annotated[
    str | None,
    typer.Option(
        "--url", help="A gateway's URL, or a nats:// URL. Or set SEATRIAL_URL.", rich_help_panel=_CONNECTION_PANEL
    ),
]
Key = Annotated[
    str | None,
    typer.Option("--key", help="Your key for the gateway. Or set SEATRIAL_API_KEY.", rich_help_panel=_CONNECTION_PANEL),
]


def choose_platform(url: Url = None, key: Key = None) -> None:
    """Record `--url` and `--key` for the command's connections."""
    connection.given.update({name: value for name, value in (("url", url), ("api_key", key)) if value is not None})


def _filter(
    status: Annotated[
        list[str] | None, typer.Option(help="Select by status. Repeatable.", rich_help_panel=_FILTER_PANEL)
    ] = None,
    developer: Annotated[
        str | None, typer.Option(help="Select by the developer who owns it.", rich_help_panel=_FILTER_PANEL)
    ] = None,
    repo: Annotated[str | None, typer.Option(help="Select by the model's repo.", rich_help_panel=_FILTER_PANEL)] = None,
    label: Annotated[
        list[str] | None,
        typer.Option(
            "--label", "-l", help="Select by label, as KEY=VALUE or KEY. Repeatable.", rich_help_panel=_FILTER_PANEL
        ),
    ] = None,
    older_than: Annotated[
        str | None,
        typer.Option(
            help="Select those submitted before a time, or over an age such as 2d.", rich_help_panel=_FILTER_PANEL
        ),
    ] = None,
    newer_than: Annotated[
        str | None,
        typer.Option(
            help="Select those submitted after a time, or under an age such as 2d.", rich_help_panel=_FILTER_PANEL
        ),
    ] = None,
) -> Filter | None:
    fields = {
        "status": status and [each for typed in status for each in typed.split(",")],
        "developer_uid": developer,
        "model_repo": repo and resolve_repo(repo),
        "label": label,
        "older_than": older_than,
        "newer_than": newer_than,
    }
    try:
        given = {name: value for name, value in fields.items() if value not in (None, [])}
        return parse(Filter, given) if given else None
    except InvalidInputError as faults:
        raise typer.BadParameter(str(faults)) from None


def with_shared_options(command: Command) -> Command:
    """Adds `--url` and `--key`, and the filters if the command has a parameter `wanted` for them."""
    own = dict(inspect.signature(command).parameters)
    filters = inspect.signature(_filter).parameters if own.pop("wanted", None) else {}
    parameters = [*own.values(), *filters.values(), *inspect.signature(choose_platform).parameters.values()]

    @wraps(command)
    def run(url: str | None, key: str | None, **options: Any) -> None:
        choose_platform(url, key)
        if filters:
            options["wanted"] = _filter(**{name: options.pop(name) for name in filters})
        command(**options)

    vars(run)["__signature__"] = inspect.Signature(parameters)
    run.__annotations__ = {each.name: each.annotation for each in parameters}
    return run
