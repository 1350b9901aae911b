"""Finds the messages that a replicated consumer has passed over, and has them handled after all.

When its leader changes, a consumer of NATS 2.10 may forget a message that was delivered and not acknowledged, and never
deliver it again. nats-server's pull requests 6469 and 6566 mend that in 2.11.
"""

from dataclasses import replace

import structlog
from nats.js.api import ConsumerInfo

from seatrial_common.contract.base import Event
from seatrial_common.contract.control import DeadLetter
from seatrial_common.messaging.bus import Bus
from seatrial_common.messaging.subscriptions import Delivery, Subscription, UnreadableError
from seatrial_common.records.control import Checked, Replay

log = structlog.get_logger()


def may_skip_messages(bus: Bus, consumer: ConsumerInfo) -> bool:
    version = bus.client.connected_server_version
    return bool(consumer.cluster and consumer.cluster.replicas) and (version.major, version.minor) < (2, 11)


def checked_by_repeating(subscription: Subscription) -> Subscription:
    """Give `is_finished` to a subscription whose handler is quick, and has no effect when it is repeated."""

    async def is_finished(delivery: Delivery) -> bool:
        return await subscription.handle(delivery) is None

    return replace(subscription, is_finished=is_finished)


async def replay_skipped(bus: Bus, subscription: Subscription, consumer: ConsumerInfo) -> None:
    """Ask for a replay of each unfinished message that the consumer has left behind since the last check."""
    name = subscription.name
    position = consumer.ack_floor if consumer.num_ack_pending else consumer.delivered
    passed = position.stream_seq if position else 0
    checked = await bus.get(Checked, consumer=name)
    seq = checked.seq if checked else passed
    while (delivery := await _next_after(bus, subscription.subject, seq)) and (seq := delivery.seq) <= passed:
        if not (await bus.exists(DeadLetter, consumer=name, seq=seq) or await _is_finished(subscription, delivery)):
            log.warning("NATS passed over a message, so it is replayed", consumer=name, seq=seq)
            await bus.put(Replay(consumer=name, seq=seq, skipped=True))
    await bus.append_if_newer(Checked(consumer=name, seq=passed), lambda each: each.seq)


async def _is_finished(subscription: Subscription, delivery: Delivery) -> bool:
    try:
        return subscription.is_finished is None or await subscription.is_finished(delivery)
    except UnreadableError:
        return True
    except Exception:
        return False  # The replay meets the same error, and retries it or sets the message aside.


async def _next_after(bus: Bus, subject: str, seq: int) -> Delivery | None:
    if (found := await bus.message_after(Event.STREAM, subject, seq)) is None:
        return None
    return Delivery(found.subject or "", found.data or b"", found.seq or 0, found.headers or {}, repeated=True)
