"""`seatrial record`, which says where prompts and replies are recorded, and who may read them."""

from typing import Annotated, Any

import typer

from seatrial import Client
from seatrial_cli.commands.options import Json
from seatrial_cli.connection import act_as_key_owner, with_client
from seatrial_cli.output import out, print_json, table
from seatrial_common.contract.aliases import is_alias_name
from seatrial_common.contract.base import Record
from seatrial_common.contract.recording import ARENA, Recording


class _Setting(Record):
    record: Recording
    readers: list[str]


def record(
    name: Annotated[str | None, typer.Argument(metavar="[NAME]", help="An alias, a model's id, or `arena`.")] = None,
    on: Annotated[bool | None, typer.Option("--on/--off", help="Start or stop recording prompts and replies.")] = None,
    sample: Annotated[
        float | None, typer.Option(help="The share of requests to record, from 0 to 1. Initially 1.")
    ] = None,
    keep_days: Annotated[float | None, typer.Option(help="The days for which they are kept. Initially 30.")] = None,
    reader: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Let this developer read the alias's traffic. Repeatable.")
    ] = None,
    revoke: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Stop letting this developer read it.")
    ] = None,
    json: Json = False,
) -> None:
    """Choose whether prompts and replies are recorded, and who may read them. Without options, show the settings."""
    given: dict[str, Any] = {"content": on, "sample": sample, "keep_days": keep_days}
    changes = {field: value for field, value in given.items() if value is not None}
    if name is None and (changes or reader or revoke):
        raise typer.BadParameter("Name what to change, as in `seatrial record prod --on`.")

    async def work(client: Client) -> dict[str, _Setting]:
        if name is None:
            return await _settings(client)
        before = await _setting(client, name)
        if reader or revoke:
            await client.set_readers(name, list({*before.readers, *(reader or ())} - {*(revoke or ())}))
        if changes:
            await client.set_recording(name, **before.record.model_dump() | changes)
        return {name: await _setting(client, name)}

    act_as_key_owner()
    found = with_client(work)
    if json:
        return print_json(found)
    rows = [(each, it.record, ", ".join(["admins", *it.readers])) for each, it in found.items()]
    return out.print(table(["NAME", "RECORDS", "READ BY"], rows))


async def _settings(client: Client) -> dict[str, _Setting]:
    others = await client.recordings()
    found = {each: _Setting(record=it, readers=[]) for each, it in {ARENA: others.arena, **others.models}.items()}
    return found | {it.name: _Setting(record=it.record, readers=it.readers) for it in await client.aliases()}


async def _setting(client: Client, name: str) -> _Setting:
    if found := (await _settings(client)).get(name):
        return found
    await (client.alias if is_alias_name(name) else client.status)(name)  # This refuses an unknown name.
    return _Setting(record=Recording(content=False), readers=[])
