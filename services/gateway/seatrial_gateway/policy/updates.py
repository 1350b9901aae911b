"""Applies an update to the policy: checks it against the platform, stores its secrets, and appends the revision."""

import asyncio

from seatrial_common.contract.aliases import is_alias_name
from seatrial_common.contract.base import now
from seatrial_common.contract.events import StatusChanged
from seatrial_common.contract.flow import Declaration
from seatrial_common.contract.inbound import InvalidInputError
from seatrial_common.contract.policy import AppliedPolicy, Policy, PolicyUpdate, SuiteFile, changes_between
from seatrial_common.contract.providers import key_name
from seatrial_common.contract.suites import EVALUATE, has_gates
from seatrial_common.contract.webhooks import secret_name
from seatrial_common.errors import SubmissionError
from seatrial_common.messaging.bus import Bus
from seatrial_common.messaging.leases import Lease
from seatrial_common.queries.flow import current_flow
from seatrial_common.queries.policy import in_force, overridden_parts, stored_policy
from seatrial_common.records.policy import PolicyRevision
from seatrial_common.records.suites import RubricJudge
from seatrial_common.stages.registry import declare_stages
from seatrial_gateway.policy.revisions import revised, stale_revision
from seatrial_runtimes.port import Runtime


async def apply_update(
    bus: Bus, runtime: Runtime, update: PolicyUpdate, by: str | None, dry_run: bool
) -> AppliedPolicy:
    """Store an update as the next revision, unless it changes nothing or this is a dry run.

    The lease keeps an update that would lose the compare-and-set from overwriting the secrets of the one that wins.
    """
    async with Lease(bus, "policy").when_free(pause=0.1):
        stored = await stored_policy(bus)
        variables = await overridden_parts(bus)
        current = in_force(stored, variables)
        policy = revised(stored, current, update)
        changes = changes_between(stored, policy)
        proposed = in_force(stored.model_copy(update=vars(policy)), variables)
        await _check_references(bus, current, proposed, dry_run)
        if dry_run:
            return AppliedPolicy(**vars(proposed), changes=changes)
        await _store_secrets(runtime, update, policy)
        revision = stored
        if changes:
            revision = PolicyRevision(**vars(policy), revision=stored.revision + 1, time=now(), by=by)
            await _append(bus, revision)
        for name in stored.webhooks.keys() - policy.webhooks.keys():
            await runtime.delete_secret(secret_name(name))
        for name, provider in stored.providers.items():
            if provider.fingerprint and not (name in policy.providers and policy.providers[name].fingerprint):
                await runtime.delete_secret(key_name(name))
        if proposed.suites != current.suites:
            await declare_stages(bus, [evaluate_declaration(proposed)])
        return AppliedPolicy(**vars(in_force(revision, variables)), changes=changes)


def evaluate_declaration(policy: Policy) -> Declaration:
    """Return what the scorer will declare. Storing it here makes a new gate hold at once, even with the scorer away."""
    gate = has_gates(policy.suites)
    return Declaration(name=EVALUATE, after="stress-check", gate=gate, deferred=True, package="seatrial_evals")


async def require_rubric_judge(bus: Bus, name: str, file: SuiteFile) -> None:
    if file.has_rubrics and (judge := await bus.get(RubricJudge)) and not judge.is_set:
        message = f"{name} has rubrics, and no judge is set."
        raise SubmissionError("no_rubric_judge", message, "Set SEATRIAL_RUBRIC_URL for the scorer.")


async def _check_references(bus: Bus, current: Policy, proposed: Policy, dry_run: bool) -> None:
    """Raise unless the files and the submissions that the update adds exist. A wrong one would fail every run."""
    from seatrial_gateway.policy import suite_files  # It loads boto3, which inference does not need.

    named = {}
    if proposed.retirement.anchor != current.retirement.anchor:
        named["retirement.anchor"] = proposed.retirement.anchor
    for name, suite in proposed.suites.items():
        before = current.suites.get(name)
        is_upload = dry_run and suite_files.is_upload(suite.file)  # A dry run has checked it, and not stored it.
        if not (is_upload or (before and before.file == suite.file)):
            await require_rubric_judge(bus, name, await asyncio.to_thread(suite_files.inspect, name, suite.file))
        baseline = suite.no_worse_than
        if baseline and not is_alias_name(baseline) and not (before and before.no_worse_than == baseline):
            named[f"suites.{name}.no_worse_than"] = baseline
    for path, submission_id in named.items():
        if submission_id and not await bus.exists(StatusChanged, submission_id=submission_id):
            raise InvalidInputError(f"{path}: no submission is named {submission_id}")
    if proposed.suites != current.suites:
        (await current_flow(bus)).declaring([evaluate_declaration(proposed)])  # An outside stage may have the name.


async def _store_secrets(runtime: Runtime, update: PolicyUpdate, policy: Policy) -> None:
    """Store the URLs and secrets that came with the update. Unchanged ones too, since a restore may have lost them."""
    for name, given in update.webhooks.items():
        if (receiver := given.receiver) and policy.webhooks.get(name) == receiver.without_secrets():
            await runtime.delete_secret(secret_name(name))
            await runtime.put_secret(secret_name(name), receiver.credentials, new=True)
    for name, provider in update.providers.items():
        if provider.key and policy.providers.get(name) == provider.without_secrets():
            await runtime.delete_secret(key_name(name))
            await runtime.put_secret(key_name(name), provider.key, new=True)


async def _append(bus: Bus, revision: PolicyRevision) -> None:
    base = revision.revision - 1
    last = await bus.update(PolicyRevision, lambda last: revision if (last.revision if last else 0) == base else None)
    if last and last.event != revision:
        raise stale_revision(base, last.event.revision)
