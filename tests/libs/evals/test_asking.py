import pytest
from aiohttp import web

from seatrial_common.errors import as_seatrial_error
from seatrial_common.stages.journal import NullJournal
from seatrial_evals.evaluation import Evaluation
from seatrial_evals.rubric import RubricSettings
from seatrial_evals.suites import Suite
from seatrial_inference.openai import OpenAiClient
from tests.support.predictors import chat_reply, scripted

KEY = "key-of-the-server"


async def evaluated(answer, prompts=("a", "b"), model_temperature=None, **settings):
    """Return the suite's result, or its error, and the requests that the server got."""

    async def respond(_number, body):
        return answer(body)

    async def ignore(*_):
        pass

    cases = [{"id": prompt, "prompt": prompt, "contains": "Oslo"} for prompt in prompts]
    suite = Suite(cases=cases, concurrency=1, **settings)
    async with scripted(respond) as (url, bodies), OpenAiClient(url, api_key=KEY) as client:
        work = Evaluation(suite, client, RubricSettings(), NullJournal(), ignore, model_temperature=model_temperature)
        try:
            return (await work.run())[0], bodies
        except Exception as error:
            return as_seatrial_error(error), bodies


def refusal(message, status=400):
    return web.json_response({"error": {"message": message}}, status=status)


@pytest.mark.parametrize(("suite", "model", "sent"), [(None, None, 0), (None, 0.7, 0.7), (0, 0.7, 0), (1, None, 1)])
async def test_the_temperature_is_the_suites_or_else_the_submissions(suite, model, sent):
    _, bodies = await evaluated(lambda _: chat_reply("Oslo"), model_temperature=model, temperature=suite)
    assert [(body["temperature"], body["seed"]) for body in bodies] == [(sent, 0), (sent, 1)]


@pytest.mark.parametrize("status", [400, 422, 500, 200])
async def test_parameters_that_a_server_refuses_are_learned_once(status):
    def answer(body):
        refused = [name for name in ("max_tokens", "temperature", "seed") if name in body]
        return refusal(f"Unsupported parameter: {refused[0]}", status) if refused else chat_reply("Oslo")

    result, bodies = await evaluated(answer)
    assert (result.marks, len(bodies), bodies[-1]["max_completion_tokens"], len(result.notes)) == ("11", 5, 512, 2)


@pytest.mark.parametrize("message", ["System role not supported", "Bad request"])
async def test_a_system_message_that_is_refused_becomes_part_of_the_users(message):
    result, bodies = await evaluated(
        lambda body: refusal(message) if len(body["messages"]) > 1 else chat_reply("Oslo"), system="Be brief."
    )
    assert (result.marks, bodies[-1]["messages"]) == ("11", [{"role": "user", "content": "Be brief.\n\nb"}])


@pytest.mark.parametrize(
    ("message", "status"),
    [(f"No, {KEY}.", 400), ("Pay.", 402), ("No chat template.", 500), ("Too long.", 400), ("", 200)],
)
async def test_a_model_that_was_never_asked_gets_no_score(message, status):
    error, _ = await evaluated(lambda _: refusal(message, status))
    assert (error.code, KEY in error.message) == ("request_refused", False)


@pytest.mark.parametrize(("message", "status"), [("The maximum context length is 8 tokens.", 400), ("Crashed.", 500)])
async def test_a_prompt_that_the_model_cannot_answer_fails_its_case(message, status):
    result, _ = await evaluated(
        lambda body: refusal(message, status) if body["messages"][0]["content"] == "a" else chat_reply("Oslo")
    )
    assert result.marks == "01"


async def test_a_thought_that_the_prompt_opened_and_the_limit_cut_off_is_no_answer():
    def answer(body):
        text = body["messages"][0]["content"]
        reason = "stop" if "</think>" in text else "length"
        return web.json_response({"choices": [{"message": {"content": text}, "finish_reason": reason}]})

    assert (await evaluated(answer, ["Oslo, or", "Hm.</think>Oslo"]))[0].marks == "01"
    assert (await evaluated(answer, ["Oslo, or"]))[0].marks == "1"
