"""After any message the next good one is answered. FUZZ_ROUNDS and FUZZ_SEED change the run."""

import asyncio
import os
import random

import aiohttp
import pytest

from seatrial_common.commands.submissions import request, submit
from seatrial_common.contract.control import DeadLetter
from seatrial_common.contract.events import Receipt
from seatrial_common.contract.feedback import Rating
from seatrial_common.contract.submission import Created
from seatrial_deployment_manager.app import lifespan
from seatrial_deployment_manager.settings import ManagerSettings
from seatrial_gateway.api.actions import ActionQuery, RerunQuery
from seatrial_gateway.server import OPERATIONS
from tests.support import hostile
from tests.support.gateway import ANN, HELLO, KEYS, ROOT, deploy, gateway
from tests.support.services import QUICK, running
from tests.support.serving import serving
from tests.support.waiting import eventually

ROUNDS, SEED = int(os.getenv("FUZZ_ROUNDS") or 400), int(os.getenv("FUZZ_SEED") or 1)
MODEL = "a-a_v1"

pytestmark = pytest.mark.timeout(300 + ROUNDS)


@pytest.fixture
async def api(bus, store, models):
    """A manager and a gateway, with a real predictor deployed."""
    params = {"best_of": 2, "max_output_tokens": 2, "max_input_tokens": 64}
    async with (
        running(lifespan, ManagerSettings(**QUICK)),
        gateway(**KEYS, rate_limit=10**6, max_pending=10**6) as client,
        serving(models / "tiny", submission_id=MODEL, generation_params=params) as (endpoint, _),
    ):
        await deploy(bus, "a/a", endpoint)
        await deploy(bus, "b/b", endpoint)
        yield client


async def test_the_inbound_subjects(api, bus, nats_server):
    chance = random.Random(SEED)
    for _ in range(ROUNDS):
        message = hostile.inbound(chance, "b-b_v1")
        await hostile.publish_raw(nats_server.url, *message)
        async with asyncio.timeout(30):
            good = request(bus, "unpin", MODEL) if b"requested" in message[0] else submit(bus, {"model_repo": "c/c"})
            assert (await good).verdict == "accepted", message
    async for stored in bus.history(Receipt):
        assert (stored.event.reason and stored.event.reason.fault) != "platform", stored.event
    state = (await bus.js.stream_info(Created.STREAM, subjects_filter="submission.>")).state
    asked = [n for subject, n in state.subjects.items() if subject.split(".")[1] in ("created", "requested")]
    assert sum(asked) == len(await bus.latest(Receipt))
    assert await bus.latest(DeadLetter) == []

    await api("POST", "/feedback", {"kind": "thumbs", "submission_id": MODEL, "thumbs_up": True}, ANN)
    assert (await eventually(lambda: bus.get(Rating, submission_id=MODEL))).thumbs_up == 1
    await api("POST", f"/models/{await deploy(bus, 'd/d')}/deactivate", None, ROOT)
    await api("GET", "/feedback/b-b_v1", None, ROOT)
    assert len(await api("GET", "/models/?limit=1000", None, ROOT)) > 3


async def test_the_http_routes(api, bus):
    chance = random.Random(SEED)
    sampling = {key: value for key, value in hostile.PARAMS.items() if key != "stopping_words"}
    openai = {"model": MODEL, "stop": ["."], "n": 1, "seed": 1, "stream": False, **sampling}
    bodies = {
        "/models/submit": {
            "model_repo": "c/c",
            "hf_auth_token": "t",
            "platform": "p",
            "model_name": "m",
            "revision": "r",
        },
        "/models/submit_blend": {
            "submissions": [MODEL, {"submission_id": "b-b_v1"}],
            "override": {MODEL: {"top_k": 1}},
        },
        "/feedback": {"kind": "thumbs", "submission_id": MODEL, "thumbs_up": True, "text": "", "feedback_id": 1},
        "/stages/{name}/pause": {"why": "w"},
        "/aliases/{name}": {"submission_id": "b-b_v1", "canary": [5, 50], "why": "w", "step_seconds": 1, "revision": 1},
        "/aliases/{name}/rollback": {"why": "w", "revision": 1},
        "/secrets/{name}": {"token": "t"},
        "/arena/vote": {"battle_id": f"{'0' * 32}.{'0' * 24}.{'0' * 24}", "winner": "a"},
        "/v1/completions": {**openai, "prompt": [1, 2]},
        "/v1/chat/completions": {**openai, "messages": [{"role": "user", "content": [{"text": "Hi"}]}]},
    }
    conversation = {**HELLO, "memory": "", "bot_name": "B", "seed": 1, "generation_params": hostile.PARAMS}
    odd = ["%2A", "%00", "%FF", "a.b", "%0A", "x" * 3000, "9" * 30, "-1", "1"]
    parameters = ["limit", "cursor", "offset", "stage", "run", "status", "label", "model_repo", "older_than"]
    parameters += ["since", "until", "by", "format", "force"]
    for _ in range(3 * ROUNDS):
        (each,) = chance.choices(OPERATIONS, [5 if each.body else 1 for each in OPERATIONS])
        is_action = each.query in (ActionQuery, RerunQuery)
        named = chance.choice([*odd, "c-c_v1"] if is_action else [*odd, *[MODEL] * 30])
        path = each.path.format(id=named, name=chance.choice([*odd, "score"]), seq=chance.choice(odd), user=named)
        path += chance.choice(["", "", "/", f"?{chance.choice(parameters)}={chance.choice(odd)}"])
        data = hostile.mutated(chance, bodies.get(each.path, conversation)) if each.body else None
        header = chance.choice(["X", "X", "X", "Content-Encoding", "Last-Event-ID", "traceparent", "Content-Type"])
        headers = {**chance.choice([ANN, ROOT]), header: chance.choice(["gzip", "²-²", "text/plain; charset=x", *odd])}
        async with aiohttp.request(each.method, api.url + path, data=data, headers=headers) as answer:
            if answer.content_type != "text/event-stream" or each.body:
                said = await answer.text()
                lacks_a_part = "too_few_models" in said or (each.path == "/gc" and "service_absent" in said)
                assert answer.status < 500 or lacks_a_part, (path, data, headers, said)
        await api("POST", f"/models/{MODEL}/predict", HELLO, ANN)
    await api("POST", "/models/submit", {"model_repo": "d/d"}, ANN)
    assert await bus.latest(DeadLetter) == []
