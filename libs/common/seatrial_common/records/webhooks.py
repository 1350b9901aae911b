"""Where in the stream each webhook receiver began."""

from seatrial_common.contract.base import Event


class WebhookSubscription(Event):
    """A receiver gets what has happened since it was first set, and not the stream's whole past."""

    SUBJECT = "seatrial.index.webhook.{name}"

    name: str
