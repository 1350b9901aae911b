"""`seatrial voters`, which lists the voters with most votes, and voids and restores their votes."""

from typing import Annotated

import typer

from seatrial_cli.commands.options import Json
from seatrial_cli.commands.shared_options import with_shared_options
from seatrial_cli.connection import call_gateway
from seatrial_cli.output import out, print_json, say, table
from seatrial_common.contract.feedback import Voter
from seatrial_common.queries.voters import VoterReport
from seatrial_common.records.ratings import Voiding

app = typer.Typer(help="See who votes most, and take a voter's votes out of the ratings.", no_args_is_help=True)

Name = Annotated[str, typer.Argument(help="The name of the key that voted.")]
User = Annotated[str | None, typer.Option(help="Only this end user of the key, by name.")]
Digest = Annotated[str | None, typer.Option(help="Only this end user of the key, by the digest in `voters list`.")]


@app.command("list")
@with_shared_options
def list_voters(json: Json = False) -> None:
    """List the 100 voters with most votes, and how many battles their votes count as."""
    report = VoterReport.model_validate(call_gateway("GET", "/voters"))
    if json:
        return print_json(report)
    rows = [
        (each.key, each.user_digest or "-", f"{each.votes:,}", "voided" if each.voided else f"{each.weight:,.1f}")
        for each in report.voters
    ]
    if rows:
        out.print(table(("KEY", "USER DIGEST", "VOTES", "COUNT AS"), rows))
    else:
        say("No battle names its voter yet.")
    for each in report.voided:
        day = f"{each.time.astimezone():%Y-%m-%d}"
        say(f"The votes of {_named(each)} were voided on {day} by {each.by or 'the operator'}.")
    return None


@app.command("void")
@with_shared_options
def void(name: Name, user: User = None, digest: Digest = None, json: Json = False) -> None:
    """Take the past and future votes of a key, or of one of its end users, out of the ratings."""
    _change("void", "Voided", {"key": name, "user": user, "user_digest": digest}, json)


@app.command("restore")
@with_shared_options
def restore(name: Name, user: User = None, digest: Digest = None, json: Json = False) -> None:
    """Undo a voiding, so that all of those votes count again."""
    _change("restore", "Restored", {"key": name, "user": user, "user_digest": digest}, json)


def _change(action: str, done: str, voter: dict[str, object], as_json: bool) -> None:
    voiding = Voiding.model_validate(call_gateway("POST", f"/voters/{action}", voter))
    if as_json:
        print_json(voiding)
    else:
        say(f"{done} the votes of {_named(voiding)}.")


def _named(voter: Voter) -> str:
    return f"the user {voter.user_digest} of {voter.key}" if voter.user_digest else f"the key {voter.key}"
