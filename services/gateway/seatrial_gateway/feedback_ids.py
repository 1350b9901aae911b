"""The id that comes with each reply. It says what the reply came from, and any replica can read it with no record."""

import hmac
import secrets
from typing import NamedTuple

FEEDBACK_HEADER = "X-Seatrial-Feedback-Id"


class Origin(NamedTuple):
    submission_id: str
    step: str
    """The canary step in which it answered, or empty."""


class FeedbackIds:
    def __init__(self, secret: bytes) -> None:
        self._secret = secret

    def new(self, submission_id: str, step: str = "") -> str:
        return self._sealed(f"{submission_id}:{step}:{secrets.token_hex(8)}")

    def origin(self, feedback_id: object) -> Origin | None:
        """None for an id of the client's own."""
        if not (isinstance(feedback_id, str) and feedback_id.isascii() and feedback_id.count(":") == 3):
            return None
        genuine = hmac.compare_digest(self._sealed(feedback_id.rpartition(":")[0]), feedback_id)
        return Origin(*feedback_id.split(":")[:2]) if genuine else None

    def _sealed(self, text: str) -> str:
        return f"{text}:{hmac.digest(self._secret, text.encode(), 'sha256').hex()[:16]}"
