"""The settings with which a submission's prompts are built and its replies are sampled."""

from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Discriminator, Field, JsonValue, Tag

from seatrial_common.contract.base import NotBool, Record

Temperature = Annotated[float, Field(ge=0), NotBool]
TopP = Annotated[float, Field(gt=0, le=1), NotBool]
MinP = Annotated[float, Field(ge=0, le=1), NotBool]
TopK = Annotated[int, Field(gt=0), NotBool]
Penalty = Annotated[float, Field(ge=-2, le=2), NotBool]
RepetitionPenalty = Annotated[float, Field(ge=0.01, le=10), NotBool]
OutputTokens = Annotated[int, Field(ge=1, le=1024), NotBool]
Candidates = Annotated[int, Field(ge=1, le=16), NotBool]


class GenerationParams(Record):
    """How replies are sampled."""

    temperature: Temperature = 1.0
    """The sampling temperature. With 0, the likeliest token is always taken."""
    top_p: TopP = 1.0
    min_p: MinP = 0.0
    top_k: TopK = 40
    presence_penalty: Penalty = 0.0
    frequency_penalty: Penalty = 0.0
    repetition_penalty: RepetitionPenalty = 1.0
    """A value above 1 makes tokens less likely if they are already in the prompt or the reply."""
    stopping_words: list[str] = Field(default=["\n"], max_length=4096)
    """A reply is cut off before the first of these texts that it contains."""
    max_input_tokens: Annotated[int, Field(ge=16, le=8192), NotBool] = 1024
    max_output_tokens: OutputTokens = 64
    best_of: Candidates = 8
    """The number of candidates that are sampled for each reply."""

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
    """Shorten a long history by dropping whole messages."""
    truncation_step: Annotated[int, Field(ge=1, le=1024), NotBool] = Field(default=1, exclude_if=lambda step: step == 1)
    """The number of messages to drop at a time, so that the prompt's start stays cached for several turns."""


AnyFormatter = Annotated[
    Annotated[Formatter, Tag("<templates>")] | Annotated[Literal["chat_template"], Tag("<name>")],
    Discriminator(lambda value: "<name>" if isinstance(value, str) else "<templates>"),
]
"""A formatter, or `chat_template` for the repo's template. Error messages omit the tags in angle brackets."""

PromptFormat = Literal["formatter", "chat_template"]

ChatStyle = Literal["assistant", "roleplay"]
"""How the chat route builds prompts. With `roleplay`, the system message is a persona, the model thinks only when a
request asks for it, and the formatter stands in for a broken chat template."""

_RESERVED_BY_TRANSFORMERS = frozenset(
    {"add_generation_prompt", "chat_template", "continue_final_message", "conversations", "messages", "tools"}
    | {"return_assistant_tokens_mask"}
)


def _refuse_reserved_names(variables: dict[str, JsonValue]) -> dict[str, JsonValue]:
    if reserved := sorted(variables.keys() & _RESERVED_BY_TRANSFORMERS):
        raise ValueError(f"{reserved[0]} cannot be set here")
    return variables


TemplateVariables = Annotated[dict[str, JsonValue], AfterValidator(_refuse_reserved_names)]


def explicit_settings(body: Record) -> list[str]:
    """Return the names of the generation parameters that the body sets, plus `formatter` if it sets one."""
    params: GenerationParams = vars(body)["generation_params"]
    return sorted(params.model_fields_set | (body.model_fields_set & {"formatter"}))
