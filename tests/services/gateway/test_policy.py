"""The policy's routes, and the manager and the scorer as they follow it."""

import asyncio
import json
from contextlib import asynccontextmanager

import pytest
import yaml
from prometheus_client import REGISTRY

import seatrial as sdk
from seatrial_common.contract.events import Outcome, Reason
from seatrial_common.contract.suites import EVALUATE
from seatrial_common.messaging.streams import STREAMS
from seatrial_common.process.ports import free_port
from seatrial_evals.stage import evaluate_stage
from seatrial_gateway.policy.updates import evaluate_declaration
from seatrial_scorer.evaluation import evaluation_components
from seatrial_scorer.settings import ScorerSettings
from tests.libs.evals.test_evaluate import doubler
from tests.services.deployment_manager.test_webhooks import SECRET, receiver
from tests.support.gateway import ANN, KEYS, OPERATOR_KEY, ROOT, deploy, gateway
from tests.support.platform import hollow_platform
from tests.support.predictors import scripted
from tests.support.services import QUICK, running
from tests.support.stack import seatrial
from tests.support.waiting import eventually, status_is


async def cli(api, *arguments):
    options = ("--url", api.url, "--key", OPERATOR_KEY)
    return await asyncio.to_thread(seatrial, *arguments, *options, check=False)


async def everything_stored(bus):
    ends = {each.name: await bus.end_of(each.name) for each in STREAMS}
    return b"".join([await bus.data_at(name, seq + 1) or b"" for name, end in ends.items() for seq in range(end)])


async def test_of_two_updates_of_one_revision_one_is_refused_and_only_admins_get_in(bus):
    async with gateway(**KEYS) as api:
        for method, path in (("GET", ""), ("PUT", ""), ("GET", "/history"), ("POST", "/files")):
            await api(method, f"/policy{path}", {}, ANN, 403)
        first = await api("GET", "/policy", headers=ROOT)
        answers = await asyncio.gather(
            *(api("PUT", "/policy", first | {"retirement": {"keep_best": n}}, ROOT, None) for n in (1, 2))
        )
        (won,) = [each for each in answers if "code" not in each]
        assert (won["revision"], won["by"]) == (1, "root")
        assert (await api("PUT", "/policy", first, ROOT, 409))["code"] == "stale_revision"
        assert (await api("PUT", "/policy", won, ROOT))["changes"] == []
        for faulty, cause in (
            ({"retirement": {"anchor": "gone_v1"}}, "retirement.anchor: no submission is named gone_v1"),
            ({"suites": {"quiz": "/no/such.csv"}}, "suites.quiz.file: /no/such.csv: it cannot be read"),
            ({"floors": {"score_floor": True}}, "floors.score_floor: should be a number"),
        ):
            assert cause in (await api("PUT", "/policy", faulty, ROOT, 400))["message"]
        history = await api("GET", "/policy/history", headers=ROOT)
    assert [each["retirement"] for each in history] == [won["retirement"]]


@pytest.mark.parametrize("rules", [{"rating_floor": 0, "keep_best": 9}])
async def test_the_manager_follows_floors_and_rules_and_its_variables_win(api, bus, tmp_path):
    old, silent = await deploy(bus, "a/old"), await deploy(bus, "a/silent")
    shown = (await cli(api, "policy", "show")).stdout
    assert "  keep_best: 9  # set by SEATRIAL_KEEP_BEST\n" in shown
    (file := tmp_path / "policy.yaml").write_text(shown.replace("keep_best: 9", "keep_best: 1"))
    refused = await cli(api, "policy", "apply", file, "--json")
    assert (refused.returncode, json.loads(refused.stdout)["error"]["code"]) == (1, "set_by_variable")

    counter = "seatrial_retirements_total", {"code": "max_deployed"}
    before = REGISTRY.get_sample_value(*counter)
    await api("PUT", "/policy", {"retirement": {"max_deployed": 1, "retire_dry_run": True}})
    await eventually(lambda: REGISTRY.get_sample_value(*counter) != before)
    await status_is(bus, old, "deployed")
    file.write_text("floors: {score_floor: 0.5}\nretirement: {max_deployed: 1}")
    applied = await cli(api, "policy", "apply", file)
    assert applied.stdout.splitlines() == [
        "+ floors.score_floor: 0.5",
        "- retirement.retire_dry_run: true",
        "+ retirement.retire_dry_run: false",
    ]
    assert (await status_is(bus, old, "inactive")).reason.code == "max_deployed"
    no_replies = Reason(code="no_replies", message="It said nothing.", stage="score")
    await bus.append_once(
        Outcome(submission_id=silent, run=1, stage="score", outcome="failed", seconds=0, reason=no_replies)
    )
    assert (await status_is(bus, silent, "inactive")).reason.code == "score_below_floor"

    earlier = yaml.safe_load((await cli(api, "policy", "show", "--revision", 1)).stdout)
    assert (earlier["revision"], earlier["retirement"]["retire_dry_run"]) == (2, True)


