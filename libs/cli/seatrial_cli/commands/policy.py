"""`seatrial policy`, which shows and changes the policy."""

import json as jsonlib
from itertools import pairwise
from pathlib import Path
from typing import Annotated

import typer
import yaml

from seatrial_cli.commands.options import Json
from seatrial_cli.commands.shared_options import with_shared_options
from seatrial_cli.connection import with_client
from seatrial_cli.output import one_line, out, plain, print_json, say
from seatrial_common.contract.policy import PolicyChange, PolicyState, changes_between
from seatrial_common.errors import SubmissionError

app = typer.Typer(help="Show and change the suites, floors, retirement rules and providers.", no_args_is_help=True)


@app.command()
@with_shared_options
def show(
    revision: Annotated[int | None, typer.Option(min=1, help="An earlier revision, to apply it again.")] = None,
    json: Json = False,
) -> None:
    """Print the policy that is in force, as a file that `apply` takes."""
    if revision is None:
        policy = with_client(lambda client: client.policy())
    else:
        revisions = with_client(lambda client: client.policy_history())
        if (earlier := next((each for each in revisions if each.revision == revision), None)) is None:
            message = f"The policy has no revision {revision}."
            raise SubmissionError("unknown_revision", message, "`seatrial policy history` lists them.")
        policy = earlier.model_copy(update={"revision": revisions[0].revision})  # Or `apply` would find it stale.
    if json:
        return print_json(policy)
    if revision is not None:
        out.print(f"# The rules of revision {revision}. Applying this file brings them back.")
    return out.print(_as_yaml(policy))


@app.command()
@with_shared_options
def apply(
    file: Annotated[Path, typer.Argument(help="The whole policy, as YAML or JSON.")],
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only check it and show the difference.")] = False,
    json: Json = False,
) -> None:
    """Check a policy, upload its suites' files, store it as the next revision, and show the difference."""
    applied = with_client(lambda client: client.apply_policy(file, dry_run=dry_run))
    for note in applied.notes:
        say(f"Warning: {note}")
    if json:
        return print_json(applied)
    _print_changes(applied.changes)
    for path, variable in applied.overridden.items():
        say(f"{variable} still wins over {path}.")
    if not applied.changes:
        return say(f"Nothing to change. The policy is at revision {applied.revision}.")
    return say("That was a dry run, and nothing was stored." if dry_run else f"Stored revision {applied.revision}.")


@app.command()
@with_shared_options
def history(json: Json = False) -> None:
    """List the revisions, newest first, with who made each and what it changed."""
    revisions = with_client(lambda client: client.policy_history())
    if json:
        return print_json(revisions)
    for after, before in pairwise([*revisions, PolicyState()]):
        out.print(one_line(f"Revision {after.revision}, {after.time:%Y-%m-%d %H:%M:%S %Z}, by {after.by or '-'}"))
        _print_changes(changes_between(before, after))
    return None if revisions else say("No policy has been applied yet.")


def _print_changes(changes: list[PolicyChange]) -> None:
    for change in changes:
        for sign, value, style in (("-", change.before, "red"), ("+", change.after, "green")):
            if value is not None:
                out.print(plain(f"{sign} {change.path}: {jsonlib.dumps(value, ensure_ascii=False)}"), style=style)


def _as_yaml(policy: PolicyState) -> str:
    """Return the policy as YAML, with a comment at each part that a variable sets."""
    document = policy.document
    document["suites"] = {name: each.model_dump(exclude_none=True) for name, each in policy.suites.items()}
    lines = []
    section = ""
    for line in yaml.safe_dump({"revision": policy.revision, **document}, sort_keys=False, width=2**20).splitlines():
        key = line.strip().partition(":")[0]
        is_nested = line.startswith(" ")
        section = section if is_nested else key
        variable = policy.overridden.get(f"{section}.{key}" if is_nested else key)
        lines.append(f"{line}  # set by {variable}" if variable else line)
    return "\n".join(lines)
