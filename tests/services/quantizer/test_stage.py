import pytest

from seatrial_common.attempts import Attempts
from seatrial_common.contract.events import Progress
from seatrial_quantizer.app import wire
from seatrial_quantizer.settings import QuantizerSettings
from tests.support.services import QUICK, accept, running, set_status
from tests.support.stack import seatrial
from tests.support.waiting import drained, eventually, outcome_of


@pytest.fixture
async def quantizer(bus, store, hub, models):
    hub.repos["org/model"] = models / "tiny"
    async with running(wire, QuantizerSettings(**QUICK, max_attempts=2)):
        yield


async def test_a_missing_repo_fails_at_its_first_try_with_a_remedy(quantizer, bus, hub):
    await accept(bus, model_repo="org/typo")
    reason = (await outcome_of(bus, "model_v1", "quantize")).reason
    assert (reason.code, reason.fault) == ("repo_not_found", "submission")
    assert "spelling" in reason.remedy
    assert [path for path in hub.requests if "typo" in path] == ["/api/models/org/typo"]


async def test_a_hub_outage_pauses_the_stage_and_a_redeploy_reuses_the_artifact(quantizer, bus, hub, store, home):
    hub.down = True
    uid = (await accept(bus)).uid
    await eventually(lambda: len(hub.requests) > 2)
    assert "outage" in [each.event.waiting async for each in bus.history(Progress)]
    store.ensure_bucket(store.uri(""))
    store.put(store.uri(f"artifacts/model-v1-{uid}/abandoned/cpu/config.json"), b"{}")
    hub.down = False
    first = (await outcome_of(bus, "model_v1", "quantize")).result
    assert (await bus.get(Attempts)).failures == 0

    await set_status(bus, "model_v1", "pending", run=2)
    assert (await outcome_of(bus, "model_v1", "quantize", run=2)).result == {**first, "reused": True}
    await drained(bus, "quantize")
    assert first["artifact_uri"].endswith("/cpu/")
    assert store.find(store.uri("")) == store.find(first["artifact_uri"]) != []
    assert list((home / "workloads").glob("*/")) == []


async def test_a_private_repo_is_read_with_a_named_secret(quantizer, bus, hub):
    hub.tokens["org/model"] = "a-private-token"
    seatrial("secret", "set", "mine", input="a-private-token\r\n")
    await accept(bus, hf_token_secret="mine")
    assert (await outcome_of(bus, "model_v1", "quantize")).outcome == "completed"
