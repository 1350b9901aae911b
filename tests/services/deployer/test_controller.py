"""The server controller under races and full budgets, seen through public events and the runtime's calls."""

import asyncio
from functools import wraps

import pytest
from nats.js import JetStreamContext

from seatrial_common.contract.submission import Submission
from seatrial_common.errors import NotReadyError
from seatrial_common.messaging.bus import Bus
from seatrial_common.messaging.leases import Lease
from seatrial_common.messaging.subscriptions import RetryAfter
from seatrial_common.queries.servers import all_servers
from seatrial_common.records.servers import Phase
from seatrial_common.stages.run import Run
from seatrial_common.stages.waking import kept_awake
from seatrial_deployer import plan
from seatrial_deployer.controller import Controller, lease_key
from seatrial_deployer.settings import DeployerSettings
from seatrial_deployer.stages import Deployments
from seatrial_runtimes.budget import Budget
from seatrial_runtimes.kubernetes.names import owner_labels, workload_from
from seatrial_runtimes.port import environment
from tests.support.waiting import drained, eventually, outcome_of

DROWSY = {"hardware_profiles": {"cpu": {"sleep_after": 0.2}}}
ROOM_FOR_ONE = {"memory_budget": "1500MiB"}
LONG_IDLE = 3600


@pytest.fixture(autouse=True)
def short_least_idle_time(monkeypatch):
    monkeypatch.setattr(plan, "LEAST_IDLE_SECONDS", 0.5)


async def stage_of(world, name):
    return Run(world.bus, DeployerSettings(), await world.bus.get(Submission, submission_id=name), 1, "stress-check")


async def fall_asleep(world, name, server):
    world.runtime.idle_seconds[server] = LONG_IDLE
    await world.health_is(name, "asleep")
    await eventually(lambda: server not in world.runtime.specs)


async def queue_is(world, length):
    async def probe():
        return sum(len(pool.queue) for pool in await Budget(world.bus, {}).pools()) == length

    await eventually(probe, 30)


async def reconciled_again(world, server):
    """Returns once the controller has looked at the server several times more, or has stopped it."""
    looks, check = [], world.runtime.inspect_service

    async def counted(name):
        looks.append(name)
        return await check(name)

    world.runtime.inspect_service = counted
    await eventually(lambda: looks.count(server) >= 8 or server not in world.runtime.specs, 30)
    world.runtime.inspect_service = check


async def one_awake_and_two_asleep(world):
    """Deploys three models in room for one, and wakes the oldest."""
    servers = {}
    for name in ("a_v1", "b_v1", "c_v1"):
        servers[name] = await world.deploy(name, dedicated=True)
        world.runtime.idle_seconds[servers[name]] = LONG_IDLE
    await world.wake("a_v1")
    await world.health_is("a_v1", "healthy")
    return servers


async def test_servers_wake_in_the_order_in_which_they_began_to_wait(world):
    async with world.deployer(**ROOM_FOR_ONE):
        servers = await one_awake_and_two_asleep(world)
        for length, name in enumerate(("c_v1", "b_v1"), 1):
            await world.wake(name)
            await queue_is(world, length)
        world.runtime.calls.clear()
        world.runtime.idle_seconds[servers["a_v1"]] = LONG_IDLE
        started = await eventually(lambda: [name for call, name in world.runtime.calls if call == "start"])
    assert started == [servers["c_v1"]]


async def test_wake_requests_do_not_pile_up_while_a_server_waits_for_room(world):
    async with world.deployer(**ROOM_FOR_ONE):
        await one_awake_and_two_asleep(world)
        await world.wake("b_v1")
        await queue_is(world, 1)
        before = await world.bus.end_of("SUBMISSIONS")
        for _ in range(5):
            with pytest.raises(NotReadyError):
                async with kept_awake(await stage_of(world, "b_v1")):
                    pass
        assert await world.bus.end_of("SUBMISSIONS") == before
        for _ in range(20):
            await world.wake("b_v1")
        await drained(world.bus, "wake")
        assert await world.health("b_v1") == "asleep"


async def test_a_server_that_a_stage_has_woken_stays_awake_until_the_stage_has_used_it(world):
    async with world.deployer(**DROWSY):
        await fall_asleep(world, "a_v1", server := await world.deploy("a_v1"))
        with pytest.raises(NotReadyError):
            async with kept_awake(await stage_of(world, "a_v1")):
                pass
        await world.health_is("a_v1", "healthy")
        world.runtime.idle_seconds[server] = LONG_IDLE
        await reconciled_again(world, server)
        async with kept_awake(await stage_of(world, "a_v1")):
            assert server in world.runtime.endpoints
        await world.health_is("a_v1", "asleep")


