"""Reads the streams, the bucket and the process table, and names everything that should not be so."""

import asyncio
import hashlib
import json
import time
from collections import Counter, defaultdict
from contextlib import aclosing
from itertools import pairwise

import aiohttp

from seatrial_common.contract.control import DeadLetter
from seatrial_common.contract.names import service_name
from seatrial_common.contract.predict import variant_uri
from seatrial_common.messaging.tail import tail
from seatrial_common.queries.servers import all_servers
from seatrial_quantizer.gc.collection import collect
from seatrial_runtimes.budget import Budget
from tests.chaos.outside_gate import REFUSED
from tests.support.stack import processes_in

# From the table in docs/reference/events.md, and not from the code that is checked: before, after, and the run's rise.
LEGAL = {
    ("pending", "deployed", 0),
    ("pending", "failed", 0),
    ("pending", "inactive", 0),
    ("deployed", "inactive", 0),
    ("inactive", "torndown", 0),
    *((before, "pending", 1) for before in ("inactive", "failed", "torndown")),
}
BLEND_REDEPLOYED = {(before, "deployed", 1) for before in ("inactive", "torndown")}
INBOUND = ("submission.created", "submission.requested.", "submission.wake.")
SOUND_REPOS = ("org/one", "org/two", "org/private", "org/adapter", "org/broken")
WRITTEN_ONCE = ("receipt", "accepted", "stage", "released")


async def settled(world, seconds):
    """Work that is under way looks like a violation until it ends, and a real one never goes away."""
    give_up = time.monotonic() + seconds
    while (found := await violations(world)) and time.monotonic() < give_up:
        await asyncio.sleep(3)
    return found


async def violations(world):
    """`world` has a `bus`, a `store`, a `home`, its `gateways`, the `headers` for them, and its `secrets`."""
    entries, logs = await whole(world.bus, "SUBMISSIONS"), await whole(world.bus, "LOGS")
    events = defaultdict(list)
    for entry in entries:
        events[entry.subject].append((entry.seq, {} if entry.subject.startswith(INBOUND) else json.loads(entry.data)))
    histories = {
        s.split(".")[2]: [e for _, e in each] for s, each in events.items() if s.startswith("submission.status.")
    }
    lasts = {name: history[-1] for name, history in histories.items() if history[-1]["kind"] == "model"}
    deployed = {name: last["run"] for name, last in lasts.items() if last["status"] == "deployed"}
    found = [*_of_intake(events, histories), *_of_runs(events, histories), *_of_logs(world, entries, logs, histories)]
    found += _of_the_outside_gate(events, histories) if getattr(world, "has_outside_gate", False) else []
    found += [*_of_health(events, deployed), *(f"set aside: {each}" for each in await world.bus.latest(DeadLetter))]
    found += await _of_workloads(world, deployed) + await _of_the_bucket(world, events)
    if not (application := getattr(world, "application", None)):
        return found or await _of_answers(world, deployed)
    found += world.receiver.violations(events)
    return found or await _of_answers(world, deployed) or await application.violations()


async def whole(bus, stream):
    entries = []
    async with aclosing(tail(bus, stream, None, 0)) as batches:
        async for batch in batches:
            entries += batch.entries
            if batch.caught_up:
                break
    return entries


def _of_intake(events, histories):
    rejections, accepted = Counter(each["created_seq"] for _, each in events["submission.rejected"]), Counter()
    for subject in [subject for subject in events if subject.startswith(INBOUND[:2])]:
        for seq, _ in events[subject]:
            if not (receipts := events.get(f"submission.receipt.{seq}")):
                yield f"{subject} at {seq} has no receipt"
            elif subject == "submission.created":
                verdict, named = receipts[0][1]["verdict"], receipts[0][1]["submission_id"]
                first = histories.get(named, [{}])[0]
                request = [(first["developer_uid"], first["request_id"])] if first.get("request_id") else []
                accepted.update([*request, named] * (verdict == "accepted"))
                if rejections[seq] != (verdict == "rejected"):
                    yield f"created at {seq} is {verdict}, and was rejected {rejections[seq]} times"
                if named and not (named in histories and f"submission.accepted.{named}" in events):
                    yield f"{named} has a receipt and did not begin"
    yield from (f"{key} was accepted {count} times" for key, count in accepted.items() if count > 1)


