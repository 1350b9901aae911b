"""A script stands in for nvidia-smi, and prints what `--format=csv,noheader,nounits` does."""

import asyncio
import os
from dataclasses import replace

import pytest

from seatrial_common.contract.hardware import resolve_profiles
from seatrial_common.errors import NotReadyError
from seatrial_runtimes.gpus import compute_capability, gpu_budgets, gpu_memory
from seatrial_runtimes.local.runtime import LocalRuntime
from seatrial_runtimes.settings import RuntimeSettings
from tests.support.releases import ROOT
from tests.support.runtime_contract import ignore, job, starts
from tests.support.waiting import eventually


@pytest.fixture(autouse=True)
def _three_gpus(tmp_path, monkeypatch):
    rows = "".join(f"{index}, GPU-{name}, 24564, 8.9\n" for index, name in enumerate("abc"))
    (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\nprintf '{rows}'\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)


async def test_each_workload_gets_its_own_until_it_ends(tmp_path):
    runtime = LocalRuntime(RuntimeSettings(home=tmp_path / "home"))

    async def run(name, gpus, held=False):
        hardware = resolve_profiles({"gpu": {"job": {"num_gpus": gpus}}})["gpu"]
        return (await runtime.run_job(replace(job(tmp_path, held=held), name=name, hardware=hardware), ignore))["gpus"]

    first = asyncio.create_task(run("first", 2, held=True))
    await eventually((tmp_path / "starts").exists)
    assert await run("idle", 0) == await run("second", 1) == "GPU-c"
    with pytest.raises(NotReadyError, match="needs 2 GPUs"):
        await run("third", 2)
    (tmp_path / "go").touch()
    assert await first == "GPU-a,GPU-b"
    await runtime.halt()
    assert (await run("third", 2), starts(tmp_path)) == ("GPU-a,GPU-b", 4)


def test_a_pool_has_the_gpus_that_the_stack_may_see(monkeypatch):
    assert gpu_budgets(RuntimeSettings()) == {"default": 3}
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "2, GPU-a")
    assert gpu_budgets(RuntimeSettings()) == {"default": 2}
    assert gpu_budgets(RuntimeSettings(gpu_budgets={"default": 1})) == {"default": 1}
    assert gpu_budgets(RuntimeSettings(runtime="kubernetes")) == {}


@pytest.mark.parametrize(
    ("runtime", "profile", "size"),
    [
        ("local", {}, 24564 * 2**20),
        ("kubernetes", {}, None),
        ("kubernetes", {"gpu_type": "NVIDIA-L40S"}, 48 * 2**30),
        ("kubernetes", {"gpu_type": "NVIDIA-A100-SXM4-80GB-MIG-1g.10gb"}, 10 * 2**30),
        ("kubernetes", {"gpu_type": "unheard-of"}, None),
        ("kubernetes", {"gpu_type": "NVIDIA-L40S", "gpu_memory": "45Gi"}, 45 * 2**30),
    ],
)
def test_a_gpus_memory(runtime, profile, size):
    settings = RuntimeSettings(runtime=runtime, hardware_profiles={"gpu": profile})
    assert gpu_memory(settings.profiles["gpu"], settings) == size


@pytest.mark.parametrize(
    ("runtime", "profile", "capability"),
    [
        ("local", {}, 8.9),
        ("kubernetes", {}, None),
        ("kubernetes", {"gpu_type": "NVIDIA-A100-SXM4-80GB"}, 8.0),
        ("kubernetes", {"gpu_type": "NVIDIA-A10G"}, 8.6),
        ("kubernetes", {"gpu_type": "NVIDIA-RTX-PRO-6000-Blackwell-Server-Edition"}, 12.0),
        ("kubernetes", {"gpu_type": "unheard-of", "compute_capability": 10.3}, 10.3),
    ],
)
def test_a_gpus_compute_capability(runtime, profile, capability):
    settings = RuntimeSettings(runtime=runtime, hardware_profiles={"gpu": profile})
    assert compute_capability(settings.profiles["gpu"], settings) == capability
