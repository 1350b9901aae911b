"""What a predictor is started with, takes and answers."""

from typing import Annotated, Literal

from pydantic import Field

from seatrial_common.contract.base import NotBool, Record
from seatrial_common.contract.generation import AnyFormatter, ChatStyle, Formatter, GenerationParams, TemplateVariables

MAX_REQUEST_BYTES = 2**20
LEAST_VLLM_CONTEXT = 4096 + 64
"""The context that the preflight wants room for on a GPU, whatever the submission's own parameters are."""

RUNS_PATH = "/runs/"
"""A shared server has each run's routes under this and the run's name."""
PACKED_FAMILIES = ("llama", "mistral", "qwen2", "qwen3")
"""Those whose weights the embedded engine does not expand."""
LORA_FAMILIES = (*PACKED_FAMILIES, "gemma", "gemma2", "gemma3_text", "phi3")
"""Those on which both engines serve an adapter unmerged."""

EngineName = Literal["embedded", "vllm"]
SpareReplies = Annotated[int, Field(ge=0, le=10_000), NotBool]


class PredictorConfig(Record):
    artifact: str
    """A folder or an `s3://` prefix."""
    submission_id: str | None = None
    generation_params: GenerationParams = GenerationParams()
    formatter: AnyFormatter = Formatter()
    reward_repo: str | None = None
    reward_commit: str | None = None
    reward_formatter: AnyFormatter | None = None
    max_cached_responses: SpareReplies = 0
    engine: EngineName = "embedded"
    num_gpus: int = 0
    vllm_url: str | None = None
    """A server that already runs this model."""
    queue_limit: int | None = Field(default=None, ge=1)
    """Requests that may be open at once."""
    chat_template_kwargs: TemplateVariables = Field(default={}, exclude_if=lambda variables: not variables)
    explicit: list[str] = Field(default=[])
    """The names of the settings that the submitter chose, as in a `Submission`."""
    chat_style: ChatStyle = "assistant"
    adapter: str | None = Field(default=None, exclude_if=lambda uri: uri is None)
    """The folder or prefix of one that is served unmerged."""
    max_adapter_rank: int = Field(default=0, exclude_if=lambda rank: not rank)
    """What the engine makes room for."""
    variants: str | None = Field(default=None, exclude_if=lambda uri: uri is None)
    """Set for a shared server: the `s3://` prefix of its runs' own configs, each as `<name>.json`."""


def variant_uri(prefix: str, name: str) -> str:
    return f"{prefix}{name}.json"


class ChatMessage(Record):
    sender: str
    message: str


class Controls(Record):
    """What every generating route takes."""

    seed: Annotated[int, Field(ge=0, lt=2**63), NotBool] | None = None
    ignore_eos: bool = False
    """Generate `max_output_tokens` whatever end tokens and stopping words come."""
    no_cache: bool = False
    """Neither use nor keep spare replies and cached prompts."""


class PredictRequest(Controls):
    memory: str = ""
    prompt: str = ""
    chat_history: list[ChatMessage]
    bot_name: str = Field(default="Bot", max_length=256)
    user_name: str = Field(default="You", max_length=256)
    generation_params: GenerationParams | None = None
    """Overrides the submission's, key by key."""
    submission_id: str | None = None
    """A predictor that serves another submission refuses the request."""
    prefer_chat_template: bool = False
    """Prompt the model as the chat route does: by the repo's template, unless the submitter chose a formatter."""


class Usage(Record):
    prompt_tokens: int
    completion_tokens: int
    """Summed over all candidates."""
    total_tokens: int


class PredictResponse(Record):
    predictions: list[str] = Field(min_length=1)
    model_input: str
    reward_input: str | None = None
    """What the reward model read of this reply, if it was asked."""
    usage: Usage
