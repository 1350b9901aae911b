"""What the gateway learns of one request, from its arrival to its row in the request log."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from time import monotonic
from typing import Any

from aiohttp import web
from pydantic_core import to_json

from seatrial_common.contract.base import now
from seatrial_common.contract.recording import Recording
from seatrial_common.contract.request_log import RequestRow, new_request_id
from seatrial_gateway.mesh.calls import InferenceCall
from seatrial_gateway.mesh.record import RequestRecord

_CLIENT_LEFT = 499, "client_left"
"""The status and the code of a request whose client did not wait for the whole reply. The status is nginx's."""

_MAX_METADATA_BYTES = 2**16
"""More than OpenAI allows, which is 16 values of 512 characters."""


@dataclass
class LogEntry:
    route: str
    user: str | None = None
    has_key: bool = False
    key: str | None = None
    """The name of the key. The operator's has none."""
    name: str | None = None
    """The id or alias that the request asks for."""
    metadata: dict[str, Any] | None = None
    stream: bool = False
    call: InferenceCall[object] | None = None
    record: RequestRecord | None = None
    """None if the request was refused before its name was resolved."""
    battle_id: str | None = None
    recording: Recording | None = None
    """The setting under which the content is kept, or None if it is not."""
    parts: dict[str, "LogEntry"] = field(default_factory=dict)
    time: datetime = field(default_factory=now)
    id: str = field(init=False)
    _began: float = field(default_factory=monotonic)
    _ending: tuple[int, str | None] = _CLIENT_LEFT
    _ended: float | None = None

    def __post_init__(self) -> None:
        self.id = new_request_id(self.time)

    @property
    def is_arena(self) -> bool:
        """Whether it may become one side of a battle, whose content is kept under the arena's own setting."""
        return self.route == "/arena"

    def note(self, body: Mapping[str, Any]) -> None:
        """Take the name, the end user and the metadata from a body of any API, which need not be valid."""
        metadata = body.get("metadata") if isinstance(body.get("metadata"), dict) else None
        if self.route.startswith("/v1/messages"):  # Anthropic's `metadata` only names the user.
            users = [(metadata or {}).get("user_id")]
        else:
            users, self.metadata = [body.get("user"), body.get("safety_identifier")], metadata or None
        self.user = self.user or next((each for each in users if each and isinstance(each, str)), None)
        self.name = name if isinstance(name := body.get("model"), str) else None
        self.stream = body.get("stream") is True

    def part(self, name: str) -> "LogEntry":
        """Return the entry of a call that this request makes to one of several models."""
        self.parts[name] = LogEntry(self.route, self.user, self.has_key, self.key, name)
        return self.parts[name]

    def end(self, status: int, error: str | None) -> None:
        self._ending = status, error
        self._ended = monotonic()

    def rows(self, is_alias: bool) -> list[RequestRow]:
        """Return the request's record, and those of its parts. A part that has its id stands for it."""
        entries = {each.id: each for each in (self, *self.parts.values())}
        return [each._row(is_alias) for each in entries.values()]

    def _row(self, is_alias: bool) -> RequestRow:
        status, error = self._ending
        fields: dict[str, Any] = {"alias" if is_alias else "model": self.name, "status": status, "error_code": error}
        if self.record:
            fields |= self._routing(self.record, status)
        if self.metadata:
            fits = len(to_json(self.metadata)) <= _MAX_METADATA_BYTES
            fields |= {"metadata": self.metadata} if fits else {"too_large": True}
        return RequestRow(
            id=self.id,
            time=self.time,
            user=self.user,
            key=self.key,
            route=self.route,
            latency=round((self._ended or monotonic()) - self._began, 6),
            stream=self.stream,
            battle_id=self.battle_id,
            **fields,
        )

    def _routing(self, record: RequestRecord, status: int) -> dict[str, Any]:
        alias = record.plan.alias
        fields: dict[str, Any] = {"alias": alias and alias.name, "model": None if alias else record.plan.name}
        if not record.attempts:
            return fields
        last = record.attempts[-1]
        target = last.target
        fields |= {
            "model": target.submission_id,
            "member": target.model_id if target.model_id != target.submission_id else None,
            "role": target.role if alias else None,
            "prompt_tokens": sum(each.usage.prompt_tokens for each in record.attempts),
            "completion_tokens": sum(each.usage.completion_tokens for each in record.attempts),
        }
        if last.delivered:  # Clients hang up as soon as they have read `[DONE]`.
            fields |= {"status": 200, "error_code": None}
        elif last.delivered is False and status in (200, _CLIENT_LEFT[0]):
            ending = (last.error.status, last.error.code) if last.error else _CLIENT_LEFT
            fields["status"], fields["error_code"] = ending
        if last.transcript and self.recording and self.call and (request := self.call.for_log()):
            fields |= {
                "request": request,
                "reply": last.transcript.message,
                "finish_reason": last.transcript.finish_reason,
                "expires_at": self.recording.expiry(self.time),
            }
        return fields


LOG_ENTRY = web.RequestKey("log_entry", LogEntry)
"""Where an inference request keeps its entry."""
