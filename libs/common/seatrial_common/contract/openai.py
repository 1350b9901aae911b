"""The parts of OpenAI's API that a predictor takes. A field that it cannot honour is refused, never ignored."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, JsonValue, NonNegativeInt, field_validator, model_validator

from seatrial_common.contract.base import NotBool, Record
from seatrial_common.contract.generation import (
    Candidates,
    GenerationParams,
    MinP,
    OutputTokens,
    Penalty,
    RepetitionPenalty,
    Temperature,
    TopK,
    TopP,
)
from seatrial_common.contract.predict import Controls

_SAME_NAME = {"temperature", "top_p", "min_p", "top_k", "presence_penalty", "frequency_penalty", "repetition_penalty"}


class StreamOptions(Record):
    include_usage: bool = False
    continuous_usage_stats: bool = False
    include_obfuscation: bool = False


class OpenAiRequest(Controls):
    """What is left out is the submission's."""

    model: str | None = None
    n: Candidates = 1
    best_of: Candidates | None = None
    """Sample this many, and answer with the best `n`."""
    max_tokens: OutputTokens | None = None
    max_completion_tokens: OutputTokens | None = None
    temperature: Temperature | None = None
    top_p: TopP | None = None
    min_p: MinP | None = None
    top_k: TopK | None = None
    presence_penalty: Penalty | None = None
    frequency_penalty: Penalty | None = None
    repetition_penalty: RepetitionPenalty | None = None
    stop: list[str] | None = Field(default=None, max_length=4096)
    stream: bool = False
    stream_options: StreamOptions = StreamOptions()
    user: str | None = None
    metadata: dict[str, JsonValue] | None = None
    store: Literal[False] = False
    logprobs: Literal[False] = False
    echo: Literal[False] = False
    logit_bias: dict[str, float] = Field(default={}, max_length=0)

    @field_validator("stop", mode="before")
    @classmethod
    def _one_or_many(cls, value: object) -> object:
        return [value] if isinstance(value, str) else value

    @model_validator(mode="after")
    def _best_of_fits(self) -> Self:
        if self.best_of and (self.best_of < self.n or (self.stream and self.best_of > self.n)):
            raise ValueError("best_of: should be at least n, and equal to it in a stream")
        return self

    def generation_params(self) -> GenerationParams:
        given = self.model_dump(include=_SAME_NAME) | {
            "best_of": self.best_of or self.n,
            "max_output_tokens": self.max_completion_tokens or self.max_tokens,
            "stopping_words": self.stop,
        }
        return GenerationParams.model_validate({key: value for key, value in given.items() if value is not None})


class CompletionRequest(OpenAiRequest):
    prompt: str | Annotated[list[Annotated[NonNegativeInt, NotBool]], Field(min_length=1)]
    """One text, or its token ids."""

    @field_validator("prompt", mode="before")
    @classmethod
    def _batch_of_one(cls, value: object) -> object:
        if isinstance(value, list) and value and isinstance(value[0], str | list):
            if len(value) > 1:
                raise ValueError("should be one prompt")
            return value[0]
        return value


class Message(Record):
    role: Literal["system", "developer", "user", "assistant"]
    content: str
    name: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _without_blanks(cls, message: object) -> object:
        """A client that sends back our own message adds the fields that we left out, empty."""
        if not isinstance(message, dict):
            return message
        return {key: value for key, value in message.items() if value is not None and value != []}

    @field_validator("content", mode="before")
    @classmethod
    def _joined(cls, value: object) -> object:
        if not isinstance(value, list):
            return value
        if not all(isinstance(part, dict) and isinstance(part.get("text"), str) for part in value):
            raise ValueError("should hold only text")
        return "\n".join(part["text"] for part in value)


class ChatRequest(OpenAiRequest):
    messages: list[Message] = Field(min_length=1)


def model_card(name: str, created: int) -> dict[str, Any]:
    return {"id": name, "object": "model", "created": created, "owned_by": "seatrial"}
