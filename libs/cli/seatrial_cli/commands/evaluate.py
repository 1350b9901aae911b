"""`seatrial evaluate`, which runs evaluation suites against any server, without the platform."""

import asyncio
from functools import partial
from pathlib import Path
from typing import Annotated

import typer
from pydantic import ValidationError

from seatrial_cli.commands.measure import Model, ServerKey, Url
from seatrial_cli.commands.options import Json, resolve_repo
from seatrial_cli.measured_server import MeasuredServer, measured_server
from seatrial_cli.output import as_cli_error, out, print_error, print_json, say
from seatrial_cli.results import details
from seatrial_common.contract.inbound import InvalidInputError
from seatrial_common.contract.suites import CaseResult, EvaluateResult, SuiteResult
from seatrial_common.errors import FinalError
from seatrial_common.settings import load
from seatrial_common.stages.journal import NullJournal
from seatrial_common.userfiles.decoding import decode
from seatrial_common.userfiles.locations import read_small
from seatrial_inference.openai import OpenAiClient

_COULD_NOT_RUN = 2


def evaluate(
    url: Url,
    suites: Annotated[list[str], typer.Argument(metavar="SUITE...", help="Files of cases: JSON Lines, CSV or YAML.")],
    model: Model = None,
    floor: Annotated[
        float | None, typer.Option(min=0, max=1, help="The share that must pass. Without a gate, every case must.")
    ] = None,
    no_worse_than: Annotated[str | None, typer.Option(help="A file with another model's `--json`.")] = None,
    junit: Annotated[Path | None, typer.Option(help="Write JUnit's XML here.")] = None,
    tokenizer: Annotated[
        str | None, typer.Option(help="The model's Hub id or folder, for the harness's tasks.")
    ] = None,
    json: Json = False,
    server_key: ServerKey = None,
) -> None:
    """Run evaluation suites against a server. It exits with 1 if a suite fails, and with 2 if one cannot be run."""
    floor = 1 if floor is None and no_worse_than is None else floor
    try:
        server = measured_server(url, server_key)
        results = _run_suites(server, suites, model, floor, no_worse_than, junit, tokenizer and resolve_repo(tokenizer))
    except Exception as cause:
        reason = as_cli_error(cause).reason()
        if reason.code == "predictor_unreachable":
            reason = reason.model_copy(update={"remedy": "Check the URL and --model."})
        print_error(reason, json)
        raise typer.Exit(_COULD_NOT_RUN) from None
    found = EvaluateResult(suites=results)
    if json:
        print_json(found)
    else:
        out.print(*details(found)[1:], sep="\n")
    raise typer.Exit(any(each.refused for each in results.values()))


def _run_suites(
    server: MeasuredServer,
    files: list[str],
    model: str | None,
    floor: float | None,
    baseline_file: str | None,
    junit_file: Path | None,
    tokenizer: str | None,
) -> dict[str, SuiteResult]:
    from seatrial_evals.evaluation import Evaluation, held_to_gates
    from seatrial_evals.junit import junit
    from seatrial_evals.rubric import RubricSettings
    from seatrial_evals.suites import load_suite

    stems = [Path(file).stem for file in files]
    suites = {
        stem if stems.count(stem) == 1 else file: load_suite(file) for stem, file in zip(stems, files, strict=True)
    }
    baselines = {
        name: [(Path(baseline_file).name, _load_baseline(baseline_file, name, it.version))]
        for name, it in suites.items()
        if baseline_file
    }
    rubrics = load(RubricSettings)
    if junit_file:
        _write(junit_file, b"")  # Before the work, so that a wrong path loses none of it, and no old report is left.

    async def work() -> dict[str, tuple[SuiteResult, list[CaseResult]]]:
        async with OpenAiClient(server.url, model, server.key) as client:
            return {
                name: await Evaluation(
                    suite, client, rubrics, NullJournal(), partial(_print_progress, name), tokenizer=tokenizer
                ).run()
                for name, suite in suites.items()
            }

    ran = asyncio.run(work())
    if junit_file:
        _write(junit_file, junit({name: cases for name, (_, cases) in ran.items()}))
    return {name: held_to_gates(result, floor, *baselines.get(name, [])) for name, (result, _) in ran.items()}


def _load_baseline(file: str, name: str, version: str) -> SuiteResult:
    """Return the result for this version of a suite from a file that `--json` wrote."""
    remedy = "Give what `seatrial evaluate --json` printed for the same suite."
    try:
        known = EvaluateResult.model_validate_json(decode(read_small(file, 2**28)).text).suites
    except (InvalidInputError, ValidationError) as fault:
        cause = fault if isinstance(fault, InvalidInputError) else "it holds no result"
        raise FinalError("no_baseline", f"{file}: {cause}.", remedy) from None
    if (found := next((each for each in known.values() if each.version == version), None)) is None:
        raise FinalError("no_baseline", f"{file} has no result for {name} as it is now.", remedy)
    return found


def _write(path: Path, data: bytes) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
    except OSError as error:
        raise FinalError("invalid_destination", f"{path}: {error.strerror}.", "Name another file.") from None


async def _print_progress(name: str, done: int, total: int) -> None:
    say(f"Running {name} ({done}/{total})")
