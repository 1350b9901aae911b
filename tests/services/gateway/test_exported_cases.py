"""Where the text of a suite's case may show, if the case was exported from a user's request."""

import json

import pytest

from seatrial import FinalError
from seatrial_common.contract.suites import CaseResult, EvaluateResult, SuiteResult
from seatrial_common.stages.journal import NullJournal
from seatrial_evals.evaluation import Evaluation
from seatrial_evals.rubric import RubricSettings
from seatrial_evals.suites import parse_suite
from seatrial_inference.openai import OpenAiClient
from tests.support.gateway import ANN, KEYS, ROOT, deploy, gateway
from tests.support.predictors import chat_reply, scripted
from tests.support.request_log import put_rows, request_row
from tests.support.services import end_stage


async def test_a_developer_reads_only_the_failing_cases_of_traffic_that_is_granted(managed, store):
    given = await deploy(managed, "org/a", developer_uid="ann")
    of_prod, of_another = put_rows(store, [request_row(), request_row(alias="other")])
    ids = ["written by hand", of_prod.id, of_another.id, request_row().id]
    cases = [CaseResult(number=at, id=each, prompt="TEXT", reply="TEXT", fault="TEXT") for at, each in enumerate(ids)]
    suite = SuiteResult(version="1", cases=4, passed=0, score=0, interval=(0, 1), marks="0000", failures=cases)
    result = EvaluateResult(suites={"mixed": suite}, report_uri=store.uri("evaluations/a/report.json"))
    store.put(result.report_uri, result.model_dump_json().encode())
    await end_stage(managed, given, "evaluate", result=result.model_dump(mode="json"))

    async with gateway(**KEYS) as api:

        async def readable(key):
            page = await api("GET", f"/models/{given}/suites/mixed/failures", None, key)
            assert [case["id"] for case in page["failures"]] == ids
            return [case["id"] for case in page["failures"] if "TEXT" in json.dumps(case)]

        assert (await readable(ROOT), await readable(ANN)) == (ids, ids[:1])
        await api("PUT", "/aliases/prod", {"submission_id": given, "readers": ["ann"], "force": True}, ROOT)
        assert await readable(ANN) == ids[:2]


@pytest.mark.parametrize("is_exported", [True, False])
async def test_an_error_does_not_quote_what_a_judge_said_of_a_users_request(is_exported):
    async def echo(_number, _body):
        return chat_reply("MARKER")

    async def quiet(_done, _total):
        pass

    case = {"id": request_row().id if is_exported else "mine", "prompt": "MARKER", "rubric": "It is kind."}
    suite = parse_suite(json.dumps(case).encode(), "a.jsonl")
    async with scripted(echo) as (endpoint, _), OpenAiClient(endpoint, "a_v1", None) as client:
        rubrics = RubricSettings(rubric_url=endpoint, rubric_model="judge")
        with pytest.RaisesGroup(pytest.RaisesExc(FinalError, match="no clear verdict")) as raised:
            await Evaluation(suite, client, rubrics, NullJournal(), quiet, model_temperature=0).run()
    assert ("MARKER" in raised.value.exceptions[0].message) != is_exported
