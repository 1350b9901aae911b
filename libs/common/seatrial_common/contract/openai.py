"""The parts of OpenAI's API that a predictor takes. A field that it cannot honour is refused, never ignored."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, JsonValue, NonNegativeInt, field_validator, model_validator

from seatrial_common.contract.base import NotBool, Record
from seatrial_common.contract.generation import (
    Candidates,
    GenerationParams,
    MinP,
    Penalty,
    PromptFormat,
    RepetitionPenalty,
    Temperature,
    TemplateVariables,
    TopK,
    TopP,
)
from seatrial_common.contract.openai_chat import Message, ResponseFormat, Tool
from seatrial_common.contract.openai_fields import without_no_op_fields
from seatrial_common.contract.predict import Controls

UNLIMITED = 2**30
"""The number that stands for no limit on a count of tokens."""

_SAME_NAME = {"temperature", "top_p", "min_p", "top_k", "presence_penalty", "frequency_penalty", "repetition_penalty"}
_OFF_VALUES: dict[str, dict[float, object]] = {
    "top_k": {0: UNLIMITED, -1: UNLIMITED},
    "top_p": {0: 1e-9},
    "repetition_penalty": {0: 1},
    "seed": {-1: None},
    "max_tokens": {-1: None},
    "max_completion_tokens": {-1: None},
}
"""Maps the values with which clients turn a setting off to the equivalent values here."""
_MAX_CHOICES = 256

TokenId = Annotated[NonNegativeInt, NotBool]
TokenCount = Annotated[int, Field(ge=0), NotBool]
Alternatives = Annotated[int, Field(ge=0, le=20)]


class StreamOptions(Record):
    include_usage: bool = False
    continuous_usage_stats: bool = False
    """This is accepted because GuideLLM sends it. Usage is still reported only at the end."""
    include_obfuscation: bool = False


class OpenAiRequest(Controls):
    """The fields common to both of OpenAI's routes.

    A parameter that is left out has the submitter's value if they set one, and otherwise imposes no limit.
    """

    model: str | None = None
    n: Candidates = 1
    best_of: Candidates | None = None
    """Sample this many candidates, and answer with the best `n`."""
    max_tokens: TokenCount | None = None
    max_completion_tokens: TokenCount | None = None
    temperature: Temperature | None = None
    top_p: TopP | None = None
    min_p: MinP | None = None
    top_k: TopK | None = None
    presence_penalty: Penalty | None = None
    frequency_penalty: Penalty | None = None
    repetition_penalty: RepetitionPenalty | None = None
    stop: list[str] | None = Field(default=None, max_length=4096)
    stop_token_ids: list[TokenId] = Field(default=[], max_length=64)
    stream: bool = False
    stream_options: StreamOptions = StreamOptions()
    user: str | None = None
    metadata: dict[str, JsonValue] | None = None
    """The gateway keeps it in the request's record."""
    store: bool = False
    """This has no effect. Only an admin turns recording on."""
    logit_bias: dict[TokenId, Annotated[float, Field(ge=-100, le=100)]] = Field(default={}, max_length=1024)
    response_format: ResponseFormat = ResponseFormat(type="text")

    @model_validator(mode="before")
    @classmethod
    def _normalize(cls, body: object) -> object:
        if not isinstance(body, dict):
            return body
        fields = {"repetition_penalty" if key == "repeat_penalty" else key: value for key, value in body.items()}
        for key, values in _OFF_VALUES.items():
            if type(number := fields.get(key)) in (int, float):
                fields[key] = values.get(number, number)  # type: ignore[arg-type]
        if type(seed := fields.get("seed")) is int:
            fields["seed"] = seed % 2**63
        if fields.pop("cache_salt", None):  # It keeps one client's prompts from another's cache.
            fields["no_cache"] = True
        return without_no_op_fields(fields, cls.model_fields)

    @field_validator("stop", mode="before")
    @classmethod
    def _one_or_many(cls, value: object) -> object:
        return [value] if isinstance(value, str) else value

    @model_validator(mode="after")
    def _best_of_fits(self) -> Self:
        if self.best_of and (self.best_of < self.n or (self.stream and self.best_of > self.n)):
            raise ValueError("best_of: should be at least n, and equal to it in a stream")
        return self

    @property
    def alternatives(self) -> int | None:
        """How many of the likeliest tokens to show beside each token. None if no log-probability is wanted."""
        return None

    def generation_params(self) -> GenerationParams:
        """Return only the parameters that the request sets. They may allow longer replies than `/predict` does."""
        params = self.model_dump(include=_SAME_NAME) | {
            "best_of": self.best_of or self.n,
            "max_output_tokens": self.max_tokens if self.max_completion_tokens is None else self.max_completion_tokens,
            "stopping_words": self.stop,
        }
        return GenerationParams().model_copy(update={key: value for key, value in params.items() if value is not None})


