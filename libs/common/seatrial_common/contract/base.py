"""The base classes of everything that crosses a process boundary."""

from collections import defaultdict
from datetime import UTC, datetime
from typing import Annotated, ClassVar, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, GetJsonSchemaHandler, WrapSerializer
from pydantic.json_schema import JsonSchemaValue
from pydantic_core import CoreSchema

from seatrial_common.contract.docstrings import field_docstrings

FORMAT_VERSION = 1


class Record(BaseModel):
    """An immutable model that ignores unknown fields, so that a reader can open a record with more than it knows.

    What users send goes through `inbound.parse`, which refuses unknown fields instead.
    """

    model_config = ConfigDict(frozen=True, extra="ignore", allow_inf_nan=False, protected_namespaces=())

    @classmethod
    def __get_pydantic_json_schema__(cls, core_schema: CoreSchema, handler: GetJsonSchemaHandler) -> JsonSchemaValue:
        schema = handler(core_schema)
        properties = handler.resolve_ref_schema(schema).get("properties", {})
        for name, text in field_docstrings(cls).items():
            if (field := cls.model_fields.get(name)) and (key := field.alias or name) in properties:
                properties[key]["description"] = field.description or text
        return schema


class Event(Record):
    """A record that is published on the bus. `SUBJECT` is a template that is filled in from its fields."""

    SUBJECT: ClassVar[str]
    STREAM: ClassVar[str] = "SUBMISSIONS"

    @classmethod
    def at(cls, **tokens: object) -> str:
        """Return the subject for these tokens, with a wildcard for each one that is left out."""
        return cls.SUBJECT.format_map(defaultdict(lambda: "*", tokens))

    @property
    def subject(self) -> str:
        return self.SUBJECT.format_map(vars(self))


M = TypeVar("M", bound=BaseModel)
R = TypeVar("R", bound=Record)
E = TypeVar("E", bound=Event)


def _refuse_bool(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("should be a number, not true or false")
    return value


NotBool = BeforeValidator(_refuse_bool)

OffsetTime = Annotated[
    datetime, WrapSerializer(lambda time, serialize: serialize(time).replace("Z", "+00:00"), when_used="json")
]
"""A time that is written with `+00:00`, because Chaiverse's client cannot read a `Z` before Python 3.11."""


def now() -> datetime:
    return datetime.now(UTC)
