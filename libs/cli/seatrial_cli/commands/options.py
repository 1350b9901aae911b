"""Arguments that several commands share."""

from datetime import datetime
from pathlib import Path
from typing import Annotated

import typer

from seatrial_common.contract.filters import time_of

Id = Annotated[str, typer.Argument(metavar="ID", help="A submission's id.", show_default=False)]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Wait = Annotated[bool, typer.Option(help="Follow the run to its end.")]
Revision = Annotated[str | None, typer.Option(help="A branch, tag or commit.")]
BaseRepo = Annotated[str | None, typer.Option(help="An adapter's base model, instead of the one in its config.")]
BaseRevision = Annotated[str | None, typer.Option(help="A branch, tag or commit of the base model.")]
Subfolder = Annotated[str | None, typer.Option(help="The folder of the repo that holds the model.")]
Repo = Annotated[str | None, typer.Argument(help="A Hub id or URL, a folder, or an s3:// prefix.", show_default=False)]
Profile = Annotated[
    str | None, typer.Option(help="q4, q4z, nvfp4, s0 (the default), w8a8, t0, fp8_block, none or auto.")
]
Hardware = Annotated[str | None, typer.Option(help="The hardware profile, such as cpu or gpu.")]
RewardRepo = Annotated[str | None, typer.Option(help="A classifier that picks the best reply.")]
FormatterOption = Annotated[str | None, typer.Option(help="chat_template, or a JSON file of templates.")]
MaxCached = Annotated[int | None, typer.Option(help="How many unused replies to keep for repeated requests.")]
Calibrate = Annotated[bool | None, typer.Option(help="Reduce rounding error with sample text (4 bits and w8a8).")]
Fidelity = Annotated[bool, typer.Option(help="Measure how much quantizing changed the model.")]
TokenSecret = Annotated[str | None, typer.Option(help="The name of a secret that holds a Hub token.")]
File = Annotated[
    Path | None,
    typer.Option("--file", "-f", help="A submission in JSON or YAML; `submit` also takes a list. Options override it."),
]
Params = Annotated[
    list[str] | None,
    typer.Option("--param", "-p", metavar="KEY=VALUE", help="A generation parameter, such as best_of=2. Repeatable."),
]


def resolve_repo(repo: str) -> str:
    """Return a repo's name with a local path made absolute. `org/model` is a Hub id unless a model is at that path."""
    repo = repo.strip()
    path = Path(repo).expanduser() if repo.startswith(("~/", "./", "../")) or repo in (".", "..") else None
    if path is None and len(repo) < 256 and "\0" not in repo and Path(repo, "config.json").is_file():
        path = Path(repo)
    return str(path.resolve()) if path and not repo.startswith("/") else repo


def parse_time(typed: str, option: str, ahead: bool = False) -> datetime:
    """Parse an option's date and time, or its span, which counts back from now or else `ahead`."""
    try:
        return time_of(typed, ahead)
    except ValueError as fault:
        raise typer.BadParameter(str(fault), param_hint=option) from None
