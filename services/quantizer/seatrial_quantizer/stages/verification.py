"""Decides whether a stored artifact can be reused."""

import asyncio

import structlog
from pydantic import ValidationError

from seatrial_common.contract.manifest import MANIFEST_NAME, Manifest
from seatrial_common.errors import PlatformError
from seatrial_common.messaging.bus import Bus
from seatrial_common.records.artifacts import Integrity, artifact_key
from seatrial_common.storage.store import Listed, Store

log = structlog.get_logger()


async def is_intact(bus: Bus, store: Store, uri: str) -> bool:
    """Return whether an artifact's files match its manifest.

    Reading every byte takes minutes, so it hashes only files written after the manifest or the last check, unless the
    artifact is marked as suspect.
    """
    integrity = await bus.get(Integrity, artifact=artifact_key(uri))
    files = {each.uri.removeprefix(uri): each for each in await asyncio.to_thread(store.objects, uri)}
    try:
        damage = await asyncio.to_thread(_damage, store, files, integrity)
    except PlatformError as error:
        if error.code != "object_unavailable":
            raise
        damage = error.message
    if damage:
        log.warning("The artifact cannot be used", artifact=uri, why=damage)
        return False
    newest = max(each.time for each in files.values())
    if integrity or newest > files[MANIFEST_NAME].time:
        await bus.put(Integrity(artifact=artifact_key(uri), suspect=False, checked_up_to=newest))
    return True


def _damage(store: Store, files: dict[str, Listed], integrity: Integrity | None) -> str | None:
    """Describe the first mismatch between an artifact's files and its manifest, if there is one."""
    if MANIFEST_NAME not in files:
        return f"{MANIFEST_NAME} is missing"
    try:
        manifest = Manifest.model_validate_json(store.get(files[MANIFEST_NAME].uri) or b"")
    except ValidationError:
        return f"{MANIFEST_NAME} is damaged"
    trusted_up_to = (integrity and integrity.checked_up_to) or files[MANIFEST_NAME].time
    for name, entry in manifest.files.items():
        if (found := files.get(name)) is None:
            return f"{name} is missing"
        needs_hashing = found.time > trusted_up_to or (integrity and integrity.suspect)
        if found.size != entry.size or (needs_hashing and store.sha256(found) != entry.sha256):
            return f"{name} does not match the manifest"
    return None
