import asyncio
import os
import subprocess

import psutil
import pytest

from seatrial_common.contract.predict import PredictorConfig
from seatrial_common.errors import SeatrialError
from seatrial_predictor.engines.vllm_server import command_for
from seatrial_predictor.settings import PredictorSettings
from tests.support import vllm
from tests.support.serving import opened, serving
from tests.support.stack import SEATRIAL
from tests.support.waiting import eventually


@pytest.fixture(autouse=True)
def _stand_in(monkeypatch):
    monkeypatch.setenv("SEATRIAL_VLLM_COMMAND", vllm.COMMAND)
    monkeypatch.setenv("SEATRIAL_S3_SECRET_KEY", "not-for-vllm")


def servers_under(process):
    return [each for each in process.children(recursive=True) if each.cmdline()[2:3] == [vllm.__file__]]


def test_the_command_splits_the_model_and_leaves_the_reward_model_its_share(models):
    settings = PredictorSettings(vllm_command="vllm", vllm_arguments="--dtype 'half'")
    command = " ".join(command_for(models / "tiny", PredictorConfig(artifact="", num_gpus=4), settings, 1, 0.8))
    for part in ("max-model-len auto", "generation-config vllm", "parallel-size 4", "utilization 0.75 --dtype half"):
        assert part in command


@pytest.mark.parametrize(
    ("variable", "value", "code", "words"),
    [
        ("COMMAND", "no-such-vllm", "vllm_missing", "no-such-vllm"),
        ("ARGUMENTS", "--die-saying 'torch.OutOfMemoryError: CUDA out of memory.'", "out_of_memory", "CUDA"),
        ("ARGUMENTS", "--max-model-len 512", "out_of_memory", "room for a context of 512"),
        ("ARGUMENTS", "--die-saying 'RuntimeError: no driver'", "engine_died", "no driver"),
    ],
)
async def test_a_server_that_does_not_start_says_why(models, monkeypatch, variable, value, code, words):
    monkeypatch.setenv(f"SEATRIAL_VLLM_{variable}", value)
    with pytest.raises(SeatrialError, match=words) as caught:
        async with opened(models / "tiny", engine="vllm"):
            pass
    assert caught.value.code == code


async def test_a_running_server_can_be_used_and_its_death_ends_its_owner(models):
    async def use():
        async with opened(models / "tiny", engine="vllm") as owner:
            async with serving(models / "tiny", vllm_url=f"{owner.engine._url}/v1") as (_, guest):
                assert await guest.engine.is_healthy()
            servers_under(psutil.Process())[0].kill()
            await asyncio.Future()

    with pytest.raises(SeatrialError, match="status -9"):
        await use()


async def test_it_does_not_outlive_a_killed_predictor(models):
    command = [SEATRIAL, "serve", models / "tiny", "--port", "0", "--engine", "vllm"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=os.environ) as predictor:
        try:
            assert predictor.stdout.readline().startswith(b"Serving on")
            (server,) = servers_under(psutil.Process(predictor.pid))
        finally:
            predictor.kill()
    await eventually(lambda: not server.is_running() or server.status() == psutil.STATUS_ZOMBIE)
