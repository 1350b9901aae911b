"""How a submission wants its prompts built and its replies sampled."""

from typing import Annotated, Self

from pydantic import Field

from seatrial_common.contract.base import NotBool, Record


class GenerationParams(Record):
    """How replies are sampled."""

    temperature: Annotated[float, Field(ge=0), NotBool] = 1.0
    """0 always takes the likeliest token."""
    top_p: Annotated[float, Field(gt=0, le=1), NotBool] = 1.0
    min_p: Annotated[float, Field(ge=0, le=1), NotBool] = 0.0
    top_k: Annotated[int, Field(gt=0), NotBool] = 40
    presence_penalty: Annotated[float, Field(ge=-2, le=2), NotBool] = 0.0
    frequency_penalty: Annotated[float, Field(ge=-2, le=2), NotBool] = 0.0
    stopping_words: list[str] = Field(default=["\n"])
    """A reply ends before the first of these."""
    max_input_tokens: Annotated[int, Field(ge=16, le=8192), NotBool] = 1024
    max_output_tokens: Annotated[int, Field(ge=1, le=1024), NotBool] = 64
    best_of: Annotated[int, Field(ge=1, le=16), NotBool] = 8
    """Candidates sampled for each reply."""

    def overridden_by(self, other: Self | None) -> Self:
        return self.model_copy(update=other.model_dump(exclude_unset=True)) if other else self


class Formatter(Record):
    """Templates that turn a conversation into a prompt. Only the named fields are substituted."""

    memory_template: str = "{bot_name}'s Persona: {memory}\n####\n"
    prompt_template: str = "{prompt}\n<START>\n"
    bot_template: str = "{bot_name}: {message}\n"
    user_template: str = "{user_name}: {message}\n"
    response_template: str = "{bot_name}:"
    truncate_by_message: bool = False
    """Shorten a long history by whole messages."""
