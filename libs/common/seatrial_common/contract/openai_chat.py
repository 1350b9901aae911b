"""The parts of a chat request: messages, tools and formats."""

from typing import Annotated, ClassVar, Literal, Self

from pydantic import Field, JsonValue, field_validator, model_validator

from seatrial_common.contract.base import Record
from seatrial_common.contract.openai_fields import without_idle_fields

Schema = dict[str, JsonValue]
ToolName = Annotated[str, Field(pattern=r"^[\w.:/-]{1,128}$")]


class _Part(Record):
    """A client that sends back our own message adds fields of its own, and those that we left out, empty."""

    _ADDED: ClassVar[tuple[str, ...]] = (
        *("annotations", "cache_control", "index", "parsed", "parsed_arguments", "provider_specific_fields"),
        *("reasoning_details", "thinking_blocks"),
    )

    @model_validator(mode="before")
    @classmethod
    def _without_idle_fields(cls, body: object) -> object:
        return without_idle_fields(body, cls.model_fields, cls._ADDED)


class Function(_Part):
    name: ToolName
    description: str | None = None
    parameters: Schema | None = None
    strict: bool = False
    """Its arguments must follow `parameters`."""


class Tool(_Part):
    type: Literal["function"] = "function"
    function: Function


class FunctionCall(_Part):
    name: str
    arguments: str | dict[str, JsonValue] = "{}"


class ToolCall(_Part):
    id: str | None = None
    type: Literal["function"] = "function"
    function: FunctionCall


class Message(_Part):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: str | list[dict[str, str]] | None = None
    """A text, or parts of the type `text`."""
    name: str | None = Field(default=None, max_length=256)
    reasoning_content: str | None = None
    tool_calls: list[ToolCall] | None = None
    tool_call_id: str | None = None
    prefix: bool = False
    """In the last message, it stands for `continue_final_message`."""

    @model_validator(mode="before")
    @classmethod
    def _under_our_names(cls, body: object) -> object:
        if not isinstance(body, dict):
            return body
        ours = {key: value for key, value in body.items() if key not in ("id", "reasoning", "refusal")}
        others = {"reasoning_content": body.get("reasoning"), "content": body.get("refusal")}
        return ours | {key: value for key, value in others.items() if value and not ours.get(key)}

    @field_validator("content", mode="before")
    @classmethod
    def _only_text(cls, content: object) -> object:
        return [_text_part(part) for part in content] or "" if isinstance(content, list) else content

    @model_validator(mode="after")
    def _says_something(self) -> Self:
        if self.content is None and self.role != "assistant":
            raise ValueError("content: required")
        if self.tool_calls and self.role != "assistant":
            raise ValueError("tool_calls: only the assistant makes them")
        return self


def _text_part(part: object) -> dict[str, str]:
    text = part.get("text", part.get("refusal")) if isinstance(part, dict) else part
    if not isinstance(text, str):
        kind = str(part.get("type"))[:32] if isinstance(part, dict) else type(part).__name__
        raise ValueError(f"should hold only text, and has a part of the type {kind}")
    return {"type": "text", "text": text}


class NamedSchema(_Part):
    name: str | None = None
    description: str | None = None
    schema_: Schema = Field(default={"type": "object"}, alias="schema")
    strict: bool = False
    """The reply follows the schema either way."""

    @model_validator(mode="before")
    @classmethod
    def _without_idle_fields(cls, body: object) -> object:
        return without_idle_fields(body, [*cls.model_fields, "schema"])


class ResponseFormat(_Part):
    type: Literal["text", "json_object", "json_schema"]
    json_schema: NamedSchema | None = None

    @model_validator(mode="after")
    def _has_its_schema(self) -> Self:
        if self.type == "json_schema" and self.json_schema is None:
            raise ValueError("json_schema: required")
        return self

    @property
    def wanted(self) -> Schema | None:
        """What the reply must follow."""
        return None if self.type == "text" else (self.json_schema or NamedSchema()).schema_
