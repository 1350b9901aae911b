"""Removes unused artifacts and abandoned uploads. It keeps any finished artifact that the stream does not know."""

import asyncio
import re
from collections import defaultdict
from datetime import timedelta
from typing import Literal

from seatrial_common.contract.base import Record, now
from seatrial_common.contract.events import StageName, StatusChanged
from seatrial_common.contract.manifest import MANIFEST_NAME
from seatrial_common.contract.names import service_name
from seatrial_common.contract.submission import Submission
from seatrial_common.messaging.bus import Bus
from seatrial_common.queries.aliases import held_by_aliases
from seatrial_common.queries.outcomes import has_ended
from seatrial_common.records.artifacts import Artifact
from seatrial_common.storage.store import Listed, Store
from seatrial_quantizer.stages.ownership import compare_and_swap
from seatrial_quantizer.stages.specs import ARTIFACTS, attempts_prefix

_STALE = timedelta(days=1)
_ATTEMPT = re.compile(r"-[0-9a-f]{8,}/[0-9a-f]{8}/$")
_RUN = re.compile(r"(-r\d+)?-[^-]+$")
"""What follows the service's name in the folder of a run's uploads."""


class Finding(Record):
    """An upload that garbage collection removes or reports."""

    uri: str
    bytes: int
    kind: Literal["unused", "abandoned", "unknown"]
    """An unknown one is kept: it is another installation's, or the stream is new or restored."""


async def collect(bus: Bus, store: Store, dry_run: bool = False) -> list[Finding]:
    """Find unused, abandoned and unknown uploads, and remove the first two kinds unless this is a dry run."""
    # Read in this order, an upload whose stage has ended is sure to be on record if it ever will be.
    root = store.uri(ARTIFACTS)
    attempts = defaultdict[str, list[Listed]](list)
    for each in await asyncio.to_thread(store.objects_and_uploads, root):
        attempts[root + "/".join(each.uri.removeprefix(root).split("/")[:2]) + "/"].append(each)
    ended = await _ended_by_prefix(bus, store.bucket, {_parent(attempt) for attempt in attempts})
    records = {_parent(each.result.artifact_uri): each for each in await bus.latest(Artifact) if each.result}

    findings = []
    for attempt, objects in attempts.items():
        kind = await _classify(bus, attempt, objects, records.get(attempt), ended.get(_parent(attempt)))
        if kind == "unused" and not dry_run:
            record = records[attempt]
            if not await compare_and_swap(bus, record, Artifact(identity=record.identity)):
                continue  # A run has just taken it.
        if kind:
            findings.append(Finding(uri=attempt, bytes=sum(each.size for each in objects), kind=kind))
            if kind != "unknown" and not dry_run:
                await asyncio.to_thread(store.remove, attempt)
    return findings


async def _classify(
    bus: Bus, attempt: str, objects: list[Listed], record: Artifact | None, ended: bool | None
) -> Literal["unused", "abandoned", "unknown"] | None:
    """Classify an upload, or return None if it is in use or still being written."""
    if record:
        users = {each.event.user async for each in bus.history(Artifact, identity=record.identity)}
        if (await held_by_aliases(bus)).keys() & {user.submission_id for user in users if user}:
            return None
        torn_down = [await has_ended(bus, StageName.TEARDOWN, user.submission_id, user.run) for user in users if user]
        return "unused" if all(torn_down) else None
    if ended is not None:
        return "abandoned" if ended else None
    has_manifest = any(each.uri.endswith(f"/{MANIFEST_NAME}") for each in objects)
    stale = now() - max(each.time for each in objects) > _STALE
    return "abandoned" if stale and not has_manifest and _ATTEMPT.search(attempt) else "unknown"


async def _ended_by_prefix(bus: Bus, bucket: str, prefixes: set[str]) -> dict[str, bool]:
    """Map the upload prefix of each run that the stream knows to whether its quantize stage has ended."""
    ended = {}
    names = {_RUN.sub("", prefix.rstrip("/").rpartition("/")[2]) for prefix in prefixes}
    for status in await bus.latest(StatusChanged):
        if status.kind != "model" or service_name(status.submission_id) not in names:
            continue
        submission = await bus.get(Submission, submission_id=status.submission_id)
        for run in range(1, status.run + 1):
            if submission and (prefix := attempts_prefix(submission, run, bucket)) in prefixes:
                ended[prefix] = await has_ended(bus, StageName.QUANTIZE, submission.submission_id, run)
    return ended


def _parent(prefix: str) -> str:
    return prefix.rstrip("/").rpartition("/")[0] + "/"
