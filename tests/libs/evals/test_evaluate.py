import asyncio
import json
from contextlib import asynccontextmanager
from xml.etree import ElementTree

import pytest

import seatrial as sdk
from seatrial_common.contract.flow import Flow
from seatrial_common.contract.suites import has_gates
from seatrial_common.settings import SuitesSettings, WorkerSettings
from seatrial_deployer.health import publish_endpoint
from seatrial_deployment_manager.app import lifespan
from seatrial_deployment_manager.settings import ManagerSettings
from seatrial_evals.rubric import RubricSettings
from seatrial_evals.stage import evaluate_stage
from tests.support.predictors import chat_reply, scripted
from tests.support.services import QUICK, built_in, running
from tests.support.serving import serving
from tests.support.stack import seatrial
from tests.support.waiting import eventually


async def cli(*arguments, **options):
    return await asyncio.to_thread(seatrial, *arguments, check=False, **options)


@pytest.fixture
def sums(tmp_path):
    (path := tmp_path / "sums.csv").write_text("prompt,number\n" + "".join(f"{n},{2 * n}\n" for n in range(20)))
    return str(path)


async def doubler(_number, body):
    """A model that is named `n14_v1` can double the numbers below 14."""
    asked = int(body["messages"][-1]["content"])
    return chat_reply(f"It is {2 * asked}." if asked < int(body["model"][1:].partition("_")[0]) else "<\x00&>")


@asynccontextmanager
async def platform(endpoint, suites):
    async def work(run):
        if run.stage == "deploy":
            await publish_endpoint(run.bus, run.id, run.number, endpoint)

    stages = [built_in(each.name, work, 4) for each in Flow().stages if not each.optional]
    settings = ManagerSettings(**QUICK, suites=suites, model_roots=["/models"])
    async with running(lifespan, settings), running(stages, WorkerSettings(**QUICK)), sdk.connect() as client:
        yield client


def evaluator(store, suites):
    settings = SuitesSettings(suites=suites)
    stage = evaluate_stage(settings, RubricSettings(), store, has_gates(settings.suites))
    return running([stage], WorkerSettings(**QUICK))


async def test_gates_refuse_a_run_which_keeps_its_failing_cases_and_two_runs_compare(bus, store, sums):
    suites = {"sums": {"file": sums, "floor": 0.5, "no_worse_than": "n18_v1"}, "extra": sums}
    async with scripted(doubler) as (endpoint, _), platform(endpoint, suites) as client, evaluator(store, suites):
        orphan = await client.wait(await client.submit("/models/n20"))
        assert (orphan.reason.code, orphan.reason.fault) == ("no_baseline", "platform")
        assert (await client.wait(await client.submit("/models/n18"))).status == "deployed"
        close = await client.wait_for_report(await client.submit("/models/n16", suites=["extra"]))
        assert (close.status.status, list(close.outcomes["evaluate"].result["suites"])) == (
            "deployed",
            ["sums", "extra"],
        )
        with pytest.raises(sdk.SubmissionError, match="suites: should be among sums, extra"):
            await client.submit("/models/n1", suites=["typo"])

        refused = await cli("submit", "/models/n12", "--json")
        said = json.loads(refused.stdout)
        assert (refused.returncode, said["status"], said["reason"]["code"]) == (1, "failed", "evaluation_failed")
        assert "loses 6 cases to n18_v1 and gains 0, which is worse" in said["reason"]["message"]
        result = said["stages"]["evaluate"]["result"]
        kept = json.loads(store.get(result["report_uri"]))["suites"]["sums"]["failures"]
        assert [case["prompt"] for case in kept] == [str(n) for n in range(12, 20)]
        assert result["suites"]["sums"]["interval"] == pytest.approx([0.387, 0.781], abs=1e-3)

        verdicts = [(await client.compare("n18_v1", other)).differences[0].better for other in ("n16_v1", "n12_v1")]
        shown = (await cli("compare", "n18_v1", "n12_v1")).stdout
        several = await cli("compare", "n18_v1", "n16_v1", "n12_v1", "--check")
        checked = [["n18_v1", "n16_v1"], ["n12_v1", "n16_v1", "n18_v1"], ["n16_v1", "n18_v1"], ["n18_v1", "typo_v1"]]
        statuses = [(await cli("compare", *ids, "--check")).returncode for ids in checked]
    assert verdicts == ["noise", "a"]
    assert (several.returncode, several.stderr) == (1, "n12_v1 is worse than n18_v1 in: sums.\n")
    assert "A is n18_v1, B is n16_v1, and C is n12_v1" in several.stdout
    assert "Cases that only C fails" in several.stdout
    assert statuses == [0, 0, 2, 2], "n18_v1 has not run the suite `extra`, which n16_v1 has"
    assert ("A is better" in shown, "case 13: it has no number" in shown, "\x00" in shown) == (True, True, False)


async def test_a_baseline_that_is_an_alias_follows_it_and_gates_nothing_before_it_exists(bus, store, sums):
    suites = {"sums": {"file": sums, "no_worse_than": "prod"}}
    async with scripted(doubler) as (endpoint, _), platform(endpoint, suites) as client, evaluator(store, suites):
        for repo in ("/models/n10", "/models/n20"):
            assert (await client.wait(await client.submit(repo))).status == "deployed"
        await client.promote("n10_v1", "prod")
        assert (await client.wait(await client.submit("/models/n12"))).status == "deployed"
        await client.promote("n20_v1", "prod")
        refused = await client.wait(await client.submit("/models/n12"))
        await client.promote(
            (await client.publish({"members": ["n10_v1", "n20_v1"]})).submission_id, "prod", force=True
        )
        refused_by_a_member = await client.wait(await client.submit("/models/n12"))
    for each in (refused, refused_by_a_member):
        assert (each.status, "loses 8 cases to n20_v1" in each.reason.message) == ("failed", True)


