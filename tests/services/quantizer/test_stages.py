"""The quantizer on the bus: once for each artifact, its fidelity, its mirror and its removal."""

import asyncio
import json
import re
import shutil
from contextlib import asynccontextmanager
from datetime import timedelta

import pytest

from seatrial_common.commands.submissions import submit
from seatrial_common.contract.aliases import Alias
from seatrial_common.contract.events import Outcome, Progress, Reason, StageName
from seatrial_common.contract.hardware import BUILT_IN
from seatrial_common.records.attempts import Attempts
from seatrial_common.records.indexes import AliasNames
from seatrial_deployer import app as deployer
from seatrial_deployer.settings import DeployerSettings
from seatrial_deployment_manager import app as manager
from seatrial_deployment_manager.settings import ManagerSettings
from seatrial_quantizer.app import lifespan
from seatrial_quantizer.gc.collection import collect
from seatrial_quantizer.preflight import memory
from seatrial_quantizer.preflight.checks import run_preflight
from seatrial_quantizer.request import QuantizeRequest
from seatrial_quantizer.settings import QuantizerSettings
from seatrial_quantizer.stages import quantize
from seatrial_quantizer.stages.specs import quantize_request
from seatrial_runtimes.local.runtime import LocalRuntime
from tests.support.artifacts import configure
from tests.support.hub import COMMIT
from tests.support.services import NO_REDELIVERY, QUICK, accept, end_stage, running, set_status, submission
from tests.support.stack import seatrial
from tests.support.waiting import drained, events, eventually, outcome_of, status_is


@pytest.fixture
def quantizer(bus, store, hub, models):
    hub.repos["org/model"] = models / "tiny"

    @asynccontextmanager
    async def start(**settings):
        try:
            async with running(lifespan, QuantizerSettings(**QUICK | settings, max_attempts=2)):
                yield
        finally:
            await LocalRuntime(QuantizerSettings()).halt()

    return start


async def quantized(bus, name, run=1):
    outcome = await outcome_of(bus, name, "quantize", run)
    assert outcome.result, outcome.reason
    return outcome.result


async def gc(*options):
    found = json.loads((await asyncio.to_thread(seatrial, "gc", "--json", *options)).stdout)
    return sorted(each["kind"] for each in found)


async def test_a_missing_repo_fails_at_its_first_try_with_a_remedy(quantizer, bus, hub):
    async with quantizer():
        await accept(bus, model_repo="org/typo")
        reason = (await outcome_of(bus, "model_v1", "quantize")).reason
    assert (reason.code, reason.fault) == ("repo_not_found", "submission")
    assert "spelling" in reason.remedy
    assert [path for path in hub.requests if "typo" in path] == ["/api/models/org/typo"]


async def test_an_outage_pauses_the_stage_and_a_redeploy_keeps_the_commit(quantizer, bus, hub, store, home):
    hub.down = True
    async with quantizer():
        uid = (await accept(bus)).uid
        await eventually(lambda: _said(bus, "model_v1", "The Hub is not answering"))
        assert "outage" in [each.waiting for each in await events(bus, Progress)]
        store.ensure_bucket(store.uri(""))
        store.put(store.uri(f"artifacts/model-v1-{uid}/abandoned/cpu/config.json"), b"{}")
        hub.down = False
        first = await quantized(bus, "model_v1")
        assert (await bus.get(Attempts, consumer="ready-quantize")).failures == 0

        hub.commit = "1" * 40
        await set_status(bus, "model_v1", "pending", run=2)
        assert await quantized(bus, "model_v1", run=2) == {**first, "reused": True}
        await drained(bus, "quantize")
    assert first["artifact_uri"].endswith("/cpu/")
    assert store.find(store.uri("")) == store.find(first["artifact_uri"]) != []
    assert list((home / "workloads").glob("*/")) == []


async def test_a_repo_that_the_hub_fails_on_fails_in_the_end_and_holds_up_no_other(quantizer, bus, hub):
    hub.broken = {"org/broken"}
    async with quantizer(quantize_slots=1):
        await accept(bus, "broken_v1", model_repo="org/broken")
        await accept(bus, "fine_v1")
        await quantized(bus, "fine_v1")
        reason = (await outcome_of(bus, "broken_v1", "quantize")).reason
    assert (reason.code, reason.fault) == ("repo_unavailable", "platform")


