"""OpenAI's routes mean what OpenAI's do. The engine is scripted where a case needs certain words."""

import json

import openai
import pytest

from seatrial_common.contract.api import PROMPT_TOKENS_HEADER
from tests.support.releases import FORMAT_1_SETTINGS
from tests.support.serving import official, say, serving
from tests.support.templates import TOOLS, model_with

HELLO = [{"role": "user", "content": "Hello."}]
LONG = [{"role": "user", "content": "First words. " + "x" * 1500}]
LINES = "A line.\n" * 20
NIGHTS = {"type": "object", "properties": {"nights": {"enum": [1, 2]}}, "required": ["nights"]}
BOOK = {"type": "function", "function": {"name": "book", "parameters": NIGHTS}}
STRICT_BOOK = {**BOOK, "function": {**BOOK["function"], "strict": True}}

pytestmark = pytest.mark.filterwarnings("ignore:deprecated:DeprecationWarning")  # OpenAI's, of plain completions.


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return model_with(tmp_path_factory.mktemp("model"), TOOLS["hermes"])


@pytest.fixture
async def served(folder, request):
    async with serving(folder, **getattr(request, "param", {})) as (url, predictor), official(url) as client:
        yield client, predictor


async def chat(client, messages=HELLO, **request):
    return await client.chat.completions.create(model="any", messages=messages, **request)


def call_of(nights):
    return f'<tool_call>{{"name": "book", "arguments": {{"nights": {nights}}}}}</tool_call>'


async def test_the_whole_prompt_is_read_and_the_reply_runs_to_its_end(served):
    client, predictor = served
    say(predictor, LINES + "<|close|>")
    answer = await chat(client, LONG)
    assert (answer.choices[0].message.content, answer.choices[0].finish_reason) == (LINES, "stop")
    assert (answer.usage.prompt_tokens > 1500, answer.prompt_format) == (True, "chat_template")


async def test_a_stream_names_its_prompts_tokens_before_its_first_event(served):
    stream = await chat(served[0], max_tokens=1, stream=True, stream_options={"include_usage": True})
    named = int(stream.response.headers[PROMPT_TOKENS_HEADER])
    assert named == [chunk async for chunk in stream][-1].usage.prompt_tokens


@pytest.mark.parametrize("ceiling", [{}, {"max_tokens": 4096}])
async def test_a_reply_that_never_ends_fills_the_context_that_the_models_route_names(served, ceiling):
    client, predictor = served
    say(predictor, "x" * 3000)
    answer = await chat(client, **ceiling)
    (model,) = (await client.models.list()).data
    assert (answer.usage.total_tokens, model.max_model_len, answer.choices[0].finish_reason) == (2048, 2048, "length")


@pytest.mark.parametrize("stream", [False, True])
async def test_a_prompt_past_the_context_is_refused(served, stream):
    with pytest.raises(openai.BadRequestError) as refusal:
        await chat(served[0], LONG * 2, stream=stream)
    assert refusal.value.code == "context_length_exceeded"


OLD_LIMITS = {"stopping_words": ["\n"], "max_input_tokens": 1024, "max_output_tokens": 64, "top_k": 40}


@pytest.mark.parametrize("served", [FORMAT_1_SETTINGS, {"generation_params": OLD_LIMITS}], indirect=True, ids=str)
async def test_the_first_releases_limits_hold_for_its_submissions_and_for_one_that_sets_them(served):
    client, predictor = served
    requests = say(predictor, LINES, "x" * 99)
    first, second = await chat(client, LONG), await chat(client)
    assert (first.choices[0].message.content, first.usage.prompt_tokens) == ("A line.", 1024)
    assert (second.usage.completion_tokens, requests[0].params.top_k) == (64, 40)


@pytest.mark.parametrize(
    "idle",
    [
        {"top_k": 0, "top_p": 0, "repetition_penalty": 0, "seed": -1, "stop": [], "logit_bias": {}},
        {"top_k": -1, "typical_p": 1, "mirostat": 0, "mirostat_tau": 5, "grammar": "", "min_tokens": 0},
        {"tools": [], "tool_choice": "none", "store": True, "user": "ann", "service_tier": "auto", "audio": None},
        {"response_format": {"type": "text"}, "logprobs": False, "modalities": ["text"], "metadata": {"a": "b"}},
    ],
)
async def test_a_field_that_asks_for_nothing_is_taken(served, idle):
    assert (await chat(served[0], max_tokens=1, extra_body=idle)).usage.completion_tokens == 1


@pytest.mark.parametrize(
    ("asked", "named"),
    [
        ({"typical_p": 0.5}, "typical_p"),
        ({"modalities": ["audio"]}, "modalities"),
        ({"reasoning_effort": "high"}, "reasoning_effort"),
        ({"logit_bias": {"9999": 1}}, "logit_bias"),
        ({"tool_choice": "required"}, "tool_choice"),
        ({"chat_template_kwargs": {"chat_template": "{{ 1 }}"}}, "chat_template_kwargs"),
        ({"messages": [{"role": "user", "content": [{"type": "image_url", "image_url": {}}]}]}, "image_url"),
        ({"response_format": {"type": "json_schema", "json_schema": {"schema": {"not": {}}}}}, "response_format"),
    ],
)
async def test_a_field_that_cannot_be_honoured_is_refused_by_name(served, asked, named):
    with pytest.raises(openai.BadRequestError, match=named):
        await chat(served[0], extra_body=asked)


