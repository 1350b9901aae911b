"""`seatrial requests`, which finds and shows the records of inference requests."""

import json as jsonlib
from typing import Annotated, Any

import typer

from seatrial import LoggedRequest
from seatrial_cli.commands.options import Json
from seatrial_cli.connection import with_client
from seatrial_cli.output import local_time, one_line, out, plain, print_json, say, table

_PREVIEW_CHARACTERS = 40


def requests(
    request_id: Annotated[
        str | None, typer.Argument(metavar="[ID]", help="A reply's X-Request-Id, to show that request in full.")
    ] = None,
    alias: Annotated[str | None, typer.Option(help="The alias that was called.")] = None,
    model: Annotated[str | None, typer.Option(help="The id of the model that answered.")] = None,
    user: Annotated[str | None, typer.Option(help="The end user.")] = None,
    key_name: Annotated[str | None, typer.Option(help="The name of the key that sent it.")] = None,
    since: Annotated[
        str | None, typer.Option(help="The start of the period: an age such as 7d, or a date and time.")
    ] = None,
    until: Annotated[str | None, typer.Option(help="The end of the period, in the same form.")] = None,
    status: Annotated[str | None, typer.Option(help="An HTTP status, ok or error.")] = None,
    feedback: Annotated[str | None, typer.Option(help="up, down, corrected or any.")] = None,
    text: Annotated[str | None, typer.Option(help="Text in the prompt, the reply or the metadata.")] = None,
    limit: Annotated[int, typer.Option(min=1, help="The most requests to list.")] = 50,
    json: Json = False,
) -> None:
    """Find requests in the request log, newest first, or show one with its prompt and reply."""
    if request_id is not None:
        record = with_client(lambda client: client.logged_request(request_id))
        return print_json(record) if json else _show(record)
    filters = {"alias": alias, "model": model, "user": user, "key": key_name, "since": since, "until": until}
    filters |= {"status": status, "feedback": feedback, "text": text}
    found = with_client(lambda client: client.requests(limit=limit, **filters))
    if json:
        return print_json({"requests": found})
    if not found:
        return say("No request matches. A new one can take 30 seconds to appear.")
    out.print(table(["ID", "WHEN", "ALIAS", "MODEL", "USER", "STATUS", "FEEDBACK", "PROMPT"], map(_cells, found)))
    return say(f"These are the newest {limit:,}. A higher --limit shows any more.") if len(found) == limit else None


def _cells(record: LoggedRequest) -> list[object]:
    prompt = one_line(_text(messages[-1])) if (messages := _prompt(record)) else ""
    preview = prompt if len(prompt) <= _PREVIEW_CHARACTERS else prompt[: _PREVIEW_CHARACTERS - 1] + "…"
    cells = (record.alias, record.model, record.user, record.status, _verdict(record) or record.vote, preview)
    return [record.id, f"{record.time.astimezone():%Y-%m-%d %H:%M:%S}", *(cell or "-" for cell in cells)]


def _show(record: LoggedRequest) -> None:
    facts = {
        "When": f"{record.time.astimezone():%Y-%m-%d %H:%M:%S %Z}",
        "Route": record.route,
        "Key": record.key,
        "User": record.user,
        "Alias": record.alias,
        "Model": f"{record.model} ({record.role})" if record.role else record.model,
        "Member": record.member,
        "Status": f"{record.status} {record.error_code or ''}",
        "Tokens": f"{record.prompt_tokens:,} in, {record.completion_tokens:,} out",
        "Latency": f"{record.latency:.3f} s",
        "Battle": record.battle_id,
        "Vote": record.vote,
        "Metadata": record.metadata and jsonlib.dumps(record.metadata, ensure_ascii=False),
        "Feedback": record.feedback and f"{_verdict(record)} {record.feedback.text or ''}",
        "Kept until": record.expires_at and local_time(record.expires_at),
    }
    out.print(record.id, style="bold")
    for name, value in facts.items():
        if value:
            out.print(f"{name:<12}{one_line(value)}")
    if record.request is None:
        why = "were too large to keep" if record.too_large else "were not recorded, or have expired or been erased"
        out.print(f"\nIts prompt and reply {why}.")
    parts = [(str(message.get("role", "prompt")), message) for message in _prompt(record)]
    correction = record.feedback.correction if record.feedback else None
    for title, message in [*parts, ("reply", record.reply), ("correction", correction)]:
        if message:
            out.print(f"\n{one_line(title)}", style="bold")
            out.print(plain(_text(message)))


def _prompt(record: LoggedRequest) -> list[dict[str, Any]]:
    """Return the request's messages. A request that the model refused may have anything in their place."""
    if record.request is None:
        return []
    given = record.request.get("messages", record.request.get("prompt"))
    return [it if isinstance(it, dict) else {"content": it} for it in (given if isinstance(given, list) else [given])]


def _text(message: dict[str, Any]) -> str:
    """Return a message's text, followed by any tool calls as JSON."""
    content, calls = message.get("content"), message.get("tool_calls")
    parts = [*(content if isinstance(content, list) else [content]), *(calls if isinstance(calls, list) else [])]
    values = (part.get("text", part.get("function", part)) if isinstance(part, dict) else part for part in parts)
    return "\n".join(it if isinstance(it, str) else jsonlib.dumps(it, ensure_ascii=False) for it in values if it)


def _verdict(record: LoggedRequest) -> str | None:
    if (thumb := record.feedback) is None:
        return None
    return "corrected" if thumb.correction else "up" if thumb.thumbs_up else "down"
