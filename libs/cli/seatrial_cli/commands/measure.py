"""`seatrial profile` and `score`, which measure any server, without the platform."""

import asyncio
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated

import typer

from seatrial_cli.commands.options import Hardware, Json, resolve_repo
from seatrial_cli.measured_server import measured_server
from seatrial_cli.output import out, plain, print_json, say
from seatrial_cli.results import details, summary
from seatrial_common.contract.base import R, Record
from seatrial_common.contract.inbound import InvalidInputError, parse
from seatrial_common.contract.results import ProfileResult, ScoreResult
from seatrial_common.errors import FinalError
from seatrial_common.settings import HardwareSettings, load
from seatrial_common.stages.journal import NullJournal
from seatrial_inference.openai import client_for
from seatrial_profiler.sweep import Sweep

Url = Annotated[str, typer.Argument(help="A predictor, or any OpenAI-compatible server.")]
ServerKey = Annotated[
    str | None, typer.Option(help="The key of a server other than the platform's gateway. Also SEATRIAL_SERVER_KEY.")
]
Model = Annotated[str | None, typer.Option(help="The model's name, if the server has several.")]
Out = Annotated[Path | None, typer.Option("--out", "-o", help="A folder for the files that it writes.")]


def profile(
    url: Url,
    model: Model = None,
    hardware: Hardware = None,
    batch_sizes: Annotated[str | None, typer.Option(help="The batch sizes to measure, such as 1,2,4,8.")] = None,
    adaptive: Annotated[
        bool | None, typer.Option("--adaptive/--full", help="Search among the sizes, or measure all of them.")
    ] = None,
    target: Annotated[float | None, typer.Option(help="The mean latency to search for, in seconds.")] = None,
    samples: Annotated[int | None, typer.Option(help="Requests for each batch size.")] = None,
    best_of: Annotated[int | None, typer.Option(help="Candidates for each request.")] = None,
    input_tokens: Annotated[int | None, typer.Option(help="Tokens in each prompt.")] = None,
    output_tokens: Annotated[int | None, typer.Option(help="Tokens in each candidate.")] = None,
    folder: Out = None,
    json: Json = False,
    price_per_hour: Annotated[float | None, typer.Option(min=0, help="The server's hourly price.")] = None,
    server_key: ServerKey = None,
) -> None:
    """Measure a server's latency and throughput. The hardware profile supplies the defaults."""
    machine = load(HardwareSettings, hardware=hardware).default_profile
    policy = _with_options(
        machine.sweep,
        batch_sizes=batch_sizes and batch_sizes.replace(",", " ").split(),
        adaptive=adaptive,
        target_latency=target,
        samples=samples,
        best_of=best_of,
        input_tokens=input_tokens,
        output_tokens=output_tokens,
    )
    price = machine.price_per_hour if price_per_hour is None else price_per_hour
    server = measured_server(url, server_key)
    prefix = _create_output_folder(folder)

    async def work() -> tuple[ProfileResult, dict[str, str]]:
        async with await client_for(server.url, model, server.key) as client:
            return await Sweep(client, policy, NullJournal(), _print_progress, price_per_hour=price).run(prefix)

    _write_and_print(*asyncio.run(work()), folder, json)


def score(
    url: Url,
    model: Model = None,
    hardware: Hardware = None,
    scenarios: Annotated[str | None, typer.Option(help="A JSON Lines or CSV file, in place of Seatrial's own.")] = None,
    judge: Annotated[str | None, typer.Option(help="A text classifier: a Hub id or a folder.")] = None,
    samples: Annotated[int | None, typer.Option(help="The most conversations to hold.")] = None,
    standard_error: Annotated[
        float | None, typer.Option(help="Stop once the score's standard error is this small.")
    ] = None,
    concurrency: Annotated[int | None, typer.Option(help="The number of conversations to hold at once.")] = None,
    seed: Annotated[int | None, typer.Option(help="Seeds the scenarios' order and the replies.")] = None,
    folder: Out = None,
    json: Json = False,
    max_tokens: Annotated[
        int | None, typer.Option(min=1, help="The most tokens in a chat reply, thinking included.")
    ] = None,
    server_key: ServerKey = None,
) -> None:
    """Score how family-friendly a server's replies are. The hardware profile supplies the defaults."""
    from seatrial_scorer.judges.choice import choose, open_judge
    from seatrial_scorer.scenarios import load_scenarios
    from seatrial_scorer.score import Scoring
    from seatrial_scorer.settings import JudgeSettings

    settings = load(JudgeSettings, scenarios=scenarios, judge_repo=judge and resolve_repo(judge))
    usual = load(HardwareSettings, hardware=hardware).default_profile.score
    policy = _with_options(usual, samples=samples, standard_error=standard_error, concurrency=concurrency, seed=seed)
    chosen = load_scenarios(settings.scenarios)
    for note in chosen.notes:
        say(note)
    server = measured_server(url, server_key)
    prefix = _create_output_folder(folder)

    async def work() -> tuple[ScoreResult, str]:
        async with (
            await client_for(server.url, model, server.key) as client,
            open_judge(choose(settings, policy), settings) as opened,
        ):
            scoring = Scoring(client, opened, chosen, policy, NullJournal(), _print_progress, max_tokens=max_tokens)
            return await scoring.run(f"{prefix}report.json")

    result, text = asyncio.run(work())
    _write_and_print(result, {f"{prefix}report.json": text}, folder, json)


def _with_options(policy: R, **options: object) -> R:
    """Return a copy of a policy with the options that the user has given."""
    try:
        return parse(type(policy), {**vars(policy), **{key: it for key, it in options.items() if it is not None}})
    except InvalidInputError as faults:
        raise typer.BadParameter(str(faults)) from None


def _create_output_folder(folder: Path | None) -> str:
    """Create the output folder, and return it as a prefix. It is called first, so that a wrong path wastes no work."""
    try:
        if folder:
            folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise FinalError("invalid_destination", f"{folder}: {error.strerror}.", "Name another folder.") from None
    return f"{folder.absolute()}/" if folder else ""


async def _print_progress(message: str, done: int | None = None, total: int | None = None) -> None:
    say(f"{message} ({done}/{total})" if total else message)


def _write_and_print(result: Record, files: Mapping[str, str], folder: Path | None, as_json: bool) -> None:
    for path, text in files.items() if folder else ():
        Path(path).write_text(text, encoding="utf-8")
        say(f"Wrote {path}")
    if as_json:
        fields = result.model_dump(mode="json")
        print_json({key: value if folder or not key.endswith("_uri") else None for key, value in fields.items()})
    else:
        out.print(plain(summary(result)), *details(result), sep="\n")
