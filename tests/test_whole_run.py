"""A tiny model goes through every stage of a real stack, from one event to its teardown."""

import json

import aiohttp
import boto3
import jsonschema
import nats
import psutil

from scripts import asyncapi
from seatrial_cli.services import SERVICES
from seatrial_common.contract.events import EndpointMoved, Receipt
from seatrial_common.contract.names import profiler_name, service_name
from seatrial_common.contract.predict import bearer
from seatrial_common.queries.server_tokens import token_seed
from seatrial_common.telemetry import tracing
from seatrial_runtimes.local.forking import can_fork
from seatrial_runtimes.local.process import Process
from tests.support import leaks
from tests.support.jaeger import spans_of
from tests.support.waiting import eventually, outcome_of, status_is

TRACE, PUBLISHER = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"
CHAT_TRACE = "6bf92f3577b34da6a3ce929d0e0e4736"
EDGES = {
    ("deployment-manager", "quantizer"),
    ("quantizer", "deployer"),
    ("deployer", "stress-checker"),
    ("stress-checker", "deployment-manager"),
    ("deployment-manager", "scorer"),
    ("deployment-manager", "profiler"),
    ("deployment-manager", "deployer"),
    ("deployer", "deployment-manager"),
}


def test_stack_json_describes_a_stack_that_listens_on_loopback_only(stack):
    description = stack.description
    assert (stack.home / "stack.json").stat().st_mode & 0o777 == 0o600
    assert (set(description["pids"]), description["gateway_url"][:17]) == (set(SERVICES), "http://127.0.0.1:")
    assert set(description["s3"]) == {"endpoint", "region", "access_key", "secret_key", "bucket"}
    pids = [*description["pids"].values(), *description["server_pids"].values()]
    assert {each.laddr.ip for pid in pids for each in psutil.Process(pid).net_connections()} == {"127.0.0.1"}
    assert "running" in stack.cli("up", check=False).stderr


async def test_one_event_becomes_one_trace_through_all_six_services(stack, models):
    async def edges():
        async with aiohttp.request("GET", f"{stack.description['jaeger_url']}/api/traces/{TRACE}") as answer:
            (trace,) = (await answer.json())["data"]
        service = {span["spanID"]: trace["processes"][span["processID"]]["serviceName"] for span in trace["spans"]}
        service[PUBLISHER] = "publisher"
        found = {(service.get(up["spanID"]), service[s["spanID"]]) for s in trace["spans"] for up in s["references"]}
        return {(parent, child) for parent, child in found if parent != child}

    async def complete():
        return await edges() == {("publisher", "deployment-manager"), *EDGES}

    async with stack.connect() as bus:
        body = {"model_repo": str(models / "tiny"), "profile": "q4z", "reward_repo": str(models / "reward")}
        headers = {"traceparent": f"00-{TRACE}-{PUBLISHER}-01"}
        ack = await bus.js.publish("submission.created", json.dumps(body).encode(), headers=headers)
        given = (await eventually(lambda: bus.get(Receipt, seq=ack.seq))).submission_id
        assert (await status_is(bus, given, "deployed")).trace_id == TRACE
        server = (await outcome_of(bus, given, "deploy")).result["server"]
        parent = psutil.Process(Process(stack.home / "workloads" / server).pid).ppid()
        assert not can_fork() or parent == stack.description["server_pids"]["launcher"]
        assert (await outcome_of(bus, given, "score")).result["samples"] == 3
        profile = (await outcome_of(bus, given, "profile")).result
        assert not list(stack.home.glob("workloads/*-profiler"))
        assert stack.json("promote", given, "--as", "prod")["submission_id"] == given
        stack.cli("chat", "prod", "Hello")
        stack.cli("aliases", "--remove", "prod")
        await assert_the_server_is_closed_and_its_token_is_nowhere(stack, bus, given, server)
        stack.cli("pause", "teardown")  # Or the grace period might end before the command has read the status.
        deactivated = stack.json("deactivate", given)
        stack.cli("resume", "teardown")
        assert deactivated["status"] == "inactive"
        await status_is(bus, given, "torndown")
    await eventually(complete)

    access = stack.description["s3"]
    keys = {"aws_access_key_id": access["access_key"], "aws_secret_access_key": access["secret_key"]}
    s3 = boto3.client("s3", access["region"], endpoint_url=access["endpoint"], **keys)
    key = profile["summary_uri"].removeprefix(f"s3://{access['bucket']}/")
    assert json.load(s3.get_object(Bucket=access["bucket"], Key=key)["Body"]) == profile
    assert [step["batch_size"] for step in profile["latencies"]] == [1, 2]
    await assert_events_match_the_asyncapi_document(stack)


async def assert_the_server_is_closed_and_its_token_is_nowhere(stack, bus, given, server):
    async def traced_to_the_predictor():
        spans = await spans_of(stack, CHAT_TRACE)
        return {span["service"] for span in spans} == {"gateway", "predictor"} and spans

    url, seed = (await bus.get(EndpointMoved, submission_id=given)).endpoint, await token_seed(bus)
    for token, status in ((None, 401), (seed.token_for("another"), 401), (seed.token_for(server), 200)):
        async with aiohttp.request("GET", f"{url}/v1/models", headers=bearer(token)) as answer:
            assert answer.status == status
    assert "use the gateway" in stack.cli("profile", url, check=False).stderr
    headers = {"traceparent": f"00-{CHAT_TRACE}-{PUBLISHER}-01", **stack.headers}
    url = f"{stack.description['gateway_url']}/models/{given}/predict"
    async with aiohttp.request("POST", url, json={"chat_history": []}, headers=headers) as answer:
        assert answer.status == 200

    secrets = [seed.seed, seed.token_for(server), seed.token_for(profiler_name(service_name(given)))]
    for text, expected in (
        (await leaks.all_events(bus), server),
        (leaks.all_logs(stack), given),
        (json.dumps(await eventually(traced_to_the_predictor) + await spans_of(stack, TRACE)), tracing.digest(given)),
        (leaks.all_command_lines_and_environments(stack), "seatrial_predictor"),
    ):
        assert [each for each in (expected, *secrets) if each in text] == [expected]


async def assert_events_match_the_asyncapi_document(stack):
    document = json.loads(asyncapi.PATH.read_text())
    client = await nats.connect(stack.description["nats_url"])
    for kind in asyncapi.OUTBOUND:
        if kind.__name__ not in ("Rejected", "Rerun", "Repeated", "Blend", "Pinned", "VisibilityChanged", "Rating"):
            message = await client.jetstream().get_last_msg(kind.STREAM, kind.at())
            described = document["channels"][kind.__name__]["messages"][kind.__name__]
            jsonschema.validate(json.loads(message.data), {**document, **described["payload"]})
            jsonschema.validate(message.headers, {**document, **described["headers"]})
    await client.close()
