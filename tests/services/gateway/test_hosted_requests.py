"""What a provider is sent, and how its refusals are read."""

from datetime import timedelta
from email.utils import format_datetime

import pytest

from seatrial_common.contract.base import now
from seatrial_gateway.hosted import providers
from seatrial_gateway.hosted.replies import describe_error
from seatrial_gateway.hosted.requests import CHAT, for_openai
from seatrial_inference.refusals import SAME_MEANING, RequestForm
from tests.support.services import submission

HI = [{"role": "user", "content": "Hi"}]


def sent(generation_params=None, **body):
    hosted = submission(model_repo=None, provider="far", model="big", generation_params=generation_params or {})
    return for_openai(CHAT, {"model": "prod", "messages": HI, **body}, hosted)


def test_tools_and_calls_get_openais_form():
    schema = {"type": "object", "properties": {"city": {"default": None}}}
    call = {"id": "1", "function": {"name": "weather", "arguments": {"city": "Oslo"}}}
    messages = [{"role": "assistant", "reasoning_content": "Hm.", "tool_calls": [call]}]
    body = sent(
        {"stopping_words": ["\n"]}, messages=messages, tools=[{"function": {"name": "f", "parameters": schema}}]
    )
    function = {"name": "weather", "arguments": '{"city":"Oslo"}'}
    assert body == {
        "model": "big",
        "messages": [
            {
                "role": "assistant",
                "content": None,
                "tool_calls": [{"id": "1", "type": "function", "function": function}],
            }
        ],
        "tools": [{"type": "function", "function": {"name": "f", "parameters": schema}}],
    }


def test_a_requests_settings_win_and_those_that_are_off_are_left_out():
    own = {"max_output_tokens": 9, "stopping_words": ["\n"], "top_p": 0.5, "best_of": 1}
    off = {"stop": [], "min_p": 0, "ignore_eos": False, "tools": [], "tool_choice": "auto", "parallel_tool_calls": True}
    wanted = {"max_completion_tokens": 5, "temperature": 0, "seed": 0}
    assert sent(own, **off, **wanted) == {"model": "big", "messages": HI, "top_p": 0.5, **wanted}


def test_a_limit_is_renamed_only_for_a_provider_that_names_the_new_field():
    attempt = RequestForm(SAME_MEANING).attempt({"max_tokens": 10**6, "temperature": 3})
    assert not attempt.adapt_to(400, "max_tokens must be at most 8192, and temperature at most 2")
    assert attempt.adapt_to(400, "Use 'max_completion_tokens' instead.")


def test_retry_after_is_seconds_or_a_date(monkeypatch):
    time = now().replace(microsecond=0)
    monkeypatch.setattr(providers, "now", lambda: time)
    date = format_datetime(time + timedelta(seconds=90), usegmt=True)
    waits = {"20": 20, "0.5": 0.5, date: 90, "999999": 3600, "soon": 1, "": 1, "1.2.3": 1}
    assert {text: providers.retry_seconds({"Retry-After": text}) for text in waits} == waits


@pytest.mark.parametrize(
    ("body", "read"),
    [
        (rb'{"error": {"code": "context_length_exceeded", "message": "No"}}', ("context_length_exceeded", "No")),
        (rb'[{"error": {"code": 400, "message": "No"}}]', (None, "No")),
        (rb'{"error": "Not a\/b"}', (None, "Not ***")),
        (rb'{"detail": "No"}', (None, "No")),
        (rb"<html>internal.example.com</html>", (None, "")),
    ],
)
def test_an_error_is_read_in_any_shape_and_without_the_key(body, read):
    assert describe_error(body, "a/b") == read
