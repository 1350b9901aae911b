import asyncio
import os
import subprocess
from argparse import Namespace
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest
from aiohttp import ClientSession, web

from seatrial_common.contract.predict import PredictorConfig
from seatrial_common.errors import PlatformError, SeatrialError, SubmissionError
from seatrial_common.process.probes import serve_http
from seatrial_predictor.engines.compile_cache import compile_cache_env
from seatrial_predictor.engines.port import Tenant
from seatrial_predictor.engines.vllm import VllmEngine
from seatrial_predictor.engines.vllm_server import command_for
from seatrial_predictor.settings import PredictorSettings
from tests.support import vllm
from tests.support.serving import opened
from tests.support.stack import SEATRIAL
from tests.support.waiting import eventually


@pytest.fixture(autouse=True)
def _stand_in(monkeypatch):
    monkeypatch.setenv("SEATRIAL_VLLM_COMMAND", vllm.COMMAND)
    monkeypatch.setenv("SEATRIAL_S3_SECRET_KEY", "not-for-vllm")


def servers_under(process):
    return [each for each in process.children(recursive=True) if each.cmdline()[2:3] == [vllm.__file__]]


def test_the_command_splits_the_model_and_leaves_the_reward_model_its_share():
    settings = PredictorSettings(vllm_command="vllm", vllm_arguments="--dtype 'half'")
    command = " ".join(command_for(PredictorConfig(artifact="", num_gpus=4), settings, "s", 0.8))
    for part in ("max-model-len auto", "generation-config vllm", "parallel-size 4", "utilization 0.75 --dtype half"):
        assert part in command


@pytest.mark.parametrize(("free_share", "utilization"), [(None, "0.45"), (0.9, "0.45"), (0.4, "0.35")])
def test_on_a_shared_gpu_the_cache_has_a_fixed_size(free_share, utilization):
    """vLLM 0.35 then measures no memory (v1/worker/gpu_worker.py), and wants that much free (v1/worker/utils.py)."""
    settings = PredictorSettings(vllm_command="vllm", vllm_arguments="")
    config = PredictorConfig(artifact="", num_gpus=1, gpu_share=0.5, kv_cache_bytes=1000)
    command = " ".join(command_for(config, settings, "s", free_share))
    assert command.endswith(f"--gpu-memory-utilization {utilization} --kv-cache-memory-bytes 1000 --max-num-seqs 256")
    assert "memory" not in " ".join(command_for(PredictorConfig(artifact="", num_gpus=1), settings, "s", None))


def test_what_vllm_compiles_is_kept_in_the_artifact_cache_and_found_again(tmp_path, monkeypatch):
    """vLLM 0.35 hashes `model` as it was typed (config/model.py), and writes under VLLM_CACHE_ROOT."""
    monkeypatch.delenv("VLLM_CACHE_ROOT", raising=False)
    settings = PredictorSettings(vllm_command="vllm", artifact_cache=tmp_path)
    assert command_for(PredictorConfig(artifact=""), settings, "s", None)[:3] == ["vllm", "serve", "served-model"]
    (tmp_path / "config.json").write_text("{}")
    with compile_cache_env(tmp_path, tmp_path) as first, compile_cache_env(tmp_path, tmp_path) as second:
        assert Path(first["VLLM_CACHE_ROOT"]).parent == tmp_path / ".vllm"
        assert first == second
    with compile_cache_env(tmp_path / "config.json", tmp_path) as unwritable:
        assert unwritable == {}
    monkeypatch.setenv("VLLM_CACHE_ROOT", "/the/operators")
    with compile_cache_env(tmp_path, tmp_path) as chosen:
        assert chosen == {}


def test_the_compile_cache_evicts_the_oldest_folder_that_is_not_in_use(tmp_path, monkeypatch):
    monkeypatch.delenv("VLLM_CACHE_ROOT", raising=False)
    monkeypatch.setattr("seatrial_predictor.engines.compile_cache._MAX_BYTES", 250)

    @contextmanager
    def serving(number):
        (tmp_path / "config.json").write_text(str(number))
        with compile_cache_env(tmp_path, tmp_path) as env:
            Path(env["VLLM_CACHE_ROOT"], f"graph-{number}").write_bytes(bytes(100))
            os.utime(env["VLLM_CACHE_ROOT"], (number, number))
            yield

    with serving(1):
        for number in (2, 3, 4):
            with serving(number):
                pass
    assert sorted(each.name for each in tmp_path.rglob("graph-*")) == ["graph-1", "graph-3", "graph-4"]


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


@pytest.mark.parametrize(
    ("cause", "error"),
    [
        ("LoRA rank 64 is greater than max_lora_rank 32.", SubmissionError),
        ("vLLM does not yet support DoRA.", SubmissionError),
        ("Adapter bias is not supported.", SubmissionError),
        ("While loading LoRA, expected target modules in {'q_proj'} but received ['x'].", SubmissionError),
        ("CUDA out of memory.", PlatformError),
        ("[Errno 5] Input/output error", PlatformError),
    ],
)
async def test_only_an_adapters_own_fault_is_blamed_on_its_submitter(tmp_path, cause, error):
    """In vLLM 0.35, entrypoints/openai/models/serving.py answers 500 to each. lora/ has the adapters' faults."""

    async def fail(_request):
        return web.json_response({"error": {"message": f"Call to add_lora method failed: {cause}"}}, status=500)

    (app := web.Application()).router.add_post("/v1/load_lora_adapter", fail)
    async with serve_http(app, "127.0.0.1", 0) as port, ClientSession() as session:
        with pytest.raises(error, match="add_lora"):
            await VllmEngine(session, f"http://127.0.0.1:{port}", "model", 512).admit(Tenant("a", tmp_path))


async def test_a_running_server_can_be_used(models):
    async with opened(models / "tiny") as owner:
        app = vllm.app_for(owner.engine, owner.engine.context, Namespace(enable_lora=False))
        async with (
            serve_http(app, "127.0.0.1", 0) as port,
            opened(models / "tiny", vllm_url=f"http://127.0.0.1:{port}/v1") as guest,
        ):
            assert await guest.engine.is_healthy()


async def test_it_listens_only_in_a_private_folder_and_its_death_ends_its_owner(models, tmp_path, monkeypatch):
    (too_long := tmp_path / ("long" * 30)).mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(too_long))
    folders = []

    async def use():
        async with opened(models / "tiny", engine="vllm"):
            (server,) = servers_under(psutil.Process())
            assert server.net_connections("inet") == []
            folders.append(Path(server.cmdline()[server.cmdline().index("--uds") + 1]).parent)
            assert folders[0].stat().st_mode & 0o777 == 0o700
            server.kill()
            await asyncio.Future()

    with pytest.raises(SeatrialError, match="status -9"):
        await use()
    assert not folders[0].exists()


async def test_it_does_not_outlive_a_killed_predictor(models):
    command = [SEATRIAL, "serve", models / "tiny", "--port", "0", "--engine", "vllm"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=os.environ) as predictor:
        try:
            assert predictor.stdout.readline().startswith(b"Serving on")
            (server,) = servers_under(psutil.Process(predictor.pid))
        finally:
            predictor.kill()
    await eventually(lambda: not server.is_running() or server.status() == psutil.STATUS_ZOMBIE)
