"""Reads how far the recorder is behind."""

import json
from datetime import datetime

from seatrial_common.contract.base import now
from seatrial_common.errors import SubmissionError
from seatrial_common.messaging.bus import Bus
from seatrial_common.messaging.streams import TRANSIT_STREAM


def unknown_request() -> SubmissionError:
    remedy = "A record can be read within 30 seconds of its reply, if the recorder runs."
    return SubmissionError("unknown_request", "The request log has no record with that id that you may read.", remedy)


async def backlog_seconds(bus: Bus) -> float:
    """Return how long the oldest row in the stream has waited to be written to the request log, or 0 if none waits."""
    # nats-py's `stream_info` leaves out the time, and the chart lets only the services read the message itself.
    subject = f"$JS.API.STREAM.INFO.{TRANSIT_STREAM}"
    answer = await bus.retry_during_outage(lambda: bus.client.request(subject, timeout=5))
    state = json.loads(answer.data).get("state", {})
    return (now() - datetime.fromisoformat(state["first_ts"])).total_seconds() if state.get("messages") else 0
