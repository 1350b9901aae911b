"""The id that comes with each reply. It says what the reply came from, and any replica can read it with no record."""

import hmac
import secrets

FEEDBACK_HEADER = "X-Seatrial-Feedback-Id"


class FeedbackIds:
    def __init__(self, secret: bytes) -> None:
        self._secret = secret

    def new(self, submission_id: str) -> str:
        return self._sealed(f"{submission_id}:{secrets.token_hex(8)}")

    def origin(self, feedback_id: object) -> str | None:
        """The submission. None for an id of the client's own."""
        if not (isinstance(feedback_id, str) and feedback_id.isascii() and feedback_id.count(":") == 2):
            return None
        genuine = hmac.compare_digest(self._sealed(feedback_id.rpartition(":")[0]), feedback_id)
        return feedback_id.partition(":")[0] if genuine else None

    def _sealed(self, text: str) -> str:
        return f"{text}:{hmac.digest(self._secret, text.encode(), 'sha256').hex()[:16]}"
