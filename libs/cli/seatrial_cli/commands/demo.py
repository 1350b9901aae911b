"""`seatrial demo`."""

import asyncio
import re
import tempfile
import time
from pathlib import Path
from typing import Annotated

import typer

from seatrial import Client
from seatrial.connection import Connection
from seatrial_cli.commands.options import resolve_repo
from seatrial_cli.follow import follow_run
from seatrial_cli.output import out, plain, say
from seatrial_cli.report import report
from seatrial_common.contract.generation import GenerationParams
from seatrial_common.contract.predict import ChatMessage, PredictRequest
from seatrial_common.contract.status import Status
from seatrial_common.errors import FinalError
from seatrial_common.process.signals import run_until_signal
from seatrial_common.settings import ClientSettings, load

_QUESTION = "What should I look for on a new ship's first voyage?"
_CONVERSATION = PredictRequest(
    memory="Ada is a shipwright who gives short, practical advice.",
    prompt="Ada is talking with a young captain on the quay.",
    chat_history=[ChatMessage(sender="Ada", message="She is ready."), ChatMessage(sender="user", message=_QUESTION)],
    bot_name="Ada",
    prefer_chat_template=True,
    generation_params=GenerationParams(temperature=0.5, max_output_tokens=160),
)


def demo(
    repo: Annotated[str, typer.Argument(help="The model to use.")] = "HuggingFaceTB/SmolLM2-135M-Instruct",
) -> None:
    """Start a temporary platform, take one model through every stage, and stop."""
    from seatrial_cli.stack.supervisor import StackSettings, install_servers, running_stack

    shared = load(StackSettings)
    programs = install_servers(say)
    started = time.monotonic()

    async def work(home: Path) -> None:
        say("Starting NATS, Garage, Jaeger and the services")
        settings = shared.model_copy(update={"home": home})
        async with running_stack(settings, programs, say) as stack:
            say(f"Traces are at {stack.jaeger_url} while the demo runs")
            access = load(ClientSettings, url=stack.nats_url, api_key=stack.admin_key)
            async with Connection(access, stack.jaeger_url) as client:
                await _tour(client, resolve_repo(repo))

    with tempfile.TemporaryDirectory(prefix="seatrial-demo-") as home:
        if asyncio.run(run_until_signal(work(Path(home)))):
            raise typer.Exit(130)
    say(f"Done in {time.monotonic() - started:.0f} s. Every process has stopped.")


async def _tour(client: Client, repo: str) -> None:
    submission_id = await client.submit(repo)
    say(f"Published submission.created; its id is {submission_id}")
    run = await follow_run(client, submission_id, lambda now: now.settled)
    for outcome in run.outcomes.values():
        if outcome.outcome != "completed":
            assert outcome.reason is not None
            raise FinalError(outcome.reason.code, outcome.reason.message, outcome.reason.remedy or "")
    answer = await client.predict(submission_id, _CONVERSATION)
    out.print(plain(f"\nYou: {_QUESTION}\nAda: {whole_sentences(answer.predictions[0])}\n"))
    out.print(report(run, with_stages=False), "")

    for action, goal in (("deactivate", Status.INACTIVE), ("teardown", Status.TORNDOWN)):
        await _retire(client, submission_id, action, goal)


def whole_sentences(reply: str) -> str:
    """Return a reply up to its last whole sentence, or else its last whole word, since the token limit may cut it."""
    if sentences := re.match(r"""(?s).*\D[.!?]["'\u201d)]*(?=\s|$)""", reply):
        return sentences[0]
    return reply.rsplit(maxsplit=1)[0] + " …" if " " in reply.strip() else reply


async def _retire(client: Client, submission_id: str, action: str, goal: Status) -> None:
    receipt = await client.request(action, submission_id)
    await follow_run(client, submission_id, lambda now: now.status.status in (goal, Status.TORNDOWN), receipt.seq)
    out.print(f"{submission_id} is {goal}")
