"""The routes of the policy, its history, and its suites' files."""

import asyncio
import json

from pydantic import Base64Bytes, Field

from seatrial_common.contract.base import Record
from seatrial_common.contract.inbound import parse
from seatrial_common.contract.policy import AppliedPolicy, PolicyState, PolicyUpdate, SuiteFile
from seatrial_common.contract.providers import Prices
from seatrial_common.contract.suites import MAX_SUITE_BYTES
from seatrial_common.process.http import read_object
from seatrial_common.queries.policy import read_policy, read_policy_history
from seatrial_common.records.policy import PolicyRevision
from seatrial_gateway.policy.updates import apply_update, require_rubric_judge
from seatrial_gateway.routing import Operation, RequestContext

_MAX_POLICY_BYTES = 2**17


class UpdateQuery(Record):
    dry_run: bool = False
    """Check it and answer as usual, but store nothing."""


class Upload(UpdateQuery):
    name: str = Field(min_length=1, max_length=255)
    """The file's name, whose ending tells YAML from the other formats."""
    content: Base64Bytes = Field(max_length=MAX_SUITE_BYTES)
    """The file's bytes, in base64."""


class Offer(Record):
    prices: Prices
    """One price for all of its models, or a price for each model that may be used, where `*` is any other."""


async def show(context: RequestContext) -> PolicyState:
    """Show the policy that is in force, with its revision and the parts that variables set. For admins."""
    return await read_policy(context.gateway.bus)


async def replace(context: RequestContext) -> AppliedPolicy:
    """Replace the policy, and say what changed. It is refused if it names a revision that is stale. For admins."""
    await context.json(_MAX_POLICY_BYTES)  # This checks the body, but drops the nulls with which a rule is turned off.
    update = parse(PolicyUpdate, json.loads(await context.request.read()))
    dry_run = context.query(UpdateQuery).dry_run
    applied = await apply_update(context.gateway.bus, context.gateway.runtime, update, context.caller.name, dry_run)
    await context.gateway.view.catch_up_to(await context.gateway.bus.end_of(PolicyRevision.STREAM))
    return applied


async def providers(context: RequestContext) -> dict[str, Offer]:
    """List the providers whose models the caller may submit, with their prices for a token."""
    known = context.gateway.view.providers
    usable = {name: account for name, account in known.accounts.items() if known.allows(name, context.caller.key)}
    return {name: Offer(prices=account.provider.prices) for name, account in usable.items()}


async def history(context: RequestContext) -> list[PolicyState]:
    """List the policy's revisions as they were stored, newest first. For admins."""
    return await read_policy_history(context.gateway.bus)


async def upload(context: RequestContext) -> SuiteFile:
    """Check a suite's file, and store it in the bucket for the policy to name. For admins."""
    from seatrial_gateway.policy import suite_files  # It loads boto3, which inference does not need.

    given = parse(Upload, await read_object(context.request.clone(client_max_size=2 * MAX_SUITE_BYTES)))
    file = await asyncio.to_thread(
        suite_files.upload, context.gateway.settings, given.name, given.content, given.dry_run
    )
    await require_rubric_judge(context.gateway.bus, given.name, file)
    return file


_CHANGE = "change the policy"
OPERATIONS = [
    Operation("GET", "/policy", show, PolicyState, admin_only="see the policy"),
    Operation("PUT", "/policy", replace, AppliedPolicy, PolicyUpdate, UpdateQuery, admin_only=_CHANGE),
    Operation("GET", "/policy/history", history, list[PolicyState], admin_only="see the policy"),
    Operation("POST", "/policy/files", upload, SuiteFile, Upload, admin_only=_CHANGE),
    Operation("GET", "/providers", providers, dict[str, Offer]),
]