async def test_a_stage_that_begins_just_as_its_server_is_put_to_sleep_keeps_it_awake(world, monkeypatch):
    has_decided, has_begun, publish = asyncio.Event(), asyncio.Event(), JetStreamContext.publish

    async def store_the_sleep_late(js, subject, payload=b"", **options):
        if subject.startswith("seatrial.control.server") and b'"asleep"' in payload:
            has_decided.set()
            await has_begun.wait()
        return await publish(js, subject, payload, **options)

    monkeypatch.setattr(JetStreamContext, "publish", store_the_sleep_late)
    async with world.deployer(**DROWSY):
        server = await world.deploy("a_v1")
        world.runtime.idle_seconds[server] = LONG_IDLE
        await has_decided.wait()
        async with kept_awake(await stage_of(world, "a_v1")):
            has_begun.set()
            await reconciled_again(world, server)
            assert (await world.health("a_v1"), server in world.runtime.endpoints) == ("healthy", True)


async def test_a_server_is_not_deleted_while_it_is_being_started_and_teardown_does_not_wait_for_the_start(world):
    async with world.deployer(), world.deployer():
        server = await world.deploy("a_v1")
        world.runtime.may_start.clear()
        world.runtime.calls.clear()
        await world.runtime.crash(server)
        await eventually(lambda: world.runtime.calls)
        await world.tear_down("a_v1")
        assert [call for call, _ in world.runtime.calls] == ["start", "interrupted", "delete"]
    assert (await all_servers(world.bus), world.store.find(world.store.uri("servers/"))) == ([], [])


async def test_runs_that_come_together_share_one_server_that_names_none_of_them(world):
    names = ["secret_v1", "secret_v2", "secret_v3"]
    async with world.deployer(), world.deployer():
        (server,) = set(await asyncio.gather(*map(world.deploy, names)))
    (spec,) = world.runtime.specs.values()
    labels = owner_labels(spec.name, spec.owner, DeployerSettings())
    assert "secret" not in str([server, labels, environment(spec)])
    assert workload_from("service", labels).owner == spec.owner
    assert (await outcome_of(world.bus, "secret_v2", "deploy")).result["name"] == "secret-v2"


async def test_an_idle_server_costs_the_same_reads_with_one_run_and_with_many(world):
    async def requests_of_one_look():
        async with Lease(world.bus, lease_key(server)).when_free(0.1):
            pass  # A deployer that was stopped as it took or released the lease has left it to expire.
        settings = DeployerSettings(hardware_profiles={"cpu": {"sleep_after": 900}})
        async with Bus.connect(settings, "counted") as bus:
            controller = Controller(bus, world.runtime, Budget(bus, {}), world.store, settings)
            before = bus.client.stats["out_msgs"]
            assert (await controller.reconcile(server)).seconds == settings.reconcile_interval
            return bus.client.stats["out_msgs"] - before

    async with world.deployer():
        server = await world.deploy("model_v1")
    alone = await requests_of_one_look()
    async with world.deployer():
        await asyncio.gather(*(world.deploy(f"model_v{number}") for number in range(2, 13)))
        await drained(world.bus, "deploy")
        consumers = await world.bus.js.consumers_info("SUBMISSIONS")
        assert not [each.name for each in consumers if each.num_ack_pending and each.name != "tokens"]
    (record,) = await all_servers(world.bus)
    assert (len(record.status.published), record.status.phase) == (12, Phase.RUNNING)
    assert await requests_of_one_look() == alone > 0


async def test_a_deploy_that_resumes_after_its_server_has_gone_to_sleep_wakes_the_server(world, monkeypatch):
    is_loaded, deploy = asyncio.Event(), Deployments.deploy

    @wraps(deploy)
    async def stop_before_the_outcome(deployments, run):
        if isinstance(result := await deploy(deployments, run), RetryAfter):  # The controller had the server's lease.
            return result
        is_loaded.set()
        return await asyncio.Future()

    with monkeypatch.context() as patched:
        patched.setattr(Deployments, "deploy", stop_before_the_outcome)
        async with world.deployer(**DROWSY):
            await world.submit("a_v1")
            await is_loaded.wait()
            (server,) = world.runtime.specs
            await fall_asleep(world, "a_v1", server)
    async with world.deployer():
        assert (await outcome_of(world.bus, "a_v1", "deploy")).outcome == "completed"
        assert server in world.runtime.endpoints
