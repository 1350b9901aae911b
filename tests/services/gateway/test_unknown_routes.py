"""Clients take any 404 under /v1/ for a missing model, so only a missing model gets one."""

import aiohttp

from seatrial_common.contract.predict import RUNS_PATH, PredictorConfig
from seatrial_common.process.probes import serve_http
from seatrial_predictor.server import Server
from tests.support.gateway import Client

CONFIG = PredictorConfig(artifact="model")


async def check_routes(api, base=""):
    for method, path in (
        ("POST", "/v1/embeddings"),
        ("POST", "/v1/v1/chat/completions"),
        ("GET", "/v1/files/1"),
        ("POST", "/v1"),
    ):
        error = await api(method, base + path, status=400)
        assert (error["code"], error["message"]) == ("unknown_route", f"There is no route {method} {base}{path}.")
    for method, path, allowed in (("GET", "/v1/chat/completions", "POST"), ("DELETE", "/v1/models/a", "GET")):
        assert (await api(method, base + path, status=405))["code"] == "method_not_allowed"
        assert allowed in api.headers["Allow"]
    assert "org/model" in (await api("GET", f"{base}/v1/models/org/model", status=404))["message"]


async def test_the_gateway_names_the_route_that_it_lacks(api):
    await check_routes(api)
    assert (await api("GET", "/nothing", status=404))["code"] == "not_found"
    assert (await api("POST", "/v1/chat/completions", {"model": "a_v1"}, status=404))["code"] == "unknown_submission"


async def test_a_predictor_names_the_route_that_it_lacks():
    async with serve_http(Server(CONFIG).app(), "127.0.0.1", 0) as port, aiohttp.ClientSession() as session:
        await check_routes(Client(f"http://127.0.0.1:{port}", session))


async def test_a_shared_server_names_the_route_that_it_lacks():
    server = Server(PredictorConfig(artifact="model", variants="s3://bucket/servers/a/"))
    async with serve_http(server.app(), "127.0.0.1", 0) as port, aiohttp.ClientSession() as session:
        api = Client(f"http://127.0.0.1:{port}", session)
        await check_routes(api, f"{RUNS_PATH}a-run")
        assert (await api("POST", "/v1/chat/completions", status=400))["code"] == "unknown_route"
