"""Prepares a policy for the gateway: reads and checks it, and uploads the suites' files that are on this machine."""

import asyncio
import base64
import os
from collections.abc import Awaitable, Callable, Mapping
from pathlib import Path
from typing import Any

from seatrial_common.contract.inbound import InvalidInputError, parse
from seatrial_common.contract.policy import AppliedPolicy, Policy, PolicyState, PolicyUpdate, SuiteFile
from seatrial_common.contract.repos import is_s3
from seatrial_common.contract.suites import MAX_SUITE_BYTES
from seatrial_common.errors import SubmissionError
from seatrial_common.userfiles.locations import read_small

PolicySource = str | os.PathLike[str] | Mapping[str, object] | Policy
Call = Callable[[str, str, Mapping[str, object] | None], Awaitable[Any]]


async def send_policy(call: Call, source: PolicySource, dry_run: bool) -> AppliedPolicy:
    update, folder = await asyncio.to_thread(_read, source)
    current = PolicyState.model_validate(await call("GET", "/policy", None))
    body = update.model_dump(mode="json", exclude_unset=True)
    notes = []
    for name, suite in update.suites.items():
        # A path that the policy in force already has is one of the platform's own machines.
        is_known = name in current.suites and current.suites[name].file == suite.file
        if not (is_s3(suite.file) or is_known or "suites" in current.overridden):
            path = folder / Path(suite.file).expanduser()
            content = base64.b64encode(await asyncio.to_thread(_read_suite, name, path)).decode()
            upload = {"name": path.name, "content": content, "dry_run": dry_run}
            uploaded = SuiteFile.model_validate(await call("POST", "/policy/files", upload))
            body["suites"][name]["file"] = uploaded.file
            notes += uploaded.notes
    for name, webhook in update.webhooks.items():
        if webhook.url and webhook.secret:
            body["webhooks"][name].update(url=webhook.url.get_secret_value(), secret=webhook.secret.get_secret_value())
    for name, provider in update.providers.items():
        if provider.api_key is not None:
            body["providers"][name]["api_key"] = provider.key
    applied = await call("PUT", "/policy?dry_run=true" if dry_run else "/policy", body)
    return AppliedPolicy.model_validate({**applied, "notes": notes})


def _read(source: PolicySource) -> tuple[PolicyUpdate, Path]:
    """Return the update, and the folder that its relative paths begin at."""
    from seatrial_common.userfiles.policy import read_policy_file  # Its parsers would slow every client's start.

    remedy = "Correct each fault named. docs/how-to/policy.md has the format."
    try:
        if isinstance(source, str | os.PathLike):
            return parse(PolicyUpdate, read_policy_file(Path(source))), Path(source).expanduser().parent
        return parse(PolicyUpdate, source.model_dump() if isinstance(source, Policy) else source), Path()
    except InvalidInputError as faults:
        where = f"{os.fspath(source)}: " if isinstance(source, str | os.PathLike) else ""
        raise SubmissionError("invalid_policy", f"{where}{faults}.", remedy) from None


def _read_suite(name: str, path: Path) -> bytes:
    try:
        return read_small(str(path), MAX_SUITE_BYTES)
    except InvalidInputError as fault:
        remedy = "Name the file by its path from the policy's folder, or as an s3:// object."
        raise SubmissionError("invalid_suite", f"suites.{name}.file: {path}: {fault}.", remedy) from None
