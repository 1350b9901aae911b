"""Builds the body that a provider gets. It has OpenAI's own fields, and others only if someone has asked for them."""

from collections.abc import Mapping
from typing import Any

from pydantic_core import to_json

from seatrial_common.contract.inbound import InvalidInputError, parse
from seatrial_common.contract.openai import UNLIMITED, ChatRequest, CompletionRequest
from seatrial_common.contract.openai_chat import Message
from seatrial_common.contract.openai_fields import with_openai_names
from seatrial_common.contract.predict import PredictRequest
from seatrial_common.contract.submission import Submission
from seatrial_gateway.translations.inputs import Json

CHAT = "/v1/chat/completions"
COMPLETIONS = "/v1/completions"
PREDICT = "/predict"

_KEPT_HERE = ("user", "metadata", "store", "no_cache", "stream_options")
"""The fields that are meant for Seatrial, or that say who the caller's user is."""
_OFF_BY_DEFAULT = ("ignore_eos", "echo", "logprobs", "continue_final_message")
_COMMON_PARAMS = {
    "temperature",
    "top_p",
    "presence_penalty",
    "frequency_penalty",
    "max_output_tokens",
    "stopping_words",
}
_PREDICT_TOKENS = {False: 256, True: 512}
"""The default limit of a reply to `/predict`, without and with `prefer_chat_template`."""
THINKING_TOKENS = 2048


def for_openai(path: str, body: Mapping[str, Any], submission: Submission) -> Json:
    """Check a chat or completion request as a predictor would, and add the submission's settings to it."""
    given = {key: value for key, value in body.items() if key not in _KEPT_HERE}
    request = parse(ChatRequest, given) if path == CHAT else parse(CompletionRequest, given)
    if 0 in (request.max_tokens, request.max_completion_tokens) and not request.echo:
        raise InvalidInputError("a hosted model cannot count a prompt's tokens without replying; ask for 1 or more")
    asked = request.model_dump(mode="json", by_alias=True, exclude_unset=True, exclude_none=True, exclude={"messages"})
    own = _own_params(submission)
    if "max_completion_tokens" in asked:
        own.pop("max_tokens", None)
        asked.pop("max_tokens", None)
    if isinstance(request, ChatRequest):
        asked["messages"] = [_message(each) for each in request.with_system_prompt(submission.system_prompt).messages]
        asked["tools"] = [{"type": "function", **tool} for tool in asked.get("tools", ())]
        if request.tools or request.response_format.wanted is not None:
            own.pop("stop", None)  # The submitter's stopping words would cut JSON short.
        if not request.tools:  # OpenAI refuses these without tools.
            asked = {key: value for key, value in asked.items() if key not in ("tool_choice", "parallel_tool_calls")}
    if request.stream:
        asked["stream_options"] = {"include_usage": True}
    return _without_no_ops({**own, **asked, "model": submission.model})


def for_predict(body: Mapping[str, Any], submission: Submission, reasons: bool) -> Json:
    """Turn a request to `/predict` into a chat request for one reply."""
    request = parse(PredictRequest, body).with_system_prompt(submission.system_prompt)
    persona = "\n\n".join(filter(None, [request.memory, request.prompt]))
    messages = [{"role": "system", "content": persona}] if persona else []
    for speaker, turn in zip(request.speakers(), request.chat_history, strict=True):
        text = f"{turn.sender}: {turn.message}" if speaker == "other" else turn.message
        messages.append({"role": "assistant" if speaker == "bot" else "user", "content": text})
    if not messages:
        raise InvalidInputError("chat_history: a hosted model needs a message or a persona")
    params = request.generation_params
    asked = with_openai_names(params.model_dump(include=_COMMON_PARAMS, exclude_unset=True)) if params else {}
    limit = THINKING_TOKENS if reasons else _PREDICT_TOKENS[request.prefer_chat_template]
    chat = {"max_tokens": limit, **_own_params(submission), **asked, "seed": request.seed}
    return _without_no_ops({**chat, "model": submission.model, "messages": messages})


def _own_params(submission: Submission) -> Json:
    """Return the generation parameters that the submitter set."""
    return with_openai_names(submission.generation_params.model_dump(include=set(submission.explicit) - {"best_of"}))


def _without_no_ops(body: Json) -> Json:
    """Leave out what is empty, and those of a predictor's own fields that are turned off."""
    off = {"top_k": UNLIMITED, "min_p": 0, "repetition_penalty": 1, "best_of": body.get("n", 1)}
    return {
        key: value
        for key, value in body.items()
        if value not in (None, [], {}, off.get(key)) and not (value is False and key in _OFF_BY_DEFAULT)
    }


def _message(message: Message) -> Json:
    fields = message.model_dump(exclude_none=True, exclude={"reasoning_content", "prefix"})
    for call in fields.get("tool_calls", ()):
        if not isinstance(arguments := call["function"]["arguments"], str):
            call["function"]["arguments"] = to_json(arguments).decode()
    if not fields.get("tool_calls"):
        fields.pop("tool_calls", None)
    return {"content": None if message.tool_calls else "", **fields} | ({"prefix": True} if message.prefix else {})