async def test_a_damaged_artifact_is_made_again_and_a_sound_one_is_not(quantizer, bus, store):
    def flipped(data):
        return data[:-1] + bytes([data[-1] ^ 255])

    async def rot(shard):
        """Bytes that change in place leave no trace in a listing, and only a predictor finds them."""
        store.put(shard, flipped(store.get(shard)))
        store.put(manifest := shard.rpartition("/")[0] + "/manifest.json", store.get(manifest))
        async with running(deployer.lifespan, DeployerSettings(**QUICK, max_attempts=1)):
            assert (await outcome_of(bus, "model_v1", "deploy", run)).reason.code == "artifact_corrupt"

    harms = [
        (lambda shard: asyncio.to_thread(store.put, shard, store.get(shard)), True),
        (lambda shard: asyncio.to_thread(store.remove, shard), False),
        (lambda shard: asyncio.to_thread(store.put, shard, flipped(store.get(shard))), False),
        (rot, False),
    ]
    async with quantizer():
        await accept(bus, fidelity=False)
        uri = (await quantized(bus, "model_v1"))["artifact_uri"]
        for run, (harm, reused) in enumerate(harms, 1):
            await harm(uri + "model-00001-of-00001.safetensors")
            await set_status(bus, "model_v1", "pending", run=run + 1)
            result = await quantized(bus, "model_v1", run + 1)
            assert (result["reused"], result["artifact_uri"] == uri) == (reused, reused)
            uri = result["artifact_uri"]


async def test_two_at_once_and_a_later_one_do_the_work_once_until_gc(quantizer, bus, hub, store):
    async def end(name):
        await set_status(bus, name, "torndown")
        await end_stage(bus, name, "teardown")

    async with quantizer(**NO_REDELIVERY), quantizer(**NO_REDELIVERY):
        await asyncio.gather(accept(bus, "a_v1"), accept(bus, "b_v1"))
        results = [await quantized(bus, name) for name in ("a_v1", "b_v1")]
        await accept(bus, "c_v1", generation_params={"best_of": 2})
        results.append(await quantized(bus, "c_v1"))
        assert sorted(each["reused"] for each in results) == [False, True, True]
        assert len({each["artifact_uri"] for each in results}) == 1
        assert hub.weight_bytes_sent() < 1.1 * results[0]["source_bytes"]
        await drained(bus, "quantize")

        late = f"artifacts/c-v1-{(await accept(bus, 'c_v1', 'deployed')).uid}/late/cpu/model.safetensors"
        store.start_upload(store.uri(late))
        store.put(stranger := store.uri("artifacts/stranger-v1-0123/attempt/cpu/manifest.json"), b"{}")
        for name in ("a_v1", "b_v1"):
            await end(name)
        assert await gc() == ["abandoned", "unknown"]
        await end("c_v1")
        assert await gc("--dry-run") == await gc() == ["unknown", "unused"]
        assert [each.uri for each in store.objects_and_uploads(store.uri(""))] == [stranger]

        hub.commit = "1" * 40
        await set_status(bus, "a_v1", "pending", run=2)
        again = await quantized(bus, "a_v1", run=2)
        assert (again["reused"], again["commit"]) == (False, COMMIT)


async def test_gc_spares_what_an_alias_would_roll_back_to(quantizer, bus, store):
    async def point(**fields):
        why = Reason(code="promoted", message="Promoted.", remedy="")
        await bus.put(Alias(name="prod", submission_id="b_v1", action="promoted", reason=why, cause_seq=1, **fields))

    async with quantizer():
        await accept(bus, "a_v1")
        await quantized(bus, "a_v1")
        await drained(bus, "quantize")
    await set_status(bus, "a_v1", "torndown")
    await end_stage(bus, "a_v1", "teardown")
    await bus.put(AliasNames(names=["prod"]))
    await point(previous="a_v1")
    assert [each async for each in collect(bus, store)] == []
    await point(earlier=["a_v1"])
    assert [each.kind async for each in collect(bus, store)] == ["unused"]


async def test_a_redeploy_behind_a_mirror_keeps_the_commits_and_lists_nothing_again(quantizer, bus, hub, store, models):
    hub.act_as_mirror()
    hub.repos["org/reward"] = models / "reward"
    async with quantizer():
        await accept(bus, reward_repo="org/reward")
        await asyncio.to_thread(store.remove, (await quantized(bus, "model_v1"))["artifact_uri"])
        hub.commit = "1" * 40
        await set_status(bus, "model_v1", "pending", run=2)
        again = await quantized(bus, "model_v1", run=2)
    assert (again["reused"], again["commit"], again["reward_commit"]) == (False, COMMIT, COMMIT)
    assert hub.listings() == ["/api/models/org/model", "/api/models/org/reward"]


