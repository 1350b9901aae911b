"""What a predictor is started with, takes and answers."""

from typing import Annotated

from pydantic import Field

from seatrial_common.contract.base import NotBool, Record
from seatrial_common.contract.generation import Formatter, GenerationParams


class PredictorConfig(Record):
    artifact: str
    """A folder or an `s3://` prefix."""
    submission_id: str | None = None
    generation_params: GenerationParams = GenerationParams()
    formatter: Formatter = Formatter()
    reward_repo: str | None = None
    reward_commit: str | None = None
    reward_formatter: Formatter | None = None


class ChatMessage(Record):
    sender: str
    message: str


class PredictRequest(Record):
    memory: str = ""
    prompt: str = ""
    chat_history: list[ChatMessage]
    bot_name: str = Field(default="Bot", max_length=256)
    user_name: str = Field(default="You", max_length=256)
    generation_params: GenerationParams | None = None
    """Overrides the submission's, key by key."""
    seed: Annotated[int, Field(ge=0, lt=2**63), NotBool] | None = None
    ignore_eos: bool = False
    """Generate `max_output_tokens` whatever end tokens and stopping words come."""
    no_cache: bool = False
    submission_id: str | None = None
    """A predictor that serves another submission refuses the request."""


class Usage(Record):
    prompt_tokens: int
    completion_tokens: int
    """Summed over all candidates."""
    total_tokens: int


class PredictResponse(Record):
    predictions: list[str] = Field(min_length=1)
    model_input: str
    usage: Usage
