"""Replaces a hosted model with a small one that has learnt from its traffic.

Run it with `make example-loop`. docs/how-to/replace-a-hosted-model.md explains each step.
"""

import json
import os
import secrets
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime
from itertools import islice
from pathlib import Path
from typing import Any

from tickets import PROBLEMS, tickets

LARGE = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
SMALL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TOKEN_PRICES = {"input_per_million": 0.15, "output_per_million": 0.60}
PRICE_PER_HOUR = 0.08
"""Both prices are made up, and like those of a small hosted model and of two cores."""

HERE = Path(__file__).parent
SEATRIAL = Path(sys.executable).with_name("seatrial")
TRL_PYTHON = HERE.parent.parent / ".venv-trl/bin/python"
INSTRUCTION = "Route the support ticket to one team: billing, shipping, account or technical."
SCHEMA = {"type": "object", "properties": {"team": {"enum": list(PROBLEMS)}}, "required": ["team"]}
FORMAT = {"type": "json_schema", "json_schema": {"name": "route", "schema": SCHEMA | {"additionalProperties": False}}}
STARTED = time.monotonic()


class HelpDesk:
    """The application. It asks `prod` where a ticket belongs, and an agent corrects each wrong answer."""

    def __init__(self, url: str, key: str) -> None:
        self._url, self._key = url, key
        self._tickets = enumerate(tickets(seed=0))

    def work(self, count: int) -> float:
        """Route some tickets, and return the share that `prod` got right."""
        with ThreadPoolExecutor(8) as pool:
            return sum(pool.map(self._route, islice(self._tickets, count))) / count

    def _route(self, numbered: tuple[int, tuple[str, str]]) -> bool:
        number, (text, team) = numbered
        messages = [{"role": "system", "content": INSTRUCTION}, {"role": "user", "content": text}]
        request = {"model": "prod", "messages": messages, "user": f"customer-{number}", "response_format": FORMAT}
        reply, feedback_id = self._post("/v1/chat/completions", request | {"temperature": 0, "max_tokens": 32})
        is_right: bool = json.loads(reply["choices"][0]["message"]["content"])["team"] == team
        if not is_right:
            self._post("/feedback", {"feedback_id": feedback_id, "correction": json.dumps({"team": team})})
        return is_right

    def _post(self, path: str, body: dict[str, Any]) -> tuple[Any, str | None]:
        headers = {"Authorization": f"Bearer {self._key}", "Content-Type": "application/json"}
        request = urllib.request.Request(self._url + path, json.dumps(body).encode(), headers)
        with urllib.request.urlopen(request) as response:
            return json.load(response), response.headers["X-Seatrial-Feedback-Id"]


def main(folder: Path, running: ExitStack) -> None:
    step(f"Serving {LARGE}, which plays the hosted model")
    provider_key = secrets.token_hex(16)
    os.environ["SEATRIAL_HOME"] = str(folder / "home")
    seatrial("quantize", LARGE, folder / "large", "--no-fidelity")
    serving = running.enter_context(started("serve", folder / "large", "--port", "0", VLLM_API_KEY=provider_key))
    provider = {"url": f"{serving.split()[-1]}/v1", "api_key": provider_key, "prices": TOKEN_PRICES}

    step("Starting Seatrial, with the hosted model behind prod and its traffic recorded")
    settings = {
        "SEATRIAL_PROVIDERS": json.dumps({"acme": provider}),
        "SEATRIAL_HARDWARE_PROFILES": json.dumps({"cpu": {"price_per_hour": PRICE_PER_HOUR, "score": {"samples": 2}}}),
        "SEATRIAL_MODEL_ROOTS": str(folder),
    }
    running.enter_context(started("up", **settings))
    hosted = seatrial("submit", "--provider", "acme", "--model", "large", "-p", "max_output_tokens=32")["submission_id"]
    seatrial("promote", hosted, "--as", "prod")
    seatrial("record", "prod", "--on")
    gateway = json.loads((folder / "home/stack.json").read_text())["gateway_url"]
    desk = HelpDesk(gateway, seatrial("keys", "create", "help-desk", "--role", "app", "--model", "prod")["key"])
    step(f"The hosted model routed {desk.work(240):.0%} of 240 tickets correctly")

    wait_for_the_log()
    export = seatrial("export", "prod", "--format", "sft", "--output", folder / "export")
    step(f"Training an adapter for {SMALL} on {export['train']['rows']} of them")
    subprocess.run([TRL_PYTHON, HERE / "train_adapter.py", SMALL, folder / "export", folder / "router"], check=True)
    step("Submitting the adapter")
    small = seatrial("submit", folder / "router", "--no-fidelity")["submission_id"]

    # A backtest on the tickets that the adapter was trained on would flatter it.
    since = datetime.now(UTC).isoformat()
    step(f"The hosted model routed {desk.work(100):.0%} of 100 new tickets correctly. Backtesting on those")
    wait_for_the_log()
    backtest = seatrial("backtest", "prod", "--on", small, "--since", since)
    subprocess.run([SEATRIAL, "backtests", backtest["id"]], check=True)
    if not backtest["results"][0]["cheaper"]:
        sys.exit("The adapter is not cheaper, so prod stays as it is.")

    step("Promoting it through a canary, with the hosted model as its fallback")
    canary = ["--canary", "50", "--step-requests", "20", "--step-seconds", "5"]
    seatrial("promote", small, "--as", "prod", "--fallback", hosted, *canary)
    while (prod := seatrial("aliases", "prod"))["canary"]:
        desk.work(16)
    if prod["submission_id"] != small:
        sys.exit("The canary was rolled back. `seatrial aliases prod` would say why.")
    step(f"prod is now {small}, and routed {desk.work(100):.0%} of 100 new tickets correctly")


def seatrial(*arguments: str | Path) -> Any:
    """Run a command, and return its JSON. A command that fails, such as a backtest that is worse, ends the example."""
    done = subprocess.run([SEATRIAL, *arguments, "--json"], stdout=subprocess.PIPE, text=True)
    if done.returncode:
        sys.exit(f"`seatrial {arguments[0]}` ended with {done.returncode}: {done.stdout}")
    return json.loads(done.stdout)


@contextmanager
def started(*arguments: str | Path, **variables: str) -> Iterator[str]:
    """Run a command that serves, and yield the line with which it says that it is ready."""
    with subprocess.Popen(
        [SEATRIAL, *arguments], stdout=subprocess.PIPE, text=True, env=os.environ | variables
    ) as server:
        try:
            assert server.stdout is not None
            yield server.stdout.readline() or sys.exit(f"`seatrial {arguments[0]}` did not start.")
        finally:
            server.terminate()


def wait_for_the_log() -> None:
    time.sleep(10)  # The recorder writes every few seconds.


def step(message: str) -> None:
    minutes, seconds = divmod(int(time.monotonic() - STARTED), 60)
    print(f"[{minutes:2}:{seconds:02}] {message}", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(prefix="seatrial-example-") as scratch, ExitStack() as servers:
        main(Path(scratch), servers)