async def test_the_stage_samples_at_the_suites_temperature_or_else_at_the_submissions(bus, store, tmp_path):
    (unset := tmp_path / "unset.yaml").write_text("cases: [{prompt: 1, number: 2}, {prompt: 2, number: 4}]")
    (greedy := tmp_path / "greedy.yaml").write_text("temperature: 0\ncases: [{prompt: 3, number: 6}]")
    suites = {"unset": str(unset), "greedy": str(greedy)}
    async with scripted(doubler) as (endpoint, bodies), platform(endpoint, suites) as client, evaluator(store, suites):
        named = await client.submit("/models/n20", suites=list(suites), generation_params={"temperature": 0.7})
        await client.wait_for_report(named)
    sent = sorted((body["messages"][-1]["content"], body["temperature"], body["seed"]) for body in bodies)
    assert sent == [("1", 0.7, 0), ("2", 0.7, 1), ("3", 0, 0)]


async def test_a_restart_repeats_no_finished_case_and_a_suite_that_is_no_gate_holds_nothing_up(bus, store, sums):
    async def answer(number, body):
        return await asyncio.Future() if number == 10 else await doubler(number, body)

    suites = {"sums": sums, "gone": store.uri("gone.csv")}
    store.ensure_bucket(suites["gone"])
    async with scripted(answer) as (endpoint, bodies), platform(endpoint, suites) as client:
        async with evaluator(store, suites):
            named = await client.submit("/models/n20", suites=list(suites))
            assert (await client.wait(named)).status == "deployed"
            await eventually(lambda: saved(bus, 15))
        async with evaluator(store, suites):
            result = (await client.wait_for_report(named)).outcomes["evaluate"].result
    assert (result["suites"]["sums"]["passed"], list(result["errors"]), len(bodies)) == (20, ["gone"], 21)


async def saved(bus, count):
    return (await bus.js.stream_info("SAVED")).state.messages == count


async def test_the_command_has_exit_codes_for_ci_and_writes_junit(sums, tmp_path):
    async with scripted(doubler) as (url, _):
        best = await cli("evaluate", url, sums, "--model", "n20", "--json")
        (earlier := tmp_path / "best.json").write_text(best.stdout)
        runs = [
            ("n19", "--junit", tmp_path / "out" / "junit.xml"),
            ("n19", "--floor", "0.9"),
            ("n12", "--no-worse-than", earlier),
        ]
        codes = [(await cli("evaluate", url, sums, "--model", *options)).returncode for options in runs]
    away = await cli("evaluate", url, sums, "--model", "n20")
    assert (best.returncode, codes, away.returncode) == (0, [1, 0, 1], 2)
    suite = ElementTree.parse(tmp_path / "out" / "junit.xml").find("testsuite")
    assert (suite.get("tests"), suite.find("testcase/failure").text) == ("20", "Prompt: 19\nReply: <\\x00&>")


@pytest.mark.parametrize(("verdict", "code"), [("**PASS** It is.", 0), ("Verdict: fail. Too curt.", 1), ("Hm.", 2)])
async def test_a_rubric_is_graded_by_a_judge_and_no_verdict_is_no_pass(tmp_path, verdict, code):
    async def answer(_number, body):
        return chat_reply(verdict if body["model"] == "judge" else "Hello.")

    (path := tmp_path / "tone.yaml").write_text("- {prompt: Hi, rubric: It is polite.}")
    async with scripted(answer) as (url, bodies):
        env = {"SEATRIAL_RUBRIC_URL": f"{url}/v1", "SEATRIAL_RUBRIC_MODEL": "judge"}
        assert (await cli("evaluate", url, path, env=env)).returncode == code
    assert json.loads(bodies[-1]["messages"][-1]["content"]) == {
        "question": "Hi",
        "reply": "Hello.",
        "rubric": "It is polite.",
    }


@pytest.mark.system
async def test_a_suite_may_name_a_task_of_the_harness(models, tmp_path):
    """Each question comes twice with another answer, so whatever the model says, half pass."""
    (tasks := tmp_path / "tasks").mkdir()
    questions = [{"text": text, "choices": ["yes", "no"], "gold": gold} for text in ("Wet?", "Dry?") for gold in (0, 1)]
    (tasks / "questions.jsonl").write_text("".join(json.dumps(each) + "\n" for each in questions))
    task = {"task": "weather", "dataset_path": "json", "dataset_kwargs": {"data_files": {"test": "questions.jsonl"}}}
    task |= {"test_split": "test", "output_type": "multiple_choice", "metric_list": [{"metric": "acc"}]}
    task |= {"doc_to_text": "text", "doc_to_choice": "choices", "doc_to_target": "gold"}
    (tasks / "weather.yaml").write_text(json.dumps(task))
    (path := tmp_path / "suite.yaml").write_text("tasks: weather\ninclude_path: tasks\n")
    env = {"HF_HUB_OFFLINE": "1", "HF_DATASETS_CACHE": str(tmp_path / "cache")}
    async with serving(models / "tiny") as (url, _):
        done = await cli("evaluate", url, path, "--tokenizer", models / "tiny", "--floor", "0.5", "--json", env=env)
    assert done.returncode == 0, done.stderr
    result = json.loads(done.stdout)["suites"]["suite"]
    assert (result["passed"], result["cases"], [it["prompt"] for it in result["failures"]]) == (2, 4, ["Wet?", "Dry?"])
