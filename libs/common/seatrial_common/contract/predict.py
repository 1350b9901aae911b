"""A predictor's configuration, and the request and response of its `/predict` route."""

import hashlib
from typing import Annotated, Literal

from pydantic import Field

from seatrial_common.contract.base import NotBool, Record
from seatrial_common.contract.generation import AnyFormatter, ChatStyle, Formatter, GenerationParams, TemplateVariables

MAX_REQUEST_BYTES = 2**20
MAX_MESSAGES = 8192
"""The most messages in a request's conversation. `/predict` could not fit more in its longest prompt."""
LEAST_VLLM_CONTEXT = 4096 + 64
"""The context length that the preflight requires room for on a GPU, whatever the submission's parameters."""

RUNS_PATH = "/runs/"
"""A shared server serves each run's routes under this path followed by the run's name."""
PACKED_FAMILIES = ("llama", "mistral", "qwen2", "qwen3")
"""The model families whose quantized weights the embedded engine keeps packed in memory."""
MAX_SCREEN_BYTES = 2**28
"""The largest 8-bit copy of an output layer that the embedded engine makes, to screen tokens with."""
LORA_FAMILIES = (*PACKED_FAMILIES, "gemma", "gemma2", "gemma3_text", "phi3")
"""The model families for which both engines can serve an adapter without merging it."""
_BOTS = ("bot", "assistant", "ai", "model", "character", "")

EngineName = Literal["embedded", "vllm"]
SpareReplies = Annotated[int, Field(ge=0, le=10_000), NotBool]


class PredictorConfig(Record):
    """The configuration that a predictor is started with."""

    artifact: str
    """The artifact's folder or `s3://` prefix."""
    submission_id: str | None = None
    generation_params: GenerationParams = GenerationParams()
    system_prompt: str | None = Field(default=None, exclude_if=lambda text: text is None)
    formatter: AnyFormatter = Formatter()
    reward_repo: str | None = None
    reward_commit: str | None = None
    reward_formatter: AnyFormatter | None = None
    max_cached_responses: SpareReplies = 0
    engine: EngineName = "embedded"
    num_gpus: int = 0
    gpu_share: float = Field(default=1, exclude_if=lambda share: share == 1)
    """The share of the GPU's memory that is its own."""
    kv_cache_bytes: int | None = Field(default=None, exclude_if=lambda size: size is None)
    """On a shared GPU, the size of vLLM's cache of keys and values."""
    vllm_url: str | None = None
    """The URL of a vLLM server that already runs this model."""
    queue_limit: int | None = Field(default=None, ge=1)
    """The number of requests that may be open at once."""
    chat_template_kwargs: TemplateVariables = Field(default={}, exclude_if=lambda variables: not variables)
    explicit: list[str] = Field(default=[])
    """The names of the settings that the submitter chose, as in a `Submission`."""
    chat_style: ChatStyle = "assistant"
    adapter: str | None = Field(default=None, exclude_if=lambda uri: uri is None)
    """The folder or prefix of an adapter that is served without merging."""
    max_adapter_rank: int = Field(default=0, exclude_if=lambda rank: not rank)
    """The highest adapter rank that the engine reserves memory for."""
    variants: str | None = Field(default=None, exclude_if=lambda uri: uri is None)
    """For a shared server, the `s3://` prefix that holds each run's configuration as `<name>.json`."""
    key_digests: list[str] = Field(default=[], exclude_if=lambda digests: not digests)
    """The `key_digest` of each key that callers may present. With none, the predictor answers anyone."""

    def with_keys(self, *keys: str) -> "PredictorConfig":
        """Return the config of a predictor that demands one of these keys. It holds only their digests."""
        return self.model_copy(update={"key_digests": [key_digest(key) for key in keys]})


def key_digest(key: str) -> str:
    return hashlib.sha256(key.encode(errors="replace")).hexdigest()


def variant_uri(prefix: str, name: str) -> str:
    return f"{prefix}{name}.json"


def bearer(token: str | None) -> dict[str, str]:
    """Return the header that presents a token to a predictor, or no header if there is no token."""
    return {"Authorization": f"Bearer {token}"} if token else {}


class ChatMessage(Record):
    sender: str
    message: str


class Controls(Record):
    """The fields that every route which generates text accepts."""

    seed: Annotated[int, Field(ge=0, lt=2**63), NotBool] | None = None
    ignore_eos: bool = False
    """Generate all of `max_output_tokens`, ignoring end tokens and stopping words."""
    no_cache: bool = False
    """Neither use nor store cached replies and cached prompts."""


class PredictRequest(Controls):
    """A conversation for the model to reply to."""

    memory: str = ""
    prompt: str = ""
    chat_history: list[ChatMessage] = Field(fail_fast=True)
    bot_name: str = Field(default="Bot", max_length=256)
    user_name: str = Field(default="You", max_length=256)
    generation_params: GenerationParams | None = None
    """These override the submission's parameters, key by key."""
    submission_id: str | None = None
    """If this is set, a predictor that serves a different submission refuses the request."""
    prefer_chat_template: bool = False
    """Prompt the model as the chat route does: by the repo's template, unless the submitter chose a formatter."""

    def speakers(self) -> list[Literal["user", "bot", "other"]]:
        """Decide from each sender's name whose message it is."""
        users = ("user", self.user_name.casefold())
        bots = {*_BOTS, self.bot_name.casefold()}
        others = {turn.sender.casefold() for turn in self.chat_history} - {*users, *bots}
        if len(others) == 1 and self.bot_name == "Bot":  # The bot has a name only in the history.
            bots |= others

        def speaker(sender: str) -> Literal["user", "bot", "other"]:
            if sender != self.bot_name and sender.casefold() in users:
                return "user"
            return "bot" if sender.casefold() in bots else "other"

        return [speaker(turn.sender) for turn in self.chat_history]

    def with_system_prompt(self, text: str | None) -> "PredictRequest":
        """Return the request with that text as its memory, unless it has a persona of its own."""
        return self.model_copy(update={"memory": text}) if text and not (self.memory or self.prompt) else self


class Usage(Record):
    prompt_tokens: int
    completion_tokens: int
    """The number of tokens that were generated, summed over all candidates."""
    total_tokens: int


class Cut(Record):
    """Why a reply ended before the model had finished it."""

    cause: Literal["stopping_word", "max_output_tokens", "context"]
    """With `context`, the prompt and the reply together filled the model's context."""
    stopping_word: str | None = None
    tokens: int | None = None
    """The reply's length, if that was the cause."""

    @property
    def summary(self) -> str:
        if self.cause == "stopping_word":
            return f"It was cut at the stopping word {self.stopping_word!r}."
        limit = "max_output_tokens" if self.cause == "max_output_tokens" else "the end of the model's context"
        return f"It was cut at {limit}" + (f", after {self.tokens} tokens." if self.tokens else ".")


class PredictResponse(Record):
    predictions: list[str] = Field(min_length=1)
    model_input: str
    reward_input: str | None = None
    """The text that the reward model read for this reply, if one was used."""
    usage: Usage
    cut: Cut | None = Field(default=None, exclude_if=lambda cut: cut is None)
    """Set if the model did not end the reply by itself."""