async def test_gc_takes_what_the_stream_does_not_know_only_if_it_is_an_old_unfinished_attempt(bus, store, monkeypatch):
    store.ensure_bucket(store.uri(""))
    unfinished, whole = (f"artifacts/lost-v1-0123456789ab/{attempt * 8}/" for attempt in "ab")
    for key in (f"{unfinished}cpu/config.json", f"{whole}cpu/manifest.json", "artifacts/texts/v1/chat.txt"):
        store.put(store.uri(key), b"{}")
    assert {each.kind async for each in collect(bus, store)} == {"unknown"}
    monkeypatch.setattr("seatrial_quantizer.gc.collection._STALE", timedelta(0))
    assert [each.uri async for each in collect(bus, store) if each.kind == "abandoned"] == [store.uri(unfinished)]
    assert len(store.find(store.uri(""))) == 2


async def test_a_twin_takes_over_when_the_maker_is_withdrawn(quantizer, bus, monkeypatch):
    async def endless_for_the_maker(runtime, spec, run):
        result = await run_job(runtime, spec, run)
        return await asyncio.Future() if run.id == "a_v1" else result

    run_job = quantize.run_job
    monkeypatch.setattr(quantize, "run_job", endless_for_the_maker)
    async with quantizer():
        await accept(bus, "a_v1")
        await eventually(lambda: _said(bus, "a_v1", "Starting the job"))
        await accept(bus, "b_v1")
        await eventually(lambda: _said(bus, "b_v1", "Waiting for a_v1"))
        await accept(bus, "c_v1", developer_uid="a stranger")
        await eventually(lambda: _said(bus, "c_v1", "Waiting for another run"))
        for name in ("c_v1", "a_v1"):
            await set_status(bus, name, "inactive")
        assert (await quantized(bus, "b_v1"))["reused"] is False


async def _said(bus, name, words):
    return any(words in each.message for each in await events(bus, Progress, submission_id=name))


def test_an_identity_follows_the_content_and_the_settings_and_nothing_else(models, hub, tmp_path):
    def identity(source, **options):
        return run_preflight(
            QuantizeRequest(**{"source": str(source), "destination": "", "profile": "q4", **options})
        ).identity

    hub.repos["org/model"] = copy = shutil.copytree(models / "tiny", tmp_path / "copy")
    (copy / "README.md").write_text("Mine.")
    assert identity(copy, context=100, destination="elsewhere") == identity(models / "tiny")
    (tmp_path / "text").write_text("Words. " * 500)
    ways = [{}, {"profile": "q4z"}, {"group_size": 32}, {"calibrate": True}, {"platform": "nvidia"}]
    ways.append({"calibrate": True, "calibration_text": str(tmp_path / "text")})
    different = [identity(copy, **way) for way in ways] + [identity("org/model")]
    hub.commit = "1" * 40
    configure(copy, rms_norm_eps=1e-3)
    different += [identity(copy), identity("org/model")]
    assert len(set(different)) == len(different)


@pytest.mark.parametrize(
    ("hardware", "profile", "asked", "done"),
    [("gpu", "q4", None, True), ("gpu", "q4z", False, False), ("gpu", "s0", None, False), ("cpu", "q4", None, False)],
)
def test_calibration_is_the_default_for_four_bits_on_a_gpu(hardware, profile, asked, done):
    request = quantize_request(submission(profile=profile, calibrate=asked), 1, BUILT_IN[hardware], QuantizerSettings())
    assert request.calibrate is done


def test_the_estimate_sizes_a_job_beyond_its_profile():
    mistral_small = {"hidden_size": 5120, "intermediate_size": 32768, "num_hidden_layers": 40, "vocab_size": 131072}
    shape = memory.Shape.of(mistral_small, 47 * 10**9)
    assert BUILT_IN["gpu"].with_job_memory(memory.fidelity_bytes(shape)).job.memory == "16Gi"
    assert (
        int(BUILT_IN["gpu"].with_job_memory(memory.calibration_bytes(shape, 8192)).job.memory.removesuffix("Gi")) > 16
    )


