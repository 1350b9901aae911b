"""A case of a suite, and its checks."""

import json
import re
from typing import Annotated, Any, Literal, Self

import regex
from jsonschema import SchemaError
from jsonschema.exceptions import best_match
from jsonschema.validators import validator_for
from pydantic import BeforeValidator, Field, NonNegativeFloat, PositiveInt, field_validator, model_validator
from referencing import Registry
from referencing.exceptions import Unresolvable

from seatrial_common.contract.base import NotBool, Record
from seatrial_common.errors import FinalError

CHECKS = ("exact", "contains", "not_contains", "regex", "json_schema", "number", "rubric")
_NUMBER = re.compile(r"(?:(?<![\w)])-)?(?:(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?|(?<![\w.])\.\d+)(?:[eE][-+]?\d+)?")
_FENCED = re.compile(r"```(?:json)?(.*)```", re.DOTALL | re.IGNORECASE)
_REGEX_SECONDS = 2


def _as_text(value: object) -> object:
    return json.dumps(value) if isinstance(value, int | float) else value


Text = Annotated[str, BeforeValidator(_as_text), Field(max_length=200_000)]
Texts = Annotated[
    list[Annotated[Text, Field(min_length=1)]], BeforeValidator(lambda it: it if isinstance(it, list) else [it])
]


class Message(Record):
    role: Literal["system", "user", "assistant"]
    content: Text


class Case(Record):
    """It passes if every check that it has does."""

    id: Annotated[Text, Field(max_length=200)] | None = None
    system: Text | None = None
    prompt: Text | None = None
    messages: list[Message] = Field(default=[])
    """The conversation before the prompt, or all of it."""
    max_tokens: Annotated[PositiveInt, NotBool] | None = None
    exact: Texts = Field(default=[])
    """Any one of these."""
    contains: Texts = Field(default=[])
    not_contains: Texts = Field(default=[])
    regex: Texts = Field(default=[])
    ignore_case: bool = False
    json_schema: dict[str, Any] | None = None
    number: Annotated[float, NotBool] | None = None
    """The last one in the reply."""
    tolerance: NonNegativeFloat = 0
    rubric: Text | None = None

    @field_validator("json_schema", "messages", mode="before")
    @classmethod
    def _from_a_cell(cls, value: object) -> object:
        return json.loads(value) if isinstance(value, str) else value

    @field_validator("json_schema")
    @classmethod
    def _is_a_schema(cls, schema: dict[str, Any] | None) -> dict[str, Any] | None:
        try:
            validator_for(schema or {}).check_schema(schema or {})
        except SchemaError as error:
            raise ValueError(f"is no JSON Schema: {error.message[:200]}") from None
        return schema

    @field_validator("regex")
    @classmethod
    def _compiles(cls, patterns: list[str]) -> list[str]:
        try:
            return [regex.compile(pattern).pattern for pattern in patterns]
        except regex.error as error:
            raise ValueError(f"is no regular expression: {error}") from None

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if not (self.prompt or (self.messages and self.messages[-1].role == "user")):
            raise ValueError("it needs a prompt, or messages that end with the user's")
        if all(getattr(self, check) in (None, []) for check in CHECKS):
            raise ValueError(f"it needs a check: {', '.join(CHECKS)}")
        return self

    @property
    def question(self) -> str:
        return self.prompt or self.messages[-1].content

    def conversation(self, usual_system: str | None) -> list[dict[str, str]]:
        has_its_own = any(message.role == "system" for message in self.messages)
        system = self.system or (None if has_its_own else usual_system)
        return [
            *([{"role": "system", "content": system}] if system else []),
            *(message.model_dump() for message in self.messages),
            *([{"role": "user", "content": self.prompt}] if self.prompt else []),
        ]

    def fault_in(self, reply: str) -> str | None:
        """The first check that it fails. The rubric is left to a judge."""
        fold = str.casefold if self.ignore_case else str
        if self.exact and fold(reply) not in map(fold, self.exact):
            return f"it is not exactly {' or '.join(map(repr, self.exact))}"
        if missing := [each for each in self.contains if fold(each) not in fold(reply)]:
            return f"it lacks {missing[0]!r}"
        if present := [each for each in self.not_contains if fold(each) in fold(reply)]:
            return f"it has {present[0]!r}"
        return self._unmatched(reply) or self._wrong_number(reply) or self._misfit(reply)

    def _unmatched(self, reply: str) -> str | None:
        for pattern in self.regex:
            try:
                if not regex.search(pattern, reply, regex.IGNORECASE * self.ignore_case, timeout=_REGEX_SECONDS):
                    return f"it does not match {pattern}"
            except TimeoutError:
                return f"{pattern} found no match within {_REGEX_SECONDS} s"
        return None

    def _wrong_number(self, reply: str) -> str | None:
        if self.number is None:
            return None
        if not (numbers := _NUMBER.findall(reply.replace("\u2212", "-"))):
            return "it has no number"
        slack = self.tolerance + 1e-12 * abs(self.number)  # Neither is exact in binary.
        is_close = abs(float(numbers[-1].replace(",", "")) - self.number) <= slack
        return None if is_close else f"its last number is {numbers[-1]}, not {self.number:.15g}"

    def _misfit(self, reply: str) -> str | None:
        if self.json_schema is None:
            return None
        validator = validator_for(self.json_schema)(self.json_schema, registry=Registry())  # It fetches no `$ref`.
        try:
            value = json.loads(fenced[1] if (fenced := _FENCED.fullmatch(reply)) else reply, parse_constant=int)
            error = best_match(validator.iter_errors(value))
        except (ValueError, RecursionError):
            return "it is not JSON"
        except Unresolvable as unknown:
            message = f"The schema of the case {self.id} refers to {unknown.ref}, which is not in it."
            raise FinalError("invalid_suite", message, "Put that part under $defs.") from None
        return f"at {error.json_path}, {error.message}" if error else None
