"""Posts statuses, health and alias moves to the operator's receivers, as Standard Webhooks says.

Each receiver has consumers of its own, so one that is dead holds up no other, and loses nothing.
"""

import random
from dataclasses import dataclass

import aiohttp
import structlog
from prometheus_client import Counter
from pydantic_core import to_json
from standardwebhooks import Webhook

from seatrial_common.contract.aliases import Alias
from seatrial_common.contract.base import now
from seatrial_common.contract.events import HealthChanged, StatusChanged
from seatrial_common.messaging.bus import Bus
from seatrial_common.messaging.subscriptions import Delivery, RetryAfter, Subscription
from seatrial_common.records.webhooks import WebhookSubscription
from seatrial_deployment_manager.settings import ManagerSettings, Receiver

log = structlog.get_logger()

POSTS = Counter("seatrial_webhook_posts", "Attempts to deliver a webhook.", ["receiver", "result"])

_KINDS: dict[str, type[StatusChanged | HealthChanged | Alias]] = {
    "status": StatusChanged,
    "health": HealthChanged,
    "alias": Alias,
}
_TIMEOUT = aiohttp.ClientTimeout(15)
_LONGEST_WAIT = 600


async def webhook_subscriptions(
    bus: Bus, session: aiohttp.ClientSession, settings: ManagerSettings
) -> list[Subscription]:
    """Return a subscription for each receiver and kind of event. A new one gets only the events after it."""
    subscriptions = []
    for name, receiver in settings.webhooks.items():
        for kind in dict.fromkeys(receiver.events):
            since = await bus.append_once(WebhookSubscription(name=(durable := f"webhook-{name}-{kind}")))
            post = _Sender(session, name, receiver, kind, settings.retry_delay).post
            subscriptions.append(Subscription(durable, _KINDS[kind].at(), post, after_seq=since.seq))
    return subscriptions


@dataclass(frozen=True)
class _Sender:
    session: aiohttp.ClientSession
    name: str
    receiver: Receiver
    kind: str
    first_wait: float

    async def post(self, delivery: Delivery) -> RetryAfter | None:
        """Post one event, and ask for a retry if that fails. The URL may be secret, so no URL or error is logged."""
        event = delivery.read(_KINDS[self.kind])
        body = to_json({"type": f"submission.{self.kind}", "timestamp": event.time, "seq": delivery.seq, "data": event})
        message_id = f"msg_{delivery.seq}_{int(event.time.timestamp())}"
        headers = {
            "Content-Type": "application/json",
            "webhook-id": message_id,
            "webhook-timestamp": str(int((sent := now()).timestamp())),
            "webhook-signature": Webhook(self.receiver.secret.get_secret_value()).sign(message_id, sent, body.decode()),
        }
        try:
            url = self.receiver.url.get_secret_value()
            async with self.session.post(
                url, data=body, headers=headers, timeout=_TIMEOUT, allow_redirects=False
            ) as response:
                fault = None if 200 <= response.status < 300 else f"HTTP {response.status}"
        except (aiohttp.ClientError, TimeoutError) as error:
            fault = type(error).__name__
        POSTS.labels(self.name, "failed" if fault else "delivered").inc()
        if fault is None:
            return None
        log.warning("A webhook was not taken; it will be sent again", receiver=self.name, seq=delivery.seq, why=fault)
        wait = min(_LONGEST_WAIT, max(self.first_wait, 0.1) * 2 ** min(delivery.number - 1, 20))
        return RetryAfter(wait * random.uniform(0.5, 1))