async def test_receivers_come_move_and_go_and_their_secrets_stay_out_of_the_streams(api, bus, home):
    def ids(taken):
        return {body["data"]["submission_id"] for body in taken.values()}

    def hooks(**ports):
        urls = {name: f"http://127.0.0.1:{port}/hook?token=in-the-url" for name, port in ports.items()}
        return {"webhooks": {name: {"url": url, "secret": SECRET, "events": ["status"]} for name, url in urls.items()}}

    first, second = free_port(), free_port()
    await deploy(bus, "a/before")
    async with receiver(first) as at_first, receiver(second) as at_second:
        answer = await api("PUT", "/policy", hooks(hook=first))
        one = await deploy(bus, "a/one")
        await eventually(lambda: len(at_first) == 2)
        await api("PUT", "/policy", {})
        assert list((home / "secrets").iterdir()) == []
        await deploy(bus, "a/between")
        await api("PUT", "/policy", hooks(hook=second))
        await eventually(lambda: receives(bus, at_second))
    assert one in ids(at_first)
    assert {"a-before_v1", "a-between_v1"} & ids(at_second) | {"a-before_v1"} & ids(at_first) == set()
    public = await everything_stored(bus) + json.dumps([answer, await api("GET", "/policy/history")]).encode()
    assert b"fingerprint" in public
    assert (b"in-the-url" in public, SECRET[6:].encode() in public) == (False, False)


async def receives(bus, taken):
    """Make one more event, since the first may still go to the receiver that is being replaced."""
    await deploy(bus, "a/after")
    return taken


@asynccontextmanager
async def evaluating(store):
    @asynccontextmanager
    async def lifespan(settings, bus):
        yield await evaluation_components(bus, settings, store)

    async with running(lifespan, ScorerSettings(**QUICK), announce=False):
        yield


async def test_suites_are_uploaded_gate_at_once_and_run_on_a_model_that_is_deployed(bus, store, tmp_path):
    def write(name, numbers):
        (tmp_path / name).write_text("prompt,number\n" + "".join(f"{n},{2 * n}\n" for n in numbers))

    async def suites_after_a_rerun(*names):
        outcome = await client.wait_for_rerun(await client.rerun(early, EVALUATE, suites=names))
        return {name: each["marks"] for name, each in outcome.result["suites"].items()}

    write("small.csv", [1, 2])
    padding = (" " * 2**10 + "\n") * 2**10  # More than a request. A million empty lines would be slow to read.
    (tmp_path / "small.csv").write_text((tmp_path / "small.csv").read_text() + padding)
    write("large sums.csv", [4, 9])
    (policy := tmp_path / "policy.yaml").write_text("suites: {small: small.csv, large: large sums.csv}")
    async with (
        scripted(doubler) as (endpoint, bodies),
        hollow_platform(endpoint),
        gateway() as api,
        sdk.connect(api.url, key=OPERATOR_KEY) as client,
        evaluating(store),
    ):
        await client.wait(early := await client.submit("n5"))
        planned = await client.apply_policy(policy, dry_run=True)
        assert (planned.revision, store.find(store.uri(""))) == (0, [])
        applied = await client.apply_policy(policy)
        assert (applied.revision, applied.changes) == (1, planned.changes)
        assert store.get(applied.suites["small"].file) == (tmp_path / "small.csv").read_bytes()

        assert await suites_after_a_rerun("large") == {"large": "10"}
        assert await suites_after_a_rerun("small") == {"large": "10", "small": "11"}
        assert len(bodies) == 4
        write("small.csv", [1, 7, 8])
        await client.apply_policy(policy)
        assert await suites_after_a_rerun() == {"large": "10", "small": "100"}
        with pytest.raises(sdk.SubmissionError, match="suites: should be among small, large"):
            await client.rerun(early, EVALUATE, suites="typo")

        policy.write_text("suites: {small: {file: small.csv, floor: 0.9}}")
        await client.apply_policy(policy)
        assert (await client.wait(await client.submit("n5"))).reason.code == "evaluation_failed"
        assert (await client.status(early)).status == "deployed"

        (tmp_path / "small.csv").write_text("prompt,number\n1,two\n")
        with pytest.raises(sdk.SubmissionError, match=r"small\.csv: line 2"):
            await client.apply_policy(policy)
        assert [each.revision for each in await client.policy_history()] == [3, 2, 1]


def test_the_gateway_declares_the_stage_as_the_scorer_does():
    settings = ScorerSettings()
    assert evaluate_declaration(sdk.PolicyState()) == evaluate_stage(settings, settings, None, gate=False).declaration
