"""Outside stages, on a real JetStream with the real manager."""

import asyncio
import sys

import pytest
from prometheus_client import REGISTRY
from pydantic import BaseModel, Field

import seatrial
from seatrial_common.contract.events import Health, Outcome
from seatrial_common.queries.health import publish_health
from tests.support.platform import hollow_platform, worker
from tests.support.stack import seatrial as cli
from tests.support.waiting import drained, eventually, outcome_of, status_is


@pytest.fixture
async def begun(bus):
    async with hollow_platform() as found:
        yield found


@pytest.fixture
async def client(begun, nats_server):
    async with seatrial.connect(nats_server.url) as connected:
        yield connected


def gate(name="licence", after="quantize", **options):
    @seatrial.stage(name, after=after, **{"gate": True, **options})
    async def check(run):
        if "draft" in run.submission.model_repo:
            raise seatrial.SubmissionError("draft_model", "Drafts are not served.", "Rename it.")
        return {"checked": run.id, "endpoint": run.endpoint}

    return check


async def progress_of(client, given, stage):
    async def said():
        return (await client.report(given)).progress.get(stage)

    return (await eventually(said)).message


@pytest.mark.parametrize(
    ("after", "held"),
    [("accepted", "quantize"), ("quantize", "deploy"), ("fidelity", "deploy"), ("deploy", "stress-check")],
)
async def test_a_gate_holds_back_the_next_stage_and_fails_a_run_with_its_own_reason(client, begun, bus, after, held):
    async with worker(gate(after=after)):
        good, bad = await client.submit("org/good"), await client.submit("org/draft")
        report = await client.wait_for_report(good)
        status = await client.wait(bad)
    assert (status.status, status.reason.code, status.reason.stage) == ("failed", "draft_model", "licence")
    assert (await outcome_of(bus, bad, held)).outcome == "skipped"
    assert ((bad, held) in begun, begun.count((good, held))) == (False, 1)
    assert (report.status.status, report.stages["licence"].result["checked"]) == ("deployed", good)
    assert report.ended_at["licence"] < report.ended_at[held]
    labels = {"stage": "licence", "outcome": "failed", "fault": "submission"}
    assert REGISTRY.get_sample_value("seatrial_stage_outcomes_total", labels)


async def test_a_run_waits_for_every_gate_whose_worker_is_away_and_says_for_whom(client, bus):
    first, second, last = gate("first"), gate("second"), gate("last", after="stress-check")
    async with worker(first, second, last):
        assert all(each.has_worker for each in await client.stages() if not each.optional)
    given = await client.submit("org/model")
    assert await progress_of(client, given, "deploy") == "Waiting for the first and second gates"
    async with worker(second):
        await outcome_of(bus, given, "second")
        await drained(bus, "outcomes", "deploy")
    assert "deploy" not in (await client.report(given)).stages
    async with worker(first):
        assert await progress_of(client, given, "last") == "Waiting for the last gate's worker"
    assert (await client.status(given)).status == "pending"
    assert "mirror" not in (await client.report(given)).progress
    drawn = (await asyncio.to_thread(cli, "stages")).stdout
    assert all(
        words in drawn for words in ("deploy  gate, waits for first and second", "last  gate, from tests, no worker")
    )
    async with worker(last):
        assert (await client.wait(given)).status == "deployed"
    assert (await client.report(given)).stages["last"].result["endpoint"] == "http://127.0.0.1:1"


async def test_a_new_stage_starts_with_new_runs_and_a_rerun_applies_it_to_an_old_one(client):
    old = [await client.submit(repo) for repo in ("org/good", "org/draft")]
    await asyncio.gather(*map(client.wait_for_report, old))
    async with worker(gate()):
        await client.wait(await client.submit("org/new"))
        assert [(await client.report(each)).stages.get("licence") for each in old] == [None, None]
        good, bad = [await client.wait_for_rerun(await client.rerun(each, "licence")) for each in old]
        assert (good.outcome, bad.outcome) == ("completed", "failed")
        assert (await client.report(old[0])).stages["licence"].result == good.result

        async def torn_down():
            return (await client.status(old[1])).status == "torndown"

        await eventually(torn_down)
        await client.redeploy(old[1])
        assert (await client.wait(old[1])).reason.code == "draft_model"


async def test_a_stage_that_a_gate_follows_is_a_gate_in_a_rerun_too(client, bus):
    refusing = []

    @seatrial.stage("first", after="quantize")
    async def first(_run):
        if refusing:
            raise seatrial.SubmissionError("recalled", "It has been recalled.", "Submit another.")
        return {}

    async with worker(first, gate(after="first")):
        await client.wait_for_report(given := await client.submit("org/good"))
        refusing.append(True)
        await client.wait_for_rerun(await client.rerun(given, "first"))
        assert (await client.report(given)).stages["first"].reason.code == "recalled"
        await status_is(bus, given, "torndown")


async def test_an_optional_gate_without_a_worker_is_missed(client):
    async with worker(gate(optional=True), gate("extra", gate=False, optional=True)):
        pass

    async def missed():
        return [each.name for each in await client.stages() if each.is_missed]

    assert await eventually(missed) == ["licence"]


