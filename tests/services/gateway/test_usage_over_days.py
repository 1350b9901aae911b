"""Usage and GPU hours over several days, from the gateways' and the deployer's meters to the report."""

from datetime import datetime
from types import SimpleNamespace

import pytest

from seatrial_common.messaging import meter
from seatrial_deployer.costs import CostMeter
from seatrial_deployer.settings import DeployerSettings
from tests.services.deployer.test_plan import server_with
from tests.support.gateway import ANN, BO, HELLO, KEYS, ROOT, gateway

PERIOD = "since=2026-02-27T00:00:00Z&until=2026-03-03T00:00:00Z"


@pytest.fixture
def set_clock(monkeypatch):
    return lambda time: monkeypatch.setattr(meter, "now", lambda: datetime.fromisoformat(f"2026-{time}Z"))


async def table(api, query, *columns):
    rows = (await api("GET", f"/usage?{query}", headers=ROOT))["rows"]
    return [tuple(row[column] for column in columns) for row in rows]


async def test_days_end_at_midnight_utc_on_every_replica(model, set_clock):
    named, _ = await model("a/a")
    times = {
        "02-27T12:00:00": 1,
        "02-28T23:59:59.999999": 2,
        "03-01T00:00:00": 3,
        "03-01T00:59:59": 1,
        "03-02T23:30:00": 1,
    }
    async with gateway(**KEYS) as one, gateway(**KEYS) as two:
        for time, requests in times.items():
            set_clock(time)
            for api in [one, two] * requests:
                await api("POST", f"/models/{named}/predict", HELLO, ROOT)
    async with gateway(**KEYS) as api:
        days = await table(api, f"{PERIOD}&by=day", "day", "requests", "completion_tokens")
        assert days == [("2026-02-27", 2, 2), ("2026-02-28", 4, 4), ("2026-03-01", 8, 8), ("2026-03-02", 2, 2)]
        for period, expected in (
            ("since=2026-02-28T00:00:00Z&until=2026-03-01T00:00:00Z", [("2026-02-28", 4)]),
            ("since=2026-03-01T00:00:00Z&until=2026-03-02T00:00:00Z", [("2026-03-01", 8)]),
            ("since=2026-02-28T18:30:00-05:00&until=2026-02-28T19:30:00-05:00", [("2026-02-28", 4), ("2026-03-01", 8)]),
        ):
            assert await table(api, f"{period}&by=day", "day", "requests") == expected


async def test_gpu_hours_go_to_each_days_callers_and_an_idle_day_to_nobody(managed, model, set_clock):
    named, _ = await model("a/a", hardware="gpu")
    await managed.append_once(server_with(named))

    async def list_workloads():
        return []

    async def inspect_service(_name):
        return SimpleNamespace(replicas=2)

    runtime = SimpleNamespace(list_workloads=list_workloads, inspect_service=inspect_service)
    settings = DeployerSettings(hardware_profiles={"gpu": {"num_gpus": 2, "price_per_hour": 10}})
    costs = CostMeter(managed, runtime, settings)
    async with gateway(**KEYS) as api:
        for time, keys in (("02-28T23:59:00", [ANN, BO, BO, BO]), ("03-01T00:01:00", [ANN]), ("03-02T08:00:00", [])):
            set_clock(time)
            for key in keys:
                await api("POST", f"/models/{named}/predict", HELLO, key)
            await costs.count(hours=1)
        assert await table(api, f"{PERIOD}&by=day,caller", "day", "caller", "gpu_hours", "cost") == [
            ("2026-02-28", "ann", 1, 5),
            ("2026-02-28", "bo", 3, 15),
            ("2026-03-01", "ann", 4, 20),
            ("2026-03-02", None, 4, 20),
        ]
        assert await table(api, f"{PERIOD}&by=submission", "submission_id", "gpu_hours", "cost") == [(named, 12, 60)]
