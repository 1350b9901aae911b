"""`seatrial export`, which writes recorded traffic as training data or as an evaluation suite."""

import os
from pathlib import Path
from typing import Annotated

import typer
from yarl import URL

from seatrial import Client
from seatrial.client import checked
from seatrial_cli.commands.options import Json
from seatrial_cli.connection import with_client
from seatrial_cli.output import out, plain, print_json, say
from seatrial_common.contract.examples import Example, ExamplePage, ExampleQuery, Format, Source
from seatrial_common.contract.recording import ARENA
from seatrial_common.errors import FinalError


def export(
    name: Annotated[
        str, typer.Argument(help="An alias, a submission, or `arena` for all battles.", show_default=False)
    ],
    form: Annotated[Format, typer.Option("--format", case_sensitive=False, show_default=False)],
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="The folder to write. By default it is NAME-FORMAT.")
    ] = None,
    since: Annotated[str | None, typer.Option(help="The start of the period: an age such as 7d, or a time.")] = None,
    until: Annotated[str | None, typer.Option(help="The end of the period, in the same form.")] = None,
    model: Annotated[str | None, typer.Option(help="Only what this submission answered for the alias.")] = None,
    approved: Annotated[
        bool, typer.Option("--approved", help="For sft and suite, only replies that were liked, corrected or won.")
    ] = False,
    test_share: Annotated[float, typer.Option(min=0, max=1, help="The share of users to hold out.")] = 0.1,
    seed: Annotated[int, typer.Option(help="The seed that chooses the held-out users.")] = 0,
    json: Json = False,
) -> None:
    """Write recorded traffic and its feedback as train.jsonl and test.jsonl, for TRL's trainers or as a suite."""
    from seatrial_evals.exports.dataset import as_line, build

    name = name.strip()
    query = checked(ExampleQuery, {"name": name, "model": model, "since": since, "until": until})
    dataset = build(with_client(lambda client: _read(client, query, form)), form, test_share, seed, approved)
    left_out = "; ".join(f"{count:,}: {reason}" for reason, count in dataset.left_out.most_common())
    if not (dataset.train or dataset.test):
        if left_out:
            remedy = "docs/reference/exports.md says what each format needs."
            raise FinalError("nothing_to_export", f"No request of {name} gives a row. Left out, {left_out}.", remedy)
        remedy = f"An admin starts recording with `seatrial record {name} --on`. A record can be read within 30 s."
        raise FinalError("nothing_to_export", f"{name} has no recorded prompts and replies in that period.", remedy)
    folder = (output or Path(f"{name}-{form}")).expanduser()
    files = {"train": dataset.train, "test": dataset.test}
    for part, rows in files.items():
        _write(folder / f"{part}.jsonl", b"".join(map(as_line, rows)))
    if json:
        written = {part: {"path": str(folder / f"{part}.jsonl"), "rows": len(rows)} for part, rows in files.items()}
        return print_json({"format": form, **written, "left_out": dataset.left_out})
    for part, rows in files.items():
        out.print(plain(f"{folder / part}.jsonl has {len(rows):,} rows."))
    if left_out:
        say(f"Left out, {left_out}.")
    if 0 < test_share < 1 and not all(files.values()):
        say("Every user fell on one side of the split. Try another --seed or --test-share.")
    return None


async def _read(client: Client, query: ExampleQuery, form: Format) -> list[Example]:
    sources: list[Source] = ["requests", "conversations"]
    if query.name == ARENA and ARENA not in (each.name for each in await client.aliases()):
        query, sources = query.model_copy(update={"name": None}), ["battles"]
    elif form in (Format.DPO, Format.KTO) and (await client.call("GET", "/me"))["admin"]:
        sources.append("battles")
    examples = []
    for source in sources:
        cursor: str | None = ""
        while cursor is not None:
            fields = query.model_dump(mode="json", exclude_none=True) | {"source": source, "cursor": cursor}
            page = ExamplePage.model_validate(await client.call("GET", f"/examples{URL().with_query(fields)}"))
            examples += page.examples
            cursor = page.next
    return examples


def _write(path: Path, data: bytes) -> None:
    """Write a file that only its owner can read, since it holds users' text."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with open(path, "wb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.write(data)
    except OSError as error:
        raise FinalError("invalid_destination", f"{path}: {error.strerror}.", "Name another folder.") from None
