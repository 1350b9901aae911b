"""Starts the stand-in model, and each of the gateways in front of it."""

import json
import os
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

import aiohttp
import psutil

from bench.gateway.load import ALIAS, Client
from bench.platform import ROOT, Platform
from seatrial_cli.stack import installer
from seatrial_cli.stack.garage import Garage
from seatrial_cli.stack.member import Member
from seatrial_common.process.ports import free_port
from seatrial_common.settings import StoreSettings
from seatrial_log.log import Log
from tests.support.gateway import OPERATOR_KEY, bearer, deploy

_LITELLM_PYTHON = ROOT / ".venv-litellm/bin/python"
_LITELLM_DOWNLOADS = "MODEL_COST_MAP", "ANTHROPIC_BETA_HEADERS", "AUTOROUTER_PRESETS", "BLOG_POSTS", "POLICY_TEMPLATES"
"""What LiteLLM fetches from the internet, unless it is told to use its own copy."""


@dataclass(frozen=True)
class Server:
    name: str
    client: Client
    process: psutil.Process


@asynccontextmanager
async def _running(member: Member) -> AsyncIterator[psutil.Process]:
    try:
        await member.start()
        yield psutil.Process(member.pid)
    finally:
        await member.stop()


@asynccontextmanager
async def script(home: Path, name: str, file: str, *arguments: str) -> AsyncIterator[Server]:
    """Run one of this folder's servers. Its first argument is its port."""
    url = f"http://127.0.0.1:{(port := free_port())}"
    command = [sys.executable, "-P", Path(__file__).with_name(file), str(port), *arguments]
    async with _running(Member(home, Path(file).stem, command, os.environ, url)) as process:
        yield Server(name, Client(url, "none"), process)


@asynccontextmanager
async def seatrial(stack: Platform, endpoint: str) -> AsyncIterator[tuple[Server, psutil.Process, Log]]:
    """Yield the gateway, the recorder and the log. The key is an app's with every limit, and the alias records all."""
    garage = Garage(stack.home, installer.ensure_installed(installer.GARAGE), "seatrial")
    url = f"http://127.0.0.1:{(port := free_port())}"
    async with _running(garage):
        store = {f"s3_{key}": value for key, value in garage.access}
        async with (
            stack.service("recorder", **store) as recorder,
            stack.service("gateway", gateway_port=port, **store) as gateway,
            aiohttp.ClientSession(url, headers=bearer(OPERATOR_KEY), raise_for_status=True) as admin,
        ):
            alias = {"submission_id": await deploy(stack.bus, "bench/model", endpoint), "record": {"content": True}}
            async with admin.put(f"/aliases/{ALIAS}", json=alias):
                pass
            limits = dict.fromkeys(("monthly_tokens", "monthly_cost", "tokens_per_minute", "requests_per_minute"), 1e12)
            terms = {"name": "app", "role": "app", "models": [ALIAS], **limits}
            async with admin.post("/keys", json=terms) as response:
                client = Client(url, (await response.json())["key"])
            server = Server("Seatrial", client, psutil.Process(gateway.pid))
            yield server, psutil.Process(recorder.pid), Log(StoreSettings(**store))


@asynccontextmanager
async def litellm(home: Path, endpoint: str) -> AsyncIterator[Server]:
    """Yield LiteLLM's proxy, as one process like ours, in its production mode and without an access log.

    It checks only its master key and stores nothing, because its other keys, budgets and logs need a database.
    """
    target = {"model": "openai/bench", "api_base": f"{endpoint}/v1", "api_key": "none"}
    config = {
        "model_list": [{"model_name": ALIAS, "litellm_params": target}],
        "general_settings": {"master_key": (key := f"sk-{OPERATOR_KEY}"), "disable_spend_logs": True},
    }
    (file := home / "litellm.yaml").write_text(json.dumps(config))
    url = f"http://127.0.0.1:{(port := free_port())}"
    command = [_LITELLM_PYTHON, "-c", "import litellm; litellm.run_server()", "--config", file]
    command += ["--host", "127.0.0.1", "--port", str(port), "--num_workers", "1"]
    env = {
        "HOME": str(home),
        "LITELLM_MODE": "PRODUCTION",
        "LITELLM_LOG": "ERROR",
        "PYTHON_GC_THRESHOLD": "1000,50,50",
        "LITELLM_TELEMETRY_DISABLED": "true",
        "AWS_EC2_METADATA_DISABLED": "true",
        **{f"LITELLM_LOCAL_{name}": "True" for name in _LITELLM_DOWNLOADS},
    }
    async with _running(Member(home, "litellm", command, env, f"{url}/health/liveliness")) as process:
        yield Server("LiteLLM", Client(url, key), process)