async def test_a_private_repo_is_read_measured_and_mirrored_with_named_secrets(quantizer, bus, hub, models):
    hub.tokens.update({"org/model": "a-private-token", "ours": "the-operators-token"})
    for name, token in (("mine", "a-private-token\r\n"), ("mirror", "the-operators-token")):
        seatrial("secret", "set", name, input=token)
    async with quantizer(mirror_org="ours"):
        await accept(bus, "a_v1", hf_token_secret="mine")
        mirrored = (await outcome_of(bus, "a_v1", "mirror")).result
        assert mirrored == {"repo": f"ours/org-model-{COMMIT[:12]}", "existed": False}
        assert not await _said(bus, "a_v1", "Measuring"), "without a gate, it leaves the cores to the deployment"
        await set_status(bus, "a_v1", "deployed")
        measured = (await outcome_of(bus, "a_v1", "fidelity")).result
        assert 0 < measured["kl_divergence"] < 0.01

        await accept(bus, "b_v1", hf_token_secret="mine")
        await quantized(bus, "b_v1")
        await set_status(bus, "b_v1", "deployed")
        assert (await outcome_of(bus, "b_v1", "fidelity")).result == {**measured, "reused": True}
        assert (await outcome_of(bus, "b_v1", "mirror")).result["existed"]
        await accept(bus, "c_v1", hf_token_secret="mine", fidelity=False)
        await quantized(bus, "c_v1")
        await set_status(bus, "c_v1", "deployed")
        assert (await outcome_of(bus, "c_v1", "fidelity")).outcome == "skipped"
        await accept(bus, "stranger_v1")
        assert (await outcome_of(bus, "stranger_v1", "quantize")).reason.code == "repo_not_found"
        await accept(bus, "borrower_v1", hf_token_secret="mirror")
        assert (await outcome_of(bus, "borrower_v1", "quantize")).reason.code == "secret_reserved"
    said = str([await events(bus, kind) for kind in (Outcome, Progress)])
    assert not [token for token in hub.tokens.values() if token in said]
    copy, original = hub.repos[mirrored["repo"]], models / "tiny"
    assert {each.name: each.read_bytes() for each in copy.iterdir()} == {
        each.name: each.read_bytes() for each in original.iterdir()
    }
    assert mirrored["repo"] in hub.tokens, "the mirror is private"


async def test_a_gate_fails_a_run_before_it_is_deployed_and_a_reused_artifact_too(quantizer, bus):
    async def run(**fields):
        return (await submit(bus, {"model_repo": "org/model", **fields})).submission_id

    async with (
        running(manager.lifespan, ManagerSettings(**QUICK)),
        running(deployer.lifespan, DeployerSettings(**QUICK)),
        quantizer(fidelity_max_kl=0.005),
    ):
        for fields in ({}, {"fidelity": False}):
            reason = (await status_is(bus, name := await run(profile="q4", **fields), "failed")).reason
            assert (reason.code, reason.stage, reason.fault) == ("fidelity_too_low", StageName.FIDELITY, "submission")
            assert ("q4 has KL 0." in reason.message, "at most 0.005" in reason.message) == (True, True)
            assert "profile q4z" in reason.remedy
            assert (await outcome_of(bus, name, "deploy")).outcome == "skipped"
            assert not await _said(bus, name, "Starting the predictor")
        assert (await quantized(bus, name))["reused"]
        assert (await outcome_of(bus, await run(profile="s0"), "deploy")).outcome == "completed"


async def test_a_bound_holds_a_run_that_was_accepted_before_the_quantizer_declared_its_gate(quantizer, bus):
    await accept(bus, profile="q4")
    async with quantizer(fidelity_max_kl=0.005):
        assert (await outcome_of(bus, "model_v1", "quantize")).reason.code == "fidelity_too_low"


async def test_auto_takes_the_smallest_faithful_profile_and_a_redeploy_keeps_it(quantizer, bus, store):
    async with quantizer(auto_max_kl=0.005):
        await accept(bus, profile="auto")
        result = await quantized(bus, "model_v1")
        tried = [(each["profile"], each["fidelity"]["kl_divergence"] > 0.005) for each in result["tried"]]
        assert (result["profile"], tried) == ("s0", [("q4", True), ("q4z", True), ("s0", False)])
        assert "KL of at most 0.005" in result["tried"][0]["refusal"]
        await set_status(bus, "model_v1", "deployed")
        assert (await outcome_of(bus, "model_v1", "fidelity")).result["reused"]
    async with quantizer(auto_max_kl=10):
        await set_status(bus, "model_v1", "pending", run=2)
        assert (await quantized(bus, "model_v1", run=2))["artifact_uri"] == result["artifact_uri"]
        await accept(bus, "other_v1", profile="auto")
        other = await quantized(bus, "other_v1")
    assert (other["profile"], other["reused"]) == ("q4", True)


async def test_auto_says_what_it_tried_when_nothing_fits(quantizer, bus):
    async with quantizer(hardware_profiles={"gpu": {"gpu_memory": "1Gi", "calibrate": False}}):
        await accept(bus, profile="auto", hardware="gpu")
        reason = (await outcome_of(bus, "model_v1", "quantize")).reason
    assert (reason.code, re.findall(r"(\w+): In ", reason.message)) == ("no_profile", ["q4", "q4z", "s0", "none"])
