"""A case of an evaluation suite: a prompt, and the checks that the reply must pass."""

import json
import unicodedata
from decimal import Decimal
from typing import Annotated, Any, Literal, Self

import regex
from pydantic import AfterValidator, BeforeValidator, Field, PositiveInt, field_validator, model_validator

from seatrial_common.contract.base import NotBool, Record
from seatrial_evals.numbers import is_close, last_number, number_in_field
from seatrial_evals.schemas import checked_schema
from seatrial_evals.typography import comparable, searchable

CHECKS = ("exact", "contains", "not_contains", "regex", "json_schema", "number", "rubric")
_REGEX_SECONDS = 2


def _as_text(value: object) -> object:
    if isinstance(value, bool):
        return json.dumps(value)
    return unicodedata.normalize("NFC", str(value)) if isinstance(value, str | int | float) else value


Text = Annotated[str, Field(max_length=200_000), BeforeValidator(_as_text)]
Texts = Annotated[
    list[Annotated[str, Field(min_length=1, max_length=200_000), BeforeValidator(_as_text)]],
    BeforeValidator(lambda value: value if isinstance(value, list) else [value]),
]
Number = Annotated[Decimal, BeforeValidator(number_in_field)]


class Message(Record):
    role: Literal["system", "user", "assistant"]
    content: Text


class Case(Record):
    """A prompt and its checks. It passes if the reply meets all of them."""

    id: Annotated[Text, Field(max_length=200)] | None = None
    system: Text | None = None
    prompt: Text | None = None
    messages: list[Message] = Field(default=[])
    """The conversation before the prompt, or the whole conversation if there is no prompt."""
    max_tokens: Annotated[PositiveInt, NotBool] | None = None
    exact: Texts = Field(default=[])
    """The reply must equal one of these texts."""
    contains: Texts = Field(default=[])
    not_contains: Texts = Field(default=[])
    regex: Texts = Field(default=[])
    ignore_case: bool = False
    json_schema: Annotated[dict[str, Any], AfterValidator(checked_schema)] | None = None
    number: Number | None = None
    """The last number in the reply must equal this, within `tolerance`."""
    tolerance: Annotated[Number, Field(ge=0)] = Decimal(0)
    rubric: Text | None = None

    @field_validator("tolerance", mode="before")
    @classmethod
    def _is_absolute(cls, tolerance: object) -> object:
        if "%" in str(tolerance):
            raise ValueError("should be the largest difference allowed, and not a percentage")
        return tolerance

    @field_validator("regex")
    @classmethod
    def _compiles(cls, patterns: list[str]) -> list[str]:
        if any("\b" in pattern for pattern in patterns):
            raise ValueError(r"has a backspace, which is what \b means between double quotes; write \\b")
        try:
            return [regex.compile(pattern).pattern for pattern in patterns]
        except (regex.error, RecursionError) as error:
            raise ValueError(f"is no regular expression: {error}") from None

    @model_validator(mode="after")
    def _has_prompt_and_check(self) -> Self:
        if not (self.prompt or (self.messages and self.messages[-1].role == "user")):
            raise ValueError("it needs a prompt, or messages that end with the user's")
        if all(getattr(self, check) in (None, []) for check in CHECKS):
            raise ValueError(f"it needs a check: {', '.join(CHECKS)}")
        return self

    @property
    def question(self) -> str:
        return self.prompt or self.messages[-1].content

    def conversation(self, default_system: str | None) -> list[dict[str, str]]:
        """Return the messages to send. The default system message is used only if the case has none."""
        has_system = any(message.role == "system" for message in self.messages)
        system = self.system or (None if has_system else default_system)
        return [
            *([{"role": "system", "content": system}] if system else []),
            *(message.model_dump() for message in self.messages),
            *([{"role": "user", "content": self.prompt}] if self.prompt else []),
        ]

    def fault_in(self, reply: str) -> str | None:
        """Describe the first text or number check that the reply fails. Schemas and rubrics are checked elsewhere."""
        if self.exact and not any(self._equals(each, reply) for each in self.exact):
            return f"it is not exactly {' or '.join(map(repr, self.exact))}"
        if missing := [each for each in self.contains if not self._is_in(each, reply)]:
            return f"it lacks {missing[0]!r}"
        if present := [each for each in self.not_contains if self._is_in(each, reply)]:
            return f"it has {present[0]!r}"
        return self._unmatched(reply) or self._wrong_number(reply)

    def _equals(self, text: str, reply: str) -> bool:
        text, reply = comparable(text, reply, self.ignore_case)
        return text.strip() == reply.strip()

    def _is_in(self, text: str, reply: str) -> bool:
        text, reply = comparable(text, reply, self.ignore_case)
        return text in reply

    def _unmatched(self, reply: str) -> str | None:
        flags = (regex.IGNORECASE | regex.FULLCASE) * self.ignore_case
        for pattern in self.regex:
            try:
                if not regex.search(*searchable(pattern, reply), flags, timeout=_REGEX_SECONDS):
                    return f"it does not match {pattern}"
            except TimeoutError:
                return f"{pattern} found no match within {_REGEX_SECONDS} s"
        return None

    def _wrong_number(self, reply: str) -> str | None:
        if self.number is None:
            return None
        if (found := last_number(reply)) is None:
            return "it has no number"
        if found.value is not None and is_close(found.value, self.number, self.tolerance):
            return None
        return f"its last number is {found.text[:100]}, not {self.number:f}"
