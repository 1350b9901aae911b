import os
from datetime import timedelta

import pytest

from seatrial_common.commands.submissions import submit
from seatrial_common.contract.base import now
from seatrial_common.contract.events import Progress, StatusChanged
from seatrial_common.messaging.subscriptions import Delivery
from seatrial_common.records.control import TokenUploaded
from seatrial_common.records.predictors import hub_secrets
from seatrial_deployer.hub_tokens import forget_token, sweep_tokens
from seatrial_deployer.settings import DeployerSettings
from seatrial_deployment_manager.app import lifespan
from seatrial_deployment_manager.settings import ManagerSettings
from seatrial_runtimes.local.runtime import LocalRuntime
from tests.support.services import QUICK, accept, end_stage, running
from tests.support.waiting import drained, events

NEEDED, QUEUED, LEAKED, FRESH, UNLISTED = (f"upload-{digit * 32}" for digit in "12345")


@pytest.fixture
def runtime():
    return LocalRuntime(DeployerSettings())


@pytest.mark.parametrize("begun", [False, True])
async def test_a_token_outlasts_a_mirror_that_is_announced_or_has_begun(bus, runtime, begun):
    await runtime.put_secret(NEEDED, "token")
    await accept(bus, hf_token_secret=NEEDED)
    first = Delivery("", (await bus.get(StatusChanged)).model_dump_json().encode(), 1, {})
    await end_stage(bus, "model_v1", "quantize", result={"mirrored": not begun})
    if begun:
        await bus.put(Progress(submission_id="model_v1", run=1, stage="mirror", message="Copying"))
    for stage, left in (("fidelity", [NEEDED]), ("mirror", [])):
        await end_stage(bus, "model_v1", stage)
        await forget_token(bus, runtime, first)
        assert list(await runtime.list_secrets()) == left


async def test_a_stored_token_is_kept_and_serves_every_run_whatever_its_name_begins_with(bus, runtime):
    await runtime.put_secret("upload-bot", "token")
    accepted = await accept(bus, hf_token_secret="upload-bot")
    first = Delivery("", (await bus.get(StatusChanged)).model_dump_json().encode(), 1, {})
    await end_stage(bus, "model_v1", "fidelity")
    assert await forget_token(bus, runtime, first) is None
    assert list(await runtime.list_secrets()) == ["upload-bot"]
    assert hub_secrets(accepted, run=2) == {"HF_TOKEN": "upload-bot"}


async def test_the_sweep_deletes_only_uploaded_tokens_that_nothing_needs(bus, runtime, home):
    for name in (NEEDED, QUEUED, LEAKED, FRESH, UNLISTED, "upload-by-hand"):
        await runtime.put_secret(name, "token")
        if name not in (FRESH, UNLISTED):
            os.utime(home / "secrets" / name, (0, 0))
    await bus.append_once(TokenUploaded(name=UNLISTED, time=now() - timedelta(hours=1)))
    async with running(lifespan, ManagerSettings(**QUICK)):
        await submit(bus, {"model_repo": "a/b", "hf_token_secret": NEEDED})
    await bus.send("submission.created", {"model_repo": "a/b", "hf_token_secret": QUEUED})
    await sweep_tokens(bus, runtime)
    assert QUEUED in await runtime.list_secrets()

    async with running(lifespan, ManagerSettings(**QUICK)):
        await drained(bus, "intake")
    await sweep_tokens(bus, runtime)
    assert set(await runtime.list_secrets()) == {NEEDED, QUEUED, FRESH, "upload-by-hand"}
    assert await events(bus, TokenUploaded) == []
