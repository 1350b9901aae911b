"""The headers and error bodies that the gateway and its Python client share."""

from seatrial_common.contract.base import Record

RECEIPT_HEADER = "X-Seatrial-Receipt"
"""Holds a response's receipt, as JSON without its reason, so that bodies can keep Chaiverse's shapes."""
PROMPT_TOKENS_HEADER = "X-Seatrial-Prompt-Tokens"
"""Tells the gateway a stream's prompt tokens at its start, since the client may leave before the usage comes."""
REQUEST_ID_HEADER = "X-Request-Id"
"""Names an inference request's record in the request log."""
USER_HEADER = "X-Seatrial-User"
"""Names the application's end user. Ballots and the side of a canary are assigned to that user."""


class Fault(Record):
    """Why a request was refused, and what to do about it."""

    code: str
    message: str
    remedy: str | None = None


class Error(Record):
    """The body of an error response."""

    error: Fault
