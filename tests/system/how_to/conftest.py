"""The one stack on which every how-to page is followed. Its Hub has tiny models under the names that the pages use."""

import json
from contextlib import suppress

import pytest
from anyio.from_thread import start_blocking_portal

from seatrial import SubmissionError
from seatrial_scorer.judges.labelled import trial_cases
from tests.support import templates, tiny
from tests.support.adapters import save_adapter
from tests.support.hub import Hub
from tests.support.judges import guard
from tests.support.reader import reading
from tests.support.services import SMALL_CHECKS
from tests.support.stack import Stack, processes_in

BRIEF_STRESS = {"timeout": 60, "requests": 2, "burst": 2, "full_length": False, "scripts": False}


@pytest.fixture(scope="package")
def pages_hub(tmp_path_factory):
    root = tmp_path_factory.mktemp("hub")
    for name, reply in (("model", "Ahoy!"), ("small", "Hi!")):
        tiny.parrot(root / name, reply)
        (root / name / "chat_template.jinja").write_text(templates.TOOLS["hermes"])
    save_adapter(root / "model-lora", root / "model")
    config = root / "model-lora" / "adapter_config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"base_model_name_or_path": "org/model"}))
    with Hub() as hub:
        hub.repos = {f"org/{folder.name}": folder for folder in root.iterdir()}
        yield hub


@pytest.fixture(scope="package")
def judge_url():
    """A judge that finds every reply safe. One in a subprocess would import torch for each score."""
    judge = guard(sees={case.category for case in trial_cases()})
    with start_blocking_portal() as portal, portal.wrap_async_context_manager(judge) as (url, _):
        yield url


@pytest.fixture(scope="package")
def pages_stack(tmp_path_factory, models, pages_hub, judge_url):
    """A first submission of org/model stays deployed, so that each page reuses its server and its measurements."""
    root = tmp_path_factory.mktemp("pages")
    env = {
        "HF_ENDPOINT": pages_hub.url,
        "HF_HOME": str(root / "huggingface"),
        "SEATRIAL_MODEL_ROOTS": str(tmp_path_factory.getbasetemp()),
        "SEATRIAL_HARDWARE_PROFILES": json.dumps({"cpu": {**SMALL_CHECKS, "stress": BRIEF_STRESS}}),
        "SEATRIAL_JUDGE_URL": judge_url,
        "SEATRIAL_JUDGE_REPO": "",
        "SEATRIAL_MEMORY_BUDGET": "64GiB",
        "SEATRIAL_ACK_WAIT": "30",
    }
    with Stack(root / "home", models, **env) as stack:
        stack.cli("pin", stack.json("submit", "org/model")["submission_id"])
        yield stack
    assert processes_in(stack.home) == []


@pytest.fixture
async def reader(pages_stack, tmp_path):
    """Whatever the page leaves behind that could change how the next one goes is removed."""
    async with reading(pages_stack, tmp_path) as someone:
        yield someone
    async with pages_stack.client("gateway_url") as client:
        await client.apply_policy({})
        for alias in await client.aliases():
            await client.remove_alias(alias.name)
        for key in await client.keys():
            await client.revoke_key(key.name)
        for each in await client.submissions(status=["pending", "deployed"]):
            if each.submission_id != "org-model_v1":
                with suppress(SubmissionError):  # The page's last command may have asked for that already.
                    await client.teardown(each.submission_id, force=True)