TokenIds = Annotated[list[TokenId], Field(min_length=1, fail_fast=True)]


class CompletionRequest(OpenAiRequest):
    """A request to `/v1/completions`."""

    prompt: str | TokenIds | Annotated[list[str | TokenIds], Field(min_length=1, fail_fast=True)]
    """The prompt as a text or as token ids, or a list of such prompts."""
    logprobs: Alternatives | Literal[False] = False
    echo: bool = False
    """Repeat the prompt, with its log-probabilities if `logprobs` is set."""

    @model_validator(mode="after")
    def _check_choice_count(self) -> Self:
        if len(self.prompts) * (self.best_of or self.n) > _MAX_CHOICES:
            raise ValueError(f"prompt: a request may have {_MAX_CHOICES} replies in all")
        return self

    @property
    def prompts(self) -> list[str | list[int]]:
        prompt: Any = self.prompt
        return [prompt] if isinstance(prompt, str) or isinstance(prompt[0], int) else prompt

    @property
    def alternatives(self) -> int | None:
        return None if self.logprobs is False else self.logprobs


class ChatRequest(OpenAiRequest):
    """A request to `/v1/chat/completions`."""

    messages: list[Message] = Field(min_length=1, fail_fast=True)
    logprobs: bool = False
    top_logprobs: Alternatives = 0
    echo: Literal[False] = False
    tools: list[Tool] = Field(default=[], max_length=256, fail_fast=True)
    tool_choice: Literal["none", "auto", "required"] | Tool = "auto"
    parallel_tool_calls: bool = True
    reasoning_effort: str | None = Field(default=None, pattern=r"^[a-z]{1,16}$")
    chat_template_kwargs: TemplateVariables = Field(default={})
    continue_final_message: bool = False
    add_generation_prompt: bool | None = None
    """Start a new assistant message. This is the default, unless the final message is continued."""

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        if self.continues and self.add_generation_prompt:
            raise ValueError("continue_final_message: add_generation_prompt should then be false")
        if self.continues and (self.messages[-1].content is None or self.messages[-1].tool_calls):
            raise ValueError("continue_final_message: the last message should have content, and no tool_calls")
        if self.must_call and not self.callable_tools:
            raise ValueError("tool_choice: it asks for a tool that is not among tools")
        return self

    @property
    def alternatives(self) -> int | None:
        return self.top_logprobs if self.logprobs or self.top_logprobs else None

    def with_system_prompt(self, text: str | None) -> Self:
        """Return the request with that text as its first message, unless it has a system message of its own."""
        if not text or any(message.role in ("system", "developer") for message in self.messages):
            return self
        return self.model_copy(update={"messages": [Message(role="system", content=text), *self.messages]})

    @property
    def continues(self) -> bool:
        return self.continue_final_message or self.messages[-1].prefix

    @property
    def must_call(self) -> bool:
        return self.tool_choice not in ("none", "auto")

    @property
    def callable_tools(self) -> list[Tool]:
        if isinstance(self.tool_choice, Tool):
            return [tool for tool in self.tools if tool.function.name == self.tool_choice.function.name]
        return [] if self.tool_choice == "none" else self.tools


class RewardRequest(Record):
    """A request to a predictor's `/rewards`, which has its reward model score replies to one conversation."""

    messages: list[Message] = Field(min_length=1, fail_fast=True)
    replies: list[str] = Field(min_length=1, max_length=16)


class Serving(Record):
    """What a predictor reports about its model under `/v1/models`."""

    max_model_len: int | None = None
    """The context length: the most tokens that a prompt and its reply may have together."""
    predict_format: PromptFormat | None = None
    chat_format: PromptFormat | None = None
    reasons: bool = False
    """The model's chat template supports reasoning, so a reply may begin with a long thought."""
    temperature: float | None = None
    """The submission's temperature, if it sets one."""

    @property
    def has_two_formats(self) -> bool:
        return self.predict_format != self.chat_format


def model_card(name: str, created: int, serving: Serving | None = None) -> dict[str, Any]:
    """Return a model's entry for `/v1/models`, with the context length under both vLLM's and OpenRouter's names."""
    known = {**vars(serving), "context_length": serving.max_model_len} if serving and serving.max_model_len else {}
    return {"id": name, "object": "model", "created": created, "owned_by": "seatrial", **known}
