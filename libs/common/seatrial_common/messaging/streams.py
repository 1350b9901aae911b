"""The streams, declared in one place with only the features of NATS 2.10."""

import asyncio
from dataclasses import replace
from itertools import count

import structlog
from nats.js import JetStreamContext
from nats.js.api import DiscardPolicy, StreamConfig
from nats.js.errors import APIError, NotFoundError

from seatrial_common.contract.aliases import Alias
from seatrial_common.contract.control import DeadLetter, Pause
from seatrial_common.contract.events import (
    EndpointMoved,
    HealthChanged,
    LogLine,
    Outcome,
    Pinned,
    Progress,
    Receipt,
    Rejected,
    Released,
    Repeated,
    Rerun,
    StatusChanged,
    Wake,
)
from seatrial_common.contract.feedback import Battle, Rating
from seatrial_common.contract.submission import Created, Submission
from seatrial_common.contract.visibility import VisibilityChanged
from seatrial_common.errors import FinalError
from seatrial_common.records import namespaces
from seatrial_common.records.feedback import MovedFeedback
from seatrial_common.records.keys import DigestSecret
from seatrial_common.records.server_tokens import TokenSeed
from seatrial_common.records.usage import UsageSheet

log = structlog.get_logger()

DAY = 24 * 3600
LEASE_BUCKET = "LEASES"
LEASE_SECONDS = 10
TRANSIT_STREAM = "TRANSIT"
_NAME_IN_USE = 10058
_NOT_CLUSTERED = 10074
_TOO_FEW_PEERS = 10005
_WARN_EVERY_SECONDS = 30

STREAMS = (
    StreamConfig(
        name="SUBMISSIONS",
        description="The only truth. It never expires.",
        subjects=[
            "submission.requested.>",
            namespaces.INDEX,
            *(kind.at() for kind in (Created, Receipt, Rejected, Submission, StatusChanged, VisibilityChanged, Alias)),
            *(kind.at() for kind in (Outcome, Rerun, Repeated, EndpointMoved, HealthChanged, Released, Pinned, Wake)),
        ],
    ),
    StreamConfig(name=Battle.STREAM, subjects=[Battle.at(), MovedFeedback.at()]),
    StreamConfig(name=Rating.STREAM, subjects=[Rating.at()], max_msgs_per_subject=1),
    StreamConfig(
        name=LogLine.STREAM, subjects=[LogLine.at()], max_age=30 * DAY, max_msgs_per_subject=5000, max_msgs=1_000_000
    ),
    StreamConfig(name=Progress.STREAM, subjects=[Progress.at()], max_age=7 * DAY, max_msgs_per_subject=20),
    StreamConfig(name=Pause.STREAM, subjects=[namespaces.CONTROL], max_msgs_per_subject=1),
    StreamConfig(name=DeadLetter.STREAM, subjects=[DeadLetter.at()], max_msgs_per_subject=1),
    StreamConfig(name=UsageSheet.STREAM, subjects=[UsageSheet.at()], max_msgs_per_subject=1),
    StreamConfig(name=TokenSeed.STREAM, subjects=[TokenSeed.at()], max_msgs_per_subject=1),
    StreamConfig(name=DigestSecret.STREAM, subjects=[DigestSecret.at()], deny_purge=True, deny_delete=True),
    StreamConfig(name="ATTEMPTS", subjects=[namespaces.ATTEMPTS], max_age=30 * DAY, max_msgs_per_subject=1),
    StreamConfig(name="SAVED", subjects=[namespaces.SAVED], max_age=7 * DAY),
    StreamConfig(
        name=TRANSIT_STREAM,
        description="Rows on their way to the request log. The recorder removes each one that it has written.",
        subjects=[namespaces.TRANSIT],
        max_bytes=2**30,
        discard=DiscardPolicy.NEW,  # So the publisher learns that it is full, and no stored row is dropped unseen.
    ),
    # A key-value bucket is a stream of this shape. Its age limit is what makes a lease expire.
    StreamConfig(
        name=f"KV_{LEASE_BUCKET}",
        subjects=[f"$KV.{LEASE_BUCKET}.>"],
        max_age=LEASE_SECONDS,
        duplicate_window=LEASE_SECONDS,
        max_msgs_per_subject=1,
        allow_rollup_hdrs=True,
        deny_delete=True,
    ),
)


async def declare_streams(js: JetStreamContext, replicas: int) -> None:
    """Create the streams and subjects that are missing. A stream keeps whatever its operator has set."""
    for wanted in STREAMS:
        try:
            config = (await js.stream_info(wanted.name or "")).config
            if missing := [subject for subject in wanted.subjects or [] if subject not in (config.subjects or [])]:
                await js.update_stream(replace(config, subjects=[*(config.subjects or []), *missing]))
        except NotFoundError:
            await _create(js, replace(wanted, num_replicas=replicas))


async def _create(js: JetStreamContext, config: StreamConfig) -> None:
    """Create a stream, waiting until the cluster has a live server for each of its copies."""
    for seconds in count():
        try:
            await js.add_stream(config)
            return
        except APIError as error:
            if error.err_code == _NAME_IN_USE:
                return
            message = f"NATS cannot keep {config.num_replicas} copies of {config.name}: {error.description}."
            remedy = "Run as many clustered servers as SEATRIAL_STREAM_REPLICAS, or lower it."
            if error.err_code == _NOT_CLUSTERED:
                raise FinalError("invalid_settings", message, remedy) from None
            if error.err_code != _TOO_FEW_PEERS:
                raise
            if seconds % _WARN_EVERY_SECONDS == 0:
                log.warning(f"{message} Waiting.", remedy=remedy)
        await asyncio.sleep(1)
