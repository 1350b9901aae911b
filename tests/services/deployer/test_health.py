"""A live run's health, with real predictors and a manager."""

import asyncio
import shutil
from contextlib import asynccontextmanager

import psutil
import pytest

from seatrial_common.commands.submissions import submit
from seatrial_common.contract.events import EndpointMoved, HealthChanged
from seatrial_common.errors import OutageError
from seatrial_common.storage.store import Store
from seatrial_deployer import plan
from seatrial_deployer.app import lifespan
from seatrial_deployer.settings import DeployerSettings
from seatrial_deployment_manager import app as manager
from seatrial_deployment_manager.settings import ManagerSettings
from seatrial_runtimes.local import runtime as local
from seatrial_runtimes.local.process import Process
from seatrial_runtimes.local.runtime import LocalRuntime
from tests.support.gateway import HELLO, gateway
from tests.support.services import QUICK, end_stage, running
from tests.support.stack import listener_at, seatrial
from tests.support.waiting import events, eventually, outcome_of, status_is

GIVEN = "a-b_v1"

pytestmark = pytest.mark.usefixtures("store")


@asynccontextmanager
async def deployed(bus, folder):
    """Yields the predictor's process."""
    (store := Store(DeployerSettings())).ensure_bucket(store.uri(""))
    try:
        async with (
            running(manager.lifespan, ManagerSettings(**QUICK)),
            running(lifespan, DeployerSettings(**QUICK, reconcile_interval=0.1, max_attempts=2)),
        ):
            await submit(bus, {"model_repo": "a/b", "generation_params": {"best_of": 1, "max_output_tokens": 2}})
            artifact = {"artifact_uri": str(folder), "commit": None, "profile": "none", "source_bytes": 1, "bytes": 1}
            await end_stage(bus, GIVEN, "quantize", result=artifact)
            await outcome_of(bus, GIVEN, "deploy")
            await end_stage(bus, GIVEN, "stress-check")
            await status_is(bus, GIVEN, "deployed")
            await health_is(bus, "healthy")
            yield listener_at((await bus.get(EndpointMoved)).endpoint)
    finally:
        await LocalRuntime(DeployerSettings()).halt()


async def health_is(bus, wanted):
    async def probe():
        return (health := await bus.get(HealthChanged)) and health.health == wanted

    await eventually(probe)


async def test_a_frozen_predictor_is_reported_refused_and_replaced(bus, models, monkeypatch):
    async def says(status):
        said = await api("POST", f"/models/{GIVEN}/predict", HELLO, status=None)
        return api.status == status and said

    async def is_not_offered():
        return (await api("GET", "/v1/models"))["data"] == []

    monkeypatch.setattr(plan, "STUCK_SECONDS", 3600)
    async with deployed(bus, models / "tiny") as frozen, gateway() as api:
        frozen.suspend()
        await eventually(is_not_offered)
        assert (await says(503))["code"] == "unhealthy"
        for shown in (await api("GET", f"/models/{GIVEN}"), (await api("GET", "/models/"))[GIVEN]):
            assert (shown["status"], shown["health"]) == ("deployed", "unhealthy")
            assert shown["health_reason"]["code"] == "predictor_stuck"
        assert "unhealthy: The predictor does not" in (await asyncio.to_thread(seatrial, "status", GIVEN)).stdout
        assert "deployed  unhealthy" in (await asyncio.to_thread(seatrial, "status")).stdout

        monkeypatch.setattr(plan, "STUCK_SECONDS", 0)
        await eventually(lambda: says(200))
        assert not frozen.is_running()
    told = [(each.health, each.reason and each.reason.code) for each in await events(bus, HealthChanged)]
    assert told[:2] + told[-1:] == [("healthy", None), ("unhealthy", "predictor_stuck"), ("healthy", None)]


@pytest.mark.parametrize("step", ["_follow", "inspect_service"], ids=["loading", "just loaded"])
async def test_a_predictor_that_freezes_before_it_is_deployed_is_replaced(bus, models, home, monkeypatch, step):
    frozen, usual = [], getattr(LocalRuntime, step)

    async def freezing(runtime, name, *arguments, **options):
        process = Process(home / "workloads" / name)
        if not frozen and process.alive and await eventually(lambda: process.pid):
            frozen.append(psutil.Process(process.pid))
            frozen[0].suspend()
            monkeypatch.setattr(local, "_SILENT_SECONDS", 1)
        elif frozen and not frozen[0].is_running():
            monkeypatch.setattr(local, "_SILENT_SECONDS", 60)
        return await usual(runtime, name, *arguments, **options)

    monkeypatch.setattr(LocalRuntime, step, freezing)
    monkeypatch.setattr(plan, "STUCK_SECONDS", 0)
    async with deployed(bus, models / "tiny") as second:
        assert (frozen[0].is_running(), second.is_running()) == (False, True)


@pytest.mark.parametrize("outages", [0, 5])
async def test_one_that_cannot_come_back_becomes_inactive_and_an_outage_is_no_try(
    bus, models, tmp_path, monkeypatch, outages
):
    starts, start = [], LocalRuntime.ensure_service

    async def counted(runtime, *arguments):
        starts.append(runtime)
        if len(starts) <= outages:
            raise OutageError("store_unreachable", "S3 is away.", "")
        return await start(runtime, *arguments)

    async with deployed(bus, folder := shutil.copytree(models / "tiny", tmp_path / "tiny")) as process:
        monkeypatch.setattr(LocalRuntime, "ensure_service", counted)
        shutil.rmtree(folder)
        process.kill()
        reason = (await status_is(bus, GIVEN, "inactive")).reason
    assert (reason.code, reason.fault, len(starts)) == ("unrecoverable", "platform", outages + 2)
    assert "config.json is missing" in reason.message
