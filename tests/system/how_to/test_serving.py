"""The how-to pages on serving models to applications. A page itself shows most of what its commands must print."""

import asyncio
import json
import runpy
import shlex

import pytest
from aiohttp import web

from seatrial_common.process.probes import serve_http
from tests.support.jaeger import spans_of
from tests.support.pages import HOW_TO
from tests.support.waiting import eventually

pytestmark = pytest.mark.timeout(900)

SUBMIT = "seatrial submit org/model"
SHIP = f"{SUBMIT}; seatrial promote org-model_v1 --as prod"


async def test_aliases(reader):
    assert "Ahoy!" in await reader.follow("aliases")


async def test_webhooks(reader, monkeypatch):
    posts = asyncio.Queue()

    async def receive(request):
        posts.put_nowait((await request.read(), dict(request.headers)))
        return web.Response()

    app = web.Application()
    app.add_routes([web.post("/", receive)])
    async with serve_http(app, "127.0.0.1", 0) as port:
        await reader.run(f"export DEPLOYS_URL=http://127.0.0.1:{port}/")
        await reader.follow("webhooks")
        await reader.run(SHIP)
        post = await posts.get()
    monkeypatch.setenv("DEPLOYS_SECRET", await reader.run('printf %s "$DEPLOYS_SECRET"'))
    describe = runpy.run_path(reader.folder / "receiver.py")["describe"]
    assert describe(*post) == reader.actual("org-model_v1 gets all of its traffic.")


async def test_keys(reader):
    await reader.run(SHIP)
    assert "Ahoy!" in await reader.follow("keys")
    refused = await reader.run('curl localhost:8000/v1/models -H "Authorization: Bearer $APP_KEY" || true')
    assert "unknown_key" in refused


async def test_visibility(reader):
    await reader.follow("visibility")


async def test_policy(reader):
    await reader.follow("policy", stop="## Go back")
    applied = json.loads(await reader.run("seatrial policy show --json"))
    assert (applied["suites"]["support"]["floor"], applied["retirement"]["max_deployed"]) == (0.9, 20)

    await reader.run("echo 'floors: {}' > empty.yaml; seatrial policy apply empty.yaml")
    reader.replacements["--revision 1"] = f"--revision {applied['revision']}"
    await reader.follow("policy", start="## Go back")
    restored = json.loads(await reader.run("seatrial policy show --json"))
    assert (restored["suites"], restored["floors"]["score_floor"]) == (applied["suites"], 0.95)


async def test_usage(reader):
    await reader.follow("aliases", stop="## Try the next model")
    async with reader.stack.client() as client:

        async def is_counted():
            return any(row.alias == reader.alias and row.requests for row in (await client.usage(by="alias")).rows)

        await eventually(is_counted)
    assert "\nprod,1,0,46,6," in await reader.follow("usage")
    assert (await reader.run("cat last-week.csv")).startswith("developer_uid,day,requests,")


async def test_openai(reader):
    await reader.run(SUBMIT)
    assert await reader.follow("openai") == "Ahoy!\nAhoy!"


async def test_agents(reader):
    await reader.run(SHIP)
    assert (await reader.follow("agents")).count("Ahoy!\n") == 2


async def test_python(reader):
    *lines, error = (await reader.follow("python")).splitlines()
    assert lines[0] == "Ahoy!"
    assert {"quantize completed", "deploy completed", "stress-check completed"} <= set(lines)
    assert error.startswith("unknown_submission ")
    example = HOW_TO.parents[1] / "examples" / "submit_and_chat.py"
    assert await reader.run(f"python {shlex.quote(str(example))} org/model") == "org-model_v3: Ahoy!\n"


async def test_stages(reader):
    async def have_no_workers():
        return not any(stage.has_worker for stage in await client.stages() if stage.name in ("team", "greeting"))

    await reader.follow("stages", stop="Once `seatrial stages` shows")
    async with reader.stack.client() as client:
        await eventually(have_no_workers)
    await reader.follow("stages", start="Once `seatrial stages` shows")
    assert not {"team", "greeting"} & set((await reader.run("seatrial stages")).split())


async def test_servers(reader):
    await reader.follow("servers")
    listing = "for id in org-model_v1 org-model_v2 org-model-lora_v1; do seatrial status $id --json; done"
    servers = (await reader.run(f"{listing} | jq .stages.deploy.result.server")).split()
    assert servers == [servers[0]] * 3


async def test_console(reader):
    link, _, key = (await reader.follow("console")).strip().partition("#key=")
    assert key == reader.stack.description["admin_key"]
    assert "<title>Seatrial" in await reader.run(f"curl {link}")


async def test_tracing(reader):
    await reader.run(SUBMIT)
    digest = (await reader.follow("tracing")).split()[-1]
    trace_id = await reader.run('printf %s "$TRACE"')

    async def is_traced():
        return f"chat {digest}" in {span["operationName"] for span in await spans_of(reader.stack, trace_id)}

    await eventually(is_traced)
