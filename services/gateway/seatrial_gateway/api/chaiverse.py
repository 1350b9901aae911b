"""What Chaiverse's Python client reads beyond Seatrial's own shapes. It follows the package `chaiverse` at e4794be."""

from datetime import datetime
from typing import Self

from seatrial_common.contract.base import Record
from seatrial_common.contract.erasure import name_digest
from seatrial_common.contract.feedback import Feedback


class Sender(Record):
    name: str
    uid: str
    """The client takes one that contains `_bot` for the model."""


class SentMessage(Record):
    sender: Sender
    content: str
    sent_date: datetime
    """That of the feedback. The client sorts by it, and keeps the order of equals."""
    deleted: bool = False


class Opinion(Feedback):
    conversation_id: str
    model_name: str
    public: bool = True
    messages: list[SentMessage]
    """The `conversation` again, as the client reads it."""

    @classmethod
    def of(cls, thumbs: Feedback) -> Self:
        """The client splits the id at each `_`, into a bot, a user and a time, and counts each user once."""
        seq, time = thumbs.seq, thumbs.time
        user = name_digest(thumbs.user_id)[-16:] if thumbs.user_id else f"anonymous{seq}"
        bot = f"_bot_{thumbs.submission_id.replace('_', '-')}"
        messages = [
            SentMessage(
                sender=Sender(name=each.sender, uid=user if each.sender.lower() == "user" else bot),
                content=each.message,
                sent_date=time,
            )
            for each in thumbs.conversation
        ]
        return cls(
            **vars(thumbs),
            conversation_id=f"{bot}_{user}_{seq}_{int(time.timestamp())}",
            model_name=thumbs.submission_id,
            messages=messages,
        )
