"""The base classes of everything that crosses a process boundary."""

from collections import defaultdict
from datetime import UTC, datetime
from typing import ClassVar, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict

FORMAT_VERSION = 1


class Record(BaseModel):
    """Immutable, and blind to unknown fields so that an older reader opens a newer record.

    What users send goes through `inbound.parse`, which refuses unknown fields instead.
    """

    model_config = ConfigDict(
        frozen=True,
        extra="ignore",
        allow_inf_nan=False,
        protected_namespaces=(),
        use_attribute_docstrings=True,
    )


class Event(Record):
    """A record with a place on the bus. `SUBJECT` names the fields that address it."""

    SUBJECT: ClassVar[str]
    STREAM: ClassVar[str] = "SUBMISSIONS"

    @classmethod
    def at(cls, **tokens: object) -> str:
        """The subject for these tokens, with a wildcard for each one left out."""
        return cls.SUBJECT.format_map(defaultdict(lambda: "*", tokens))

    @property
    def subject(self) -> str:
        return self.SUBJECT.format_map(vars(self))


R = TypeVar("R", bound=Record)
E = TypeVar("E", bound=Event)


def _refuse_bool(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("should be a number, not true or false")
    return value


NotBool = BeforeValidator(_refuse_bool)


def now() -> datetime:
    return datetime.now(UTC)
