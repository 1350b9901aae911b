"""The rows of the request log, which is the one place where Seatrial keeps its users' text."""

import hashlib
import re
import secrets
from datetime import UTC, datetime, timedelta
from typing import Annotated, Any, ClassVar, Self, TypeVar

from pydantic import AfterValidator, AwareDatetime, BeforeValidator

from seatrial_common.contract.base import Record

REQUEST_ID_PATTERN = r"req_[0-9a-f]{28}"
"""A request's id has 12 digits for the millisecond at which it arrived, and 16 random ones."""
CURSOR_PATTERN = r"^\d{17}-[ -~]{1,300}$"
"""A cursor has the microsecond and the id of a page's last row."""

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MILLISECOND = timedelta(milliseconds=1)
_LONGEST_NAME = 256


def milliseconds(time: datetime) -> int:
    """Return the whole milliseconds since 1970."""
    return (time - _EPOCH) // _MILLISECOND


def new_request_id(time: datetime) -> str:
    return f"req_{milliseconds(time):012x}{secrets.token_hex(8)}"


def time_of_request(request_id: str) -> datetime | None:
    """Return the millisecond in which a request arrived, or None if this is no request's id."""
    if not re.fullmatch(REQUEST_ID_PATTERN, request_id) or request_id[4] >= "8":
        return None
    return _EPOCH + int(request_id[4:16], 16) * _MILLISECOND


def stored_name(name: str) -> str:
    """Return a name that a client gave, such as a user's, as the log has it: valid UTF-8 of at most 256 characters."""
    data = name.encode(errors="backslashreplace")
    if len(name := data.decode()) <= _LONGEST_NAME:
        return name
    return f"{name[: _LONGEST_NAME - 33]}~{hashlib.sha256(data).hexdigest()[:32]}"


Name = Annotated[str, BeforeValidator(lambda name: stored_name(name) if isinstance(name, str) else name)]
Count = Annotated[int, AfterValidator(lambda count: max(0, min(count, 2**32)))]
"""A count that a model's server reported, which may be too large for a column."""
UtcTime = Annotated[AwareDatetime, AfterValidator(lambda time: time.astimezone(UTC))]


class Row(Record):
    """A row of one of the log's tables. Each field is a column, and a list or an object is stored as JSON."""

    TABLE: ClassVar[str]
    CONTENT: ClassVar[tuple[str, ...]]
    """The fields that hold users' text. Each can be null."""

    id: str
    time: UtcTime
    user: Name | None = None
    """The application's end user."""
    expires_at: UtcTime | None = None
    """When the content is removed. The rest of the row stays."""

    def without_content(self) -> Self:
        return self.model_copy(update=dict.fromkeys((*self.CONTENT, "expires_at")))


RowT = TypeVar("RowT", bound=Row)


class RequestRow(Row):
    """The record of one inference request. Its id is the reply's `X-Request-Id`."""

    TABLE = "requests"
    CONTENT = ("metadata", "request", "reply")

    key: str | None = None
    """The name of the key that sent it. The operator's key has none."""
    route: str = "/v1/chat/completions"
    alias: str | None = None
    """The alias that it asked for, if it asked for one."""
    model: Name | None = None
    """The model or blend that answered or was tried last. If none was tried, the name that was asked for."""
    member: str | None = None
    """The member that answered for a blend."""
    role: str | None = None
    """What the model was to the alias: `incumbent`, `candidate`, `fallback` or `previous`."""
    status: int = 200
    """The HTTP status. A stream that broke off has its error's status, and a request whose client left has 499."""
    error_code: Name | None = None
    prompt_tokens: Count = 0
    completion_tokens: Count = 0
    latency: float = 0
    """The seconds from the request's arrival to the end of its reply."""
    stream: bool = False
    battle_id: str | None = None
    """The two replies of an arena battle share this id."""
    finish_reason: str | None = None
    """Why the recorded reply ended."""
    too_large: bool = False
    """The content was to be kept, but was over 1 MiB even when compressed."""
    metadata: dict[str, Any] | None = None
    """The request's own `metadata`."""
    request: dict[str, Any] | None = None
    """The request as a chat request, whichever API it came by, or as a completion request. Null unless recorded."""
    reply: dict[str, Any] | None = None
    """The first choice as an assistant's message, with any tool calls. Null unless recorded."""
