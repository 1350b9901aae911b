import pytest

from seatrial_deployment_manager.app import lifespan
from seatrial_deployment_manager.settings import ManagerSettings
from tests.support.services import QUICK, running


@pytest.fixture
def manager(nats_server, tmp_path):
    return lambda **changes: running(
        lifespan, ManagerSettings(**{**QUICK, "model_roots": [tmp_path / "root"], **changes})
    )


@pytest.fixture
async def managed(bus, manager):
    """The bus, with two replicas of the manager on it."""
    async with manager(), manager():
        yield bus