async def test_streamed_thoughts_text_and_calls_add_up_to_the_whole_answer(served):
    client, predictor = served
    say(predictor, f"<think>Two ships.</think>\nAt once.\n{call_of(1)}\n{call_of(2)}<|close|>")
    tools = [STRICT_BOOK]
    async with client.chat.completions.stream(model="any", messages=HELLO, tools=tools) as stream:
        streamed = await stream.get_final_completion()
    for choice in (streamed.choices[0], (await chat(client, tools=tools)).choices[0]):
        message = choice.message
        assert (message.reasoning_content, message.content, choice.finish_reason) == (
            "Two ships.",
            "At once.",
            "tool_calls",
        )
        assert [json.loads(call.function.arguments) for call in message.tool_calls] == [{"nights": 1}, {"nights": 2}]
    single = (await chat(client, tools=tools, parallel_tool_calls=False)).choices[0].message
    assert (len(single.tool_calls), single.content) == (1, f"At once.\n{call_of(2)}")


@pytest.mark.parametrize(
    ("written", "options", "nights", "content", "reason"),
    [
        (f"{call_of(1)}\n{call_of(9)}<|close|>", {}, [1], call_of(9), "tool_calls"),
        (f"{call_of(9)}\n{call_of(2)}<|close|>", {"parallel_tool_calls": False}, [2], call_of(9), "tool_calls"),
        (f"{call_of(9)} and so on", {"max_tokens": len(call_of(9)) + 4}, [], f"{call_of(9)} and", "length"),
    ],
    ids=["beside a valid one", "before the only one allowed", "in a reply that is cut off"],
)
async def test_a_strict_call_that_breaks_its_schema_is_text(served, written, options, nights, content, reason):
    client, predictor = served
    requests = say(predictor, written)
    options = {"tools": [STRICT_BOOK], **options}
    (whole,) = (await chat(client, **options)).choices
    chunks = [chunk.choices[0] async for chunk in await chat(client, stream=True, **options)]
    assert (whole.message.content, whole.finish_reason) == (content, reason)
    assert ("".join(chunk.delta.content or "" for chunk in chunks), chunks[-1].finish_reason) == (content, reason)
    for message in (whole.message, chunks[-1].delta):
        assert [json.loads(call.function.arguments)["nights"] for call in message.tool_calls or []] == nights
    assert len(requests) == 2


@pytest.mark.parametrize(
    ("again", "arguments", "content"),
    [
        ('{"name": "book", "arguments": {"nights": 2}}<|close|>', ['{"nights": 2}'], "At once."),
        ('{"name": "book", "arguments": {"nig', [], f"At once.\n{call_of(9)}"),
    ],
    ids=["whole", "cut off"],
)
async def test_a_lone_strict_call_that_breaks_its_schema_is_written_again_under_it(served, again, arguments, content):
    client, predictor = served
    requests = say(predictor, f"At once.\n{call_of(9)}<|close|>", again)
    message = (await chat(client, tools=[STRICT_BOOK])).choices[0].message
    assert ([call.function.arguments for call in message.tool_calls or []], message.content) == (arguments, content)
    assert [request.schema is None for request in requests] == [True, False]


async def test_a_call_that_is_not_strict_may_break_its_schema(served):
    client, predictor = served
    say(predictor, call_of(9) + "<|close|>")
    (call,) = (await chat(client, tools=[BOOK])).choices[0].message.tool_calls
    assert call.function.arguments == '{"nights": 9}'


@pytest.mark.parametrize("tool_choice", ["auto", "required"])
async def test_a_strict_schema_that_cannot_be_enforced_is_refused(served, tool_choice):
    function = {"name": "book", "strict": True, "parameters": {"properties": {"nights": {"not": {}}}}}
    with pytest.raises(openai.BadRequestError, match="tools: book"):
        await chat(served[0], tools=[{**BOOK, "function": function}], tool_choice=tool_choice, stream=True)


async def test_a_continued_message_keeps_its_leading_space(served):
    client, predictor = served
    requests = say(predictor, " high.<|close|>")
    begun = [*HELLO, {"role": "assistant", "content": "The tide is"}]
    answer = await chat(client, begun, extra_body={"continue_final_message": True})
    assert answer.choices[0].message.content == " high."
    assert predictor.vocabulary.decode(requests[0].prompt).endswith("The tide is")


async def test_the_log_probabilities_of_a_chat_spell_its_content_byte_by_byte(served):
    client, predictor = served
    say(predictor, "Aye 🚢 stop<|close|>")
    (choice,) = (await chat(client, logprobs=True, stop=" stop")).choices
    assert bytes(byte for entry in choice.logprobs.content for byte in entry.bytes).decode() == "Aye 🚢"


async def test_a_batch_of_prompts_is_answered_in_order(served):
    answer = await served[0].completions.create(model="any", prompt=["ab", "cde"], n=2, echo=True, max_tokens=0)
    assert [(choice.index, choice.text) for choice in answer.choices] == list(enumerate(["ab", "ab", "cde", "cde"]))
