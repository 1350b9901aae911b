"""Where in the stream each webhook receiver began."""

from seatrial_common.contract.base import Event


class WebhookSubscription(Event):
    """Marks when a receiver was first set. It gets the events since then, and not the stream's whole past."""

    SUBJECT = "seatrial.index.webhook.{name}"

    name: str
