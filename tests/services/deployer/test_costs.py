from types import SimpleNamespace

import pytest

from seatrial_common.contract.aliases import Alias
from seatrial_common.contract.usage import UsageQuery
from seatrial_common.queries.usage import read_usage
from seatrial_common.records.indexes import AliasNames
from seatrial_deployer.costs import CostMeter
from seatrial_deployer.settings import DeployerSettings
from tests.services.deployer.test_plan import server_with
from tests.support.services import accept


@pytest.mark.parametrize("replicas", [3, 0])
async def test_a_servers_hours_are_shared_among_its_runs_and_their_aliases(bus, replicas):
    for name in ("model_v1", "model_v2"):
        await accept(bus, name, hardware="gpu", developer_uid="ann")
    await bus.append_once(server := server_with("model_v1", "model_v2"))
    await bus.append_once(AliasNames(names=["prod", "test"]))
    for name in ("prod", "test"):
        move = {"action": "promoted", "reason": {"code": "planted", "message": "Planted."}, "cause_seq": 1}
        await bus.append_once(Alias(name=name, submission_id="model_v2", **move))

    async def list_workloads():
        return [SimpleNamespace(kind="service", name=server.name, owner=server.spec.owner)]

    async def inspect_service(_name):
        return SimpleNamespace(replicas=replicas)

    runtime = SimpleNamespace(list_workloads=list_workloads, inspect_service=inspect_service)
    settings = DeployerSettings(hardware_profiles={"gpu": {"num_gpus": 2, "price_per_hour": 10}})
    for _restart in range(2):
        await CostMeter(bus, runtime, settings).count(hours=0.5)
    rows = (await read_usage(bus, UsageQuery())).rows
    shares = [("model_v1", None, 3, 15), ("model_v2", "prod", 1.5, 7.5), ("model_v2", "test", 1.5, 7.5)]
    assert [(row.submission_id, row.alias, row.gpu_hours, row.cost) for row in rows] == (shares if replicas else [])
