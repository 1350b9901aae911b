from contextlib import asynccontextmanager, nullcontext

import pytest

from seatrial_common.contract.events import HealthChanged, Released, Wake
from seatrial_deployer import app
from seatrial_deployer.settings import DeployerSettings
from tests.support.fake_runtime import FakeRuntime
from tests.support.services import QUICK, accept, end_stage, running, set_status
from tests.support.waiting import eventually, outcome_of

ARTIFACT = {"artifact_uri": "s3://b/a/", "commit": None, "profile": "s0", "source_bytes": 2, "bytes": 1}


class World:
    """The real deployer on real NATS and S3, with a fake runtime. The test plays the other services."""

    def __init__(self, bus, store):
        self.bus, self.store, self.runtime = bus, store, FakeRuntime()

    @asynccontextmanager
    async def deployer(self, **settings):
        async with running(app.lifespan, DeployerSettings(**{**QUICK, "reconcile_interval": 0.05, **settings})):
            yield

    async def submit(self, name, **fields):
        accepted = await accept(self.bus, name, **fields)
        await end_stage(self.bus, name, "quantize", result=ARTIFACT)
        return accepted

    async def deploy(self, name, **fields):
        """Returns the name of the run's server."""
        await self.submit(name, **fields)
        outcome = await outcome_of(self.bus, name, "deploy")
        assert outcome.outcome == "completed", outcome.reason
        await self.health_is(name, "healthy")
        return outcome.result["server"]

    async def release(self, name):
        await set_status(self.bus, name, "inactive")
        await self.bus.append_once(Released(submission_id=name, run=1))

    async def tear_down(self, name):
        await self.release(name)
        assert (await outcome_of(self.bus, name, "teardown")).outcome == "completed"

    async def wake(self, name):
        await self.bus.send(Wake.at(submission_id=name, run=1), {"submission_id": name, "run": 1})

    async def health(self, name):
        return (event := await self.bus.get(HealthChanged, submission_id=name, run=1)) and event.health

    async def health_is(self, name, wanted):
        async def probe():
            return await self.health(name) == wanted

        await eventually(probe, 30)


@pytest.fixture
async def world(bus, store, monkeypatch):
    store.ensure_bucket(store.uri(""))
    world = World(bus, store)
    monkeypatch.setattr(app, "open_runtime", lambda _: nullcontext(world.runtime))
    yield world
    for name in list(world.runtime.specs):
        await world.runtime.crash(name)
