from contextlib import AsyncExitStack

import pytest

from seatrial_deployment_manager.app import lifespan
from seatrial_deployment_manager.settings import ManagerSettings
from tests.support.gateway import deploy, gateway
from tests.support.predictors import reply, scripted
from tests.support.services import QUICK, running


@pytest.fixture
def rules():
    return {}


@pytest.fixture
async def managed(bus, rules):
    async with running(lifespan, ManagerSettings(**QUICK, **rules)):
        yield bus


@pytest.fixture
async def api(managed):
    async with gateway(hardware_profiles={"gpu": {"mesh_timeout": 0.5}}) as client:
        yield client


@pytest.fixture
async def model(managed):
    """Deploys a scripted model that by default says its own repo. Gives its id and the bodies that it gets."""
    async with AsyncExitStack() as stack:

        async def start(repo, answer=None, **fields):
            async def say_the_repo(*_):
                return reply(repo)

            endpoint, bodies = await stack.enter_async_context(scripted(answer or say_the_repo))
            return await deploy(managed, repo, endpoint, **fields), bodies

        yield start
