"""Passes a predictor's stream of events on to a client."""

from collections.abc import Mapping
from typing import Any, cast

from aiohttp import web
from aiohttp.http import StreamWriter
from pydantic import ValidationError
from pydantic_core import from_json, to_json

from seatrial_common.contract.predict import Usage
from seatrial_common.contract.usage import Amounts
from seatrial_common.process.http import HttpError, error_body
from seatrial_gateway.mesh.record import Attempt
from seatrial_gateway.mesh.upstream import Upstream, UpstreamError, UpstreamResponse
from seatrial_gateway.translations.inputs import Json
from seatrial_gateway.translations.replies import ReplyWriter

MAX_REPLY_BYTES = 8 * 2**20
"""Of a reply of `/predict`, of one event, and of what a client has not yet read."""
_MAX_STREAM_BYTES = 2**30


class Relay:
    """Copies one streamed reply to the client, and counts its tokens.

    It never waits for the client, so a client that reads slowly holds only a buffer, and not the model.
    """

    def __init__(
        self, request: web.Request, headers: dict[str, str], name: str | None, attempt: Attempt, hides_usage: bool
    ) -> None:
        """`name`, a blend's or an alias's, replaces each event's `model`. The reply is noted in the attempt."""
        self._request = request
        self._name = name
        self._attempt = attempt
        self._amounts = attempt.usage
        self._hides_usage = hides_usage
        self.response = web.StreamResponse(headers={**headers, "Content-Type": "text/event-stream"})

    async def copy(self, upstream: Upstream, answer: UpstreamResponse) -> web.StreamResponse:
        """Copy the stream to its end. The response begins with the first line, so until then a fallback can answer."""
        size = 0
        unfinished = b""
        last = b""
        async for chunk in answer.content.iter_any():
            if (size := size + len(chunk)) > _MAX_STREAM_BYTES or len(unfinished) > MAX_REPLY_BYTES:
                raise upstream.malformed(f"its stream is over 1 GiB, or an event over {MAX_REPLY_BYTES // 2**20} MiB")
            lines, newline, unfinished = (unfinished + chunk).rpartition(b"\n")
            if newline and not await self._write(b"".join(map(self._rewrite, lines.split(b"\n")))):
                return self.response  # The client has left, which is not the model's fault.
            last = lines.rstrip() or last
            if last == b"data: [DONE]" or last.endswith(b"\ndata: [DONE]"):
                self._attempt.delivered = True
        if not (unfinished.rstrip() or last).endswith(b"[DONE]"):
            raise upstream.malformed("its stream broke off")
        self._attempt.delivered = await self._write(self._ending(unfinished)) or bool(self._attempt.delivered)
        return self.response

    async def fail(self, failure: HttpError) -> web.StreamResponse:
        """End a stream that has begun with an error event."""
        await self._write(b"\n\ndata: %s\n\n" % to_json(error_body(failure.code, failure.message)))
        return self.response

    async def _write(self, data: bytes) -> bool:
        """Write to the client, and return whether it is still there. One that falls too far behind is dropped."""
        self._attempt.delivered = bool(self._attempt.delivered)
        try:
            await self.response.prepare(self._request)
            await cast(StreamWriter, self._request.writer).write(data, drain=False)
        except ConnectionError:
            return False
        if (transport := self._request.transport) and transport.get_write_buffer_size() > MAX_REPLY_BYTES:
            transport.abort()
            return False
        return True

    def _rewrite(self, line: bytes) -> bytes:
        """Count one line's tokens, and return the line as the client should get it.

        Until the usage has come each event counts as one token, because the client may leave before the end.
        """
        if not line.startswith(b"data: {"):
            return line + b"\n"
        self._amounts.completion_tokens += 1
        transcript = self._attempt.transcript
        if not (self._name or transcript or b'"usage"' in line):
            return line + b"\n"
        try:
            event = from_json(line.removeprefix(b"data: "))
        except ValueError:
            return line + b"\n"
        if transcript:
            transcript.read(event)
        if count_tokens(self._amounts, event) and self._hides_usage and not event.get("choices"):
            return b""
        if self._name and "model" in event:
            event["model"] = self._name
            return b"data: %s\n" % to_json(event)
        return line + b"\n"

    def _ending(self, last_line: bytes) -> bytes:
        """Return the end of a stream that is complete. `last_line` is what came after its last line break."""
        return last_line


class TranslatingRelay(Relay):
    """Sends a streamed chat completion on as the events of another API."""

    def __init__(
        self, request: web.Request, headers: dict[str, str], attempt: Attempt, writer: ReplyWriter, model: str
    ) -> None:
        super().__init__(request, headers, None, attempt, hides_usage=False)
        self._writer = writer
        self._model = model

    async def copy(self, upstream: Upstream, answer: UpstreamResponse) -> web.StreamResponse:
        prompt = self._amounts.prompt_tokens  # Anthropic's streams give it in their first event.
        self._writer.usage = Usage(prompt_tokens=prompt, completion_tokens=0, total_tokens=prompt)
        try:
            return await super().copy(upstream, answer)
        except ValueError:
            raise upstream.malformed("its stream is not a chat completion's") from None

    async def fail(self, failure: HttpError) -> web.StreamResponse:
        await self._write(_named_events(self._writer.fail(failure)))
        return self.response

    def _rewrite(self, line: bytes) -> bytes:
        if not super()._rewrite(line).startswith(b"data: {"):
            return b""
        chunk = from_json(line.removeprefix(b"data: "))
        if isinstance(error := chunk.get("error"), dict):
            raise UpstreamError(502, "model_failed", f"{self._model} failed: {error.get('message')}")
        return _named_events(self._writer.read(chunk))

    def _ending(self, last_line: bytes) -> bytes:
        return _named_events(self._writer.finish())


def _named_events(events: list[Json]) -> bytes:
    return b"".join(b"event: %s\ndata: %s\n\n" % (event["type"].encode(), to_json(event)) for event in events)


def count_tokens(amounts: Amounts, reply: Mapping[str, Any]) -> bool:
    """Copy the token counts of a reply or an event into `amounts`, and return whether it had any."""
    if reply.get("usage") is None:  # As in nearly every event, which should not each cost an exception.
        return False
    try:
        usage = Usage.model_validate(reply["usage"])
    except ValidationError:
        return False
    amounts.prompt_tokens, amounts.completion_tokens = usage.prompt_tokens, usage.completion_tokens
    return True
