"""`seatrial tune`, which searches for a submission's best system prompt, sampling settings and adapter."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from seatrial._http import HttpClient
from seatrial_cli.commands.bodies import read_body
from seatrial_cli.commands.options import Id, Json, resolve_repo
from seatrial_cli.connection import with_gateway
from seatrial_cli.output import one_line, out, print_json, say, table
from seatrial_common.contract.inbound import InvalidInputError, parse
from seatrial_common.errors import FinalError
from seatrial_common.settings import load

if TYPE_CHECKING:
    from seatrial_cli.tuning import Tried, TuneResult

_SHOWN_CANDIDATES = 8
_SHOWN_CHARACTERS = 60


def tune(
    submission_id: Id,
    suite: Annotated[str, typer.Option(help="The evaluation suite's file.", show_default=False)],
    space: Annotated[Path, typer.Option(help="A YAML or JSON file of the values to try.", show_default=False)],
    submit: Annotated[bool, typer.Option(help="Submit the winner, if it beats the original.")] = True,
    seed: Annotated[int, typer.Option(help="The seed that chooses the held-out cases.")] = 0,
    json: Json = False,
) -> None:
    """Search for a better system prompt, sampling settings or adapter, confirm the winner, and submit it."""
    from seatrial_cli import tuning
    from seatrial_evals.halving import FEWEST_CASES
    from seatrial_evals.rubric import RubricSettings
    from seatrial_evals.space import Space
    from seatrial_evals.suites import load_suite

    cases = load_suite(suite)
    if len(cases.cases) < FEWEST_CASES:
        message = f"{suite} has {len(cases.cases)} cases of its own, and a search needs at least {FEWEST_CASES}."
        raise FinalError(
            "invalid_suite", message, "Add cases. Half of them are held out, so a hundred is a good start."
        )

    async def work(client: HttpClient) -> None:
        try:
            wanted = parse(Space, read_body(space))
            wanted = wanted.model_copy(update={"adapter": [it and resolve_repo(it) for it in wanted.adapter]})
            original = await tuning.Original.read(client, submission_id)
            challengers = wanted.challengers(original.submission, cases)
        except InvalidInputError as fault:
            raise FinalError("invalid_space", f"{space}: {fault}.", "docs/how-to/tuning.md has the format.") from None
        result = await tuning.Tuner(client, original, cases, load(RubricSettings)).run(challengers, seed)
        try:
            if result.gain and submit:
                winner = await client.submit(**original.body_for(result.winner.settings))
                result = result.model_copy(update={"submission_id": winner})
        finally:  # A refused submission must not lose the search's result.
            (print_json if json else _print_result)(result)

    with_gateway(work)


def _print_result(result: "TuneResult") -> None:
    rows = [(f"{each.passed} of {each.cases}", _describe(each)) for each in result.candidates[:_SHOWN_CANDIDATES]]
    out.print(table(["Passed", "Candidate"], rows))
    say(f"It took {result.requests:,} requests, where every candidate on every case takes {result.grid_requests:,}.")
    counts = f"passes {result.winner.passed} of {result.winner.cases}, and the submission {result.baseline.passed}"
    verdict = "That is a gain" if result.gain else "That shows no gain, so nothing was submitted"
    out.print(f"On the held-out cases the best {counts} (p = {result.p_value:.2g}). {verdict}.")
    if result.submission_id:
        out.print(f"Submitted it as {result.submission_id}. Follow it with `seatrial status {result.submission_id}`.")


def _describe(tried: "Tried") -> str:
    settings = tried.settings
    prompt = one_line(settings.system_prompt or "")
    shortened = f"{prompt[:_SHOWN_CHARACTERS]}…" if len(prompt) > _SHOWN_CHARACTERS else prompt
    parts = [settings.adapter, *(f"{name} {value:g}" for name, value in settings.sampling.items())]
    return ", ".join(filter(None, [*parts, f'"{shortened}"' if prompt else "no system prompt"]))
