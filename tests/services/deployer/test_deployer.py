import os
import signal
from dataclasses import replace

import pytest

from seatrial_common.contract.events import EndpointMoved, Released, StageName
from seatrial_common.contract.hardware import BUILT_IN
from seatrial_deployer.app import lifespan
from seatrial_deployer.settings import DeployerSettings
from seatrial_deployer.sweep import Ownership, Sweeper, reason_to_halt
from seatrial_inference.predict import PredictClient
from seatrial_runtimes.budget import Budget
from seatrial_runtimes.local.runtime import LocalRuntime
from seatrial_runtimes.port import JobSpec
from seatrial_runtimes.specs import workload_of
from tests.support.job import Script
from tests.support.runtime_contract import ignore
from tests.support.services import QUICK, accept, end_stage, running, set_status, submission
from tests.support.stack import processes_in
from tests.support.waiting import eventually, outcome_of


@pytest.fixture
async def runtime(monkeypatch, pytestconfig):
    monkeypatch.setenv("PYTHONPATH", str(pytestconfig.rootpath))
    local = LocalRuntime(DeployerSettings())
    yield local
    await local.halt()


async def test_a_dead_predictor_comes_back_until_its_run_is_released(bus, runtime, models, home):
    async def answers():
        async with PredictClient((await bus.get(EndpointMoved)).endpoint) as client:
            return await client.is_ready()

    async with running(lifespan, DeployerSettings(**QUICK, reconcile_interval=0.1)):
        await accept(bus, dedicated=True)
        result = {
            "artifact_uri": str(models / "tiny"),
            "commit": None,
            "profile": "none",
            "source_bytes": 1,
            "bytes": 1,
        }
        await end_stage(bus, "model_v1", "quantize", result=result)
        assert (await outcome_of(bus, "model_v1", "deploy")).result["name"] == "model-v1"

        pid = home / "workloads" / "model-v1" / "pid"
        os.kill(first := int(pid.read_text()), signal.SIGKILL)
        await eventually(lambda: pid.exists() and pid.read_text().strip() not in ("", str(first)))
        await eventually(answers)

        await set_status(bus, "model_v1", "inactive")
        await bus.append_once(Released(submission_id="model_v1", run=1))
        assert (await outcome_of(bus, "model_v1", "teardown")).outcome == "completed"
        assert processes_in(home) == []


async def test_the_sweep_removes_an_orphan_unless_the_stream_is_new(bus, runtime, tmp_path):
    live, orphan, stranger = await accept(bus, "live_v1"), await accept(bus, "orphan_v1"), submission("stranger_v1")
    await end_stage(bus, "orphan_v1", "quantize")
    jobs = [workload_of(each, 1, StageName.QUANTIZE) for each in (live, orphan, stranger)]
    for job in jobs:
        what = {"module": "tests.support.job", "input": Script(folder=tmp_path)}
        await runtime.run_job(JobSpec(name=job.name, owner=job.owner, hardware=BUILT_IN["cpu"], **what), ignore)

    await Sweeper(bus, runtime, Budget(bus, {})).sweep()
    assert await runtime.list_workloads() == jobs

    await runtime.delete(jobs[2])
    await Sweeper(bus, runtime, Budget(bus, {})).sweep()
    assert await runtime.list_workloads() == jobs[:1]


@pytest.mark.parametrize(("owned", "orphaned", "halts"), [(0, 3, False), (1, 4, True), (10, 10, False), (9, 10, True)])
def test_the_sweep_halts_at_an_implausible_share(owned, orphaned, halts):
    assert bool(reason_to_halt([Ownership.OWNED] * owned + [Ownership.ORPHANED] * orphaned)) == halts


async def test_the_sweep_removes_a_shared_server_only_if_the_stream_has_known_it(world):
    async with world.deployer():
        server = await world.deploy("model_v1")
        spec = world.runtime.specs[server]
        await Sweeper(world.bus, world.runtime, Budget(world.bus, {})).sweep()
        assert list(world.runtime.specs) == [server]
        await world.tear_down("model_v1")
    stranger = replace(spec, name="server-stranger", owner=spec.owner.model_copy(update={"uid": "stranger"}))
    for left_over, kept in ((spec, []), (stranger, ["server-stranger"])):
        await world.runtime.ensure_service(left_over, ignore)
        await Sweeper(world.bus, world.runtime, Budget(world.bus, {})).sweep()
        assert list(world.runtime.specs) == kept