async def test_a_stage_after_the_release_runs_though_the_model_slept(client, bus):
    async with worker(gate("farewell", after="released", gate=False)):
        await client.wait_for_report(given := await client.submit("org/good"))
        await publish_health(bus, given, 1, Health.ASLEEP, None)
        await client.teardown(given)
        assert (await outcome_of(bus, given, "farewell")).outcome == "completed"


async def test_a_stage_keeps_work_whose_fields_have_aliases(client, bus):
    class Grade(BaseModel):
        grade: str = Field(alias="class")

    @seatrial.stage("grade", after="quantize")
    async def grade(run):
        async def work():
            return Grade(**{"class": "a"})

        return {"grade": (await run.once("key", Grade, work)).grade}

    async with worker(grade):
        assert (await outcome_of(bus, await client.submit("org/good"), "grade")).result == {"grade": "a"}


async def test_a_hub_token_is_never_sent_over_nats(client, bus):
    with pytest.raises(seatrial.SubmissionError, match="never sent"):
        await client.publish({"model_repo": "org/good", "hf_auth_token": "hf_secret"})
    assert not (await bus.js.stream_info("SUBMISSIONS", subjects_filter="submission.created")).state.subjects


async def test_removing_a_gate_lets_its_runs_go_on_and_frees_its_name(client, bus):
    async with worker(gate()):
        with pytest.raises(seatrial.SubmissionError, match="has a worker"):
            await client.remove_stage("licence")
    given = await client.submit("org/draft")
    await progress_of(client, given, "licence")
    await asyncio.to_thread(cli, "stages", "--remove", "licence")
    assert (await client.wait_for_report(given)).stages["licence"].reason.code == "stage_removed"
    assert (await client.status(given)).status == "deployed"

    async def has_no_durable():
        return not [each for each in await bus.js.consumers_info("SUBMISSIONS") if "licence" in each.name]

    await eventually(has_no_durable)
    async with worker(gate(after="deploy")):
        assert (await client.wait(await client.submit("org/draft"))).status == "failed"


async def test_a_stage_that_is_no_gate_fails_nothing_and_a_report_waits_for_it(client):
    class Count(BaseModel):
        bytes: int

    @seatrial.stage("count", after="deployed")
    async def count(run):
        await run.progress("Counting", 1, 2)
        run.log.info("Counted")
        return Count(bytes=(await run.result("quantize"))["bytes"])

    @seatrial.stage("notify", after="count")
    async def notify(run):
        return await run.result("count")

    async with worker(notify, count, gate(gate=False), gate("never", after="licence", gate=False)):
        report = await client.wait_for_report(await client.submit("org/draft"))
    assert (report.status.status, report.stages["notify"].result) == ("deployed", {"bytes": 1})
    assert (report.stages["licence"].outcome, "never" in report.stages) == ("failed", False)


async def test_a_stage_that_goes_wrong_gets_an_error_that_names_the_cause(client, bus):
    nested = []
    for _ in range(300):
        nested = [nested]
    answers = {
        "set": ({"a": {1}}, "invalid_result", "is not JSON (Object of type set"),
        "nan": ({"a": float("nan")}, "invalid_result", "is not JSON"),
        "surrogate": ({"a": "\ud800"}, "invalid_result", "is not JSON"),
        "nested": ({"a": nested}, "invalid_result", "is not JSON"),
        "list": ([1], "invalid_result", "is a list"),
        "large": ({"a": "x" * 2**20}, "invalid_result", "too large"),
        "exit": (sys.exit, "internal_error", "raised SystemExit"),
        "cancelled": (asyncio.CancelledError(), "internal_error", "raised CancelledError"),
        "slow": (asyncio.Future(), "deadline_exceeded", "within 1 s"),
    }

    @seatrial.stage("odd", after="accepted", gate=True, timeout=1)
    async def odd(run):
        answer = answers[run.submission.model_name][0]
        if isinstance(answer, BaseException):
            raise answer
        return answer() if callable(answer) else await answer if asyncio.isfuture(answer) else answer

    async with worker(odd):
        for name, (_, code, words) in answers.items():
            reason = (await client.wait(await client.submit("org/model", model_name=name))).reason
            assert (reason.code, reason.fault, words in reason.message) == (code, "platform", True), reason
    assert await bus.get(Outcome, stage="quantize", submission_id="org-model_v1")


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (
            "@stage('a', after='b')\nasync def a(run): ...\n@stage('b', after='a')\nasync def b(run): ...",
            "a after b after a",
        ),
        ("@stage('deploy', after='quantize')\nasync def a(run): ...", "deploy is taken"),
        ("@stage('My.Stage', after='quantize')\nasync def a(run): ...", "cannot be 'My.Stage'"),
        ("@stage('a', after='quantize')\ndef a(run): ...", "not an async function"),
        ("import absent", "No module named 'absent'"),
        ("", "has no stage"),
    ],
)
async def test_a_worker_with_a_wrong_stage_ends_and_says_why(bus, tmp_path, source, cause):
    (tmp_path / "gates.py").write_text(f"from seatrial import stage\n{source}\n")
    done = await asyncio.to_thread(cli, "run", "gates", cwd=tmp_path, check=False)
    assert (done.returncode, cause in done.stderr, await bus.end_of("SUBMISSIONS")) == (1, True, 0), done.stderr
