"""A predictor that starts while its artifact is being written. The test plays the quantizer."""

from contextlib import asynccontextmanager

import psutil
import pytest

import seatrial
from seatrial_common.contract.events import EndpointMoved
from seatrial_common.contract.predict import PredictRequest
from seatrial_common.contract.results import ArtifactExpected, QuantizeResult
from seatrial_deployer.app import lifespan
from seatrial_deployer.settings import DeployerSettings
from seatrial_deployment_manager import app as manager
from seatrial_deployment_manager.settings import ManagerSettings
from seatrial_inference.predict import PredictClient
from seatrial_inference.submissions import request, submit
from seatrial_runtimes.budget import Budget
from seatrial_runtimes.local.runtime import LocalRuntime
from tests.support.artifacts import quantize
from tests.support.platform import worker
from tests.support.services import QUICK, end_stage, running
from tests.support.stack import listener_at, processes_in
from tests.support.waiting import drained, eventually, outcome_of, status_is

BRIEF = {"generation_params": {"best_of": 1, "max_output_tokens": 2}}


@asynccontextmanager
async def platform(hardware_profiles=None, **settings):
    runtime, shared = LocalRuntime(DeployerSettings()), {**QUICK, "hardware_profiles": hardware_profiles or {}}
    try:
        async with (
            running(manager.lifespan, ManagerSettings(**shared, grace_period=0)),
            running(lifespan, DeployerSettings(**shared | {"ack_wait": 10}, **settings)),
        ):
            yield runtime
    finally:
        await runtime.halt()


async def expect(bus, store, repo="a/b", **fields):
    store.ensure_bucket(store.uri(""))
    given = (await submit(bus, {"model_repo": repo, **BRIEF, **fields})).submission_id
    await status_is(bus, given, "pending")
    estimate = QuantizeResult(artifact_uri=store.uri(f"{given}/"), commit=None, profile="s0", source_bytes=2, bytes=1)
    await bus.append_once(ArtifactExpected(submission_id=given, run=1, estimate=estimate))
    return given, estimate


async def names_in(runtime):
    return [each.name for each in await runtime.list_workloads()]


async def claims(bus):
    return [claim.owner.submission_id for pool in await Budget(bus, {}).pools() for claim in pool.claims]


async def test_it_fetches_shards_as_they_are_stored_and_then_serves_as_it_is(bus, store, models, home):
    async with platform() as runtime:
        given, estimate = await expect(bus, store, dedicated=True)
        await eventually(lambda: names_in(runtime))
        made = quantize(models / "tiny", estimate.artifact_uri, shard_bytes=2**16)
        shards = [uri for uri in store.find(made.artifact_uri) if uri.endswith(".safetensors")]
        await eventually(lambda: len(list(home.rglob(".ahead/*.safetensors"))) == len(shards) > 1)
        early = psutil.Process(int((home / "workloads" / "a-b-v1" / "pid").read_text()))
        assert await bus.get(EndpointMoved) is None
        store.delete(shards[0])  # It must not need this again.

        await end_stage(bus, given, "quantize", result=made.model_dump(mode="json"))
        endpoint = (await outcome_of(bus, given, "deploy")).result["endpoint"]
        assert listener_at(endpoint) == early
        async with PredictClient(endpoint, given) as client:
            assert (await client.predict(PredictRequest(chat_history=[]), 60)).response
        await drained(bus, "head-start")
        assert (early.is_running(), await claims(bus)) == (True, [given])

        await request(bus, "teardown", given)
        await status_is(bus, given, "torndown")
        assert (processes_in(home), await claims(bus), store.find(store.uri("servers/"))) == ([], [], [])


async def test_it_takes_only_spare_room_and_gives_it_up_for_a_run_that_waits(bus, store):
    async def both_are_decided():
        consumer = await bus.js.consumer_info("SUBMISSIONS", "head-start")
        return (consumer.num_pending, consumer.num_ack_pending) == (0, 1)

    async with platform(memory_budget="1500MiB") as runtime:
        first, _ = await expect(bus, store, "a/first")
        await eventually(lambda: names_in(runtime))
        second, estimate = await expect(bus, store, "a/second")
        await eventually(both_are_decided)
        assert (await names_in(runtime), await claims(bus)) == (["a-first-v1"], [first])

        await end_stage(bus, second, "quantize", result=estimate.model_dump(mode="json"))
        await drained(bus, "head-start")
        assert "a-first-v1" not in await names_in(runtime)
        assert (await outcome_of(bus, second, "deploy")).reason.code == "object_missing"  # So it had its turn.


async def test_it_ends_with_its_run_or_its_patience(bus, store, home):
    async with platform(hardware_profiles={"hasty": {"base": "cpu", "deadlines": {"deploy": 6}}}) as runtime:
        failing, _ = await expect(bus, store)
        await eventually(lambda: names_in(runtime))
        await end_stage(bus, failing, "quantize", "failed")
        await expect(bus, store, "a/slow", hardware="hasty")
        await drained(bus, "head-start")
        assert (processes_in(home), await claims(bus)) == ([], [])


@pytest.mark.parametrize("why", ["a gate", "GPUs without a budget", "no keys to S3"])
async def test_some_runs_get_none(bus, store, home, why):
    @seatrial.stage("review", after="quantize", gate=why == "a gate")
    async def review(_run):
        return {}

    changes = {"GPUs without a budget": {"num_gpus": 1}, "no keys to S3": {"download": "storage-initializer"}}
    async with platform(hardware_profiles={"cpu": changes.get(why, {})}), worker(review):
        await expect(bus, store)
        await drained(bus, "head-start")
        assert (list(home.glob("workloads/*/")), await claims(bus)) == ([], [])
