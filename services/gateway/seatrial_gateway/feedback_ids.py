"""The feedback id that comes with each reply. It names the submission and is signed, so nothing has to be stored."""

import hmac
import secrets

FEEDBACK_HEADER = "X-Seatrial-Feedback-Id"


class FeedbackIds:
    def __init__(self, secret: bytes) -> None:
        self._secret = secret

    def new(self, submission_id: str) -> str:
        return self._signed(f"{submission_id}:{secrets.token_hex(8)}")

    def origin(self, feedback_id: object) -> str | None:
        """Return the submission that a feedback id was made for, or None if no gateway made that id."""
        if not (isinstance(feedback_id, str) and feedback_id.isascii() and feedback_id.count(":") == 2):
            return None
        genuine = hmac.compare_digest(self._signed(feedback_id.rpartition(":")[0]), feedback_id)
        return feedback_id.partition(":")[0] if genuine else None

    def _signed(self, text: str) -> str:
        return f"{text}:{hmac.digest(self._secret, text.encode(), 'sha256').hex()[:16]}"
