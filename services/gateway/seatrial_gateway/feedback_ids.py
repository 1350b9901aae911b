"""The feedback id that comes with each reply. It names the submission and is signed, so nothing has to be stored."""

import hmac
import secrets
from dataclasses import dataclass

FEEDBACK_HEADER = "X-Seatrial-Feedback-Id"


@dataclass(frozen=True)
class FeedbackIds:
    """Makes and reads the feedback ids of one caller."""

    secret: bytes
    caller: str | None

    def new(self, submission_id: str, request_id: str | None = None) -> str:
        """Return the id for a reply. It is always the same for one request, whose id it contains."""
        nonce = request_id or secrets.token_hex(8)
        return self._signed(f"{submission_id}:{nonce}{self._mark(nonce)}")

    def origin(self, feedback_id: object) -> str | None:
        """Return the submission that a feedback id was made for, or None if no gateway made that id."""
        if not (isinstance(feedback_id, str) and feedback_id.isascii() and feedback_id.count(":") == 2):
            return None
        genuine = hmac.compare_digest(self._signed(feedback_id.rpartition(":")[0]), feedback_id)
        return feedback_id.partition(":")[0] if genuine else None

    def is_own(self, feedback_id: object) -> bool:
        """Return whether a feedback id came with a reply to this caller."""
        middle = str(feedback_id).split(":")[1] if self.origin(feedback_id) else ""
        return middle[-8:] == self._mark(middle[:-8])

    def _mark(self, nonce: str) -> str:
        """Tie an id to its caller, without showing the caller's name."""
        return self._digest(f"{nonce} for {self.caller or ''}")[:8]

    def _signed(self, text: str) -> str:
        return f"{text}:{self._digest(text)[:16]}"

    def _digest(self, text: str) -> str:
        return hmac.digest(self.secret, text.encode(), "sha256").hex()