def _of_runs(events, histories):
    for subject, each in events.items():
        if subject.split(".")[1] in WRITTEN_ONCE and len(each) > 1:
            yield f"{subject} was written {len(each)} times"
    for name, history in histories.items():
        last = history[-1]
        for before, after in pairwise(history):
            step = before["status"], after["status"], after["run"] - before["run"]
            legal = LEGAL | BLEND_REDEPLOYED if last["kind"] == "blend" else LEGAL
            if step not in legal or after["previous"] != before["status"]:
                yield f"{name} took an illegal step: {step}"
        if last["status"] in ("pending", "inactive"):
            yield f"{name} is still {last['status']}"
        for run in range(1, last["run"] + 1) if last["kind"] == "model" else ():
            live = (run, "deployed") == (last["run"], last["status"])
            for stage in (
                "quantize",
                *(("deploy", "stress-check", "fidelity", "score", "profile") if live else ("teardown",)),
            ):
                if f"submission.stage.{stage}.{name}.{run}" not in events:
                    yield f"run {run} of {name} has no outcome of {stage}"
        for status in history:
            reason = status["reason"] or {}
            if (
                status["model_repo"] in SOUND_REPOS
                and reason.get("fault") == "submission"
                and reason["code"] != REFUSED
            ):
                yield f"{name} was blamed for a fault of ours: {status['reason']}"


def _of_the_outside_gate(events, histories):
    for name, history in histories.items():
        for status in (each for each in history if (each["kind"], each["status"]) == ("model", "pending")):
            run = f"{name}.{status['run']}"
            passed = [
                seq for seq, it in events.get(f"submission.stage.review.{run}", []) if it["outcome"] == "completed"
            ]
            if passed and status["labels"].get("review") == REFUSED:
                yield f"{run} passed a gate that refuses it"
            for seq, _ in events.get(f"submission.endpoint.{run}", [])[:1]:
                if not passed or seq < passed[0]:
                    yield f"{run} got a predictor before it had passed the gate"


def _of_health(events, deployed):
    for name, run in deployed.items():
        if [each["health"] for _, each in events.get(f"submission.health.{name}.{run}", [])[-1:]] not in (
            ["healthy"],
            ["asleep"],
        ):
            yield f"{name} is deployed, and neither healthy nor asleep"


def _of_logs(world, entries, logs, histories):
    for entry in logs:
        line, name = json.loads(entry.data), entry.subject.split(".")[2]
        others = {each["trace_id"] for other, history in histories.items() if other != name for each in history}
        if line["submission_id"] != name or (line["trace_id"] and line["trace_id"] in others):
            yield f"the log of {name} holds another's line: {line['entry']}"
    files = {path.name: path.read_bytes() for path in world.home.glob("logs/*")}
    for place, data in [*((entry.subject, entry.data) for entry in (*entries, *logs)), *files.items()]:
        if any(secret.encode() in data for secret in world.secrets):
            yield f"{place} holds a secret"


async def _of_workloads(world, deployed):
    servers, folder = await all_servers(world.bus), world.home / "workloads"
    attached = Counter(name for server in servers for name in server.spec.runs)
    live = Counter(service_name(*each) for each in deployed.items())
    found = [f"{name} has no server" for name in live - attached]
    found += [f"{name} is attached to a server that it has no use for" for name in attached - live]
    found += [f"the server {server.name} has no run" for server in servers if not server.spec.runs]
    wanted = {server.name for server in servers if server.spec.awake}
    found += [f"the workload {path.name} has no owner" for path in folder.glob("*/") if path.name not in wanted]
    if len(running := processes_in(folder, leaders=True)) != len(wanted):
        found.append(f"{len(running)} processes run for {len(wanted)} servers")
    claims = {claim.owner for pool in await Budget(world.bus, {}).pools() for claim in pool.claims}
    if claims != {server.spec.owner for server in servers if server.name in wanted}:
        found.append(f"{len(claims)} claims are held for {len(wanted)} servers")
    records = {variant_uri(it.spec.prefix, name) for it in servers if it.spec.prefix for name in it.spec.runs}
    found += [f"{uri} is lost or left over" for uri in records ^ set(world.store.find(world.store.uri("servers/")))]
    return found


async def _of_answers(world, deployed):
    """Asked last, of a world at rest: a request wakes a server, which the next look would catch falling asleep."""
    found, body = [], {"chat_history": [], "generation_params": {"max_output_tokens": 1}}
    for url in (f"{gateway}/models/{name}/predict" for gateway in world.gateways for name in deployed):
        try:
            async with aiohttp.request("POST", url, json=body, headers=world.headers, raise_for_status=True):
                pass
        except aiohttp.ClientError as error:
            found.append(f"{url} does not answer: {error}")
    return found


async def _of_the_bucket(world, events):
    store, found = world.store, []
    async for finding in collect(world.bus, store, dry_run=True):
        found += [f"{finding.uri} is {finding.kind}"] * (finding.kind != "unused")
    found += [
        f"an upload of {each.uri} is unfinished" for each in store.objects_and_uploads(store.uri("")) if each.upload
    ]
    results = [each["result"] for s in events if s.startswith("submission.stage.quantize.") for _, each in events[s]]
    for prefix in {result["artifact_uri"] for result in results if result}:
        files = json.loads(store.get(prefix + "manifest.json") or "{}").get("files", {"manifest.json": {}})
        for name, entry in files.items():
            if hashlib.sha256(store.get(prefix + name) or b"").hexdigest() != entry.get("sha256"):
                found.append(f"{prefix}{name} does not match its manifest")
    return found
