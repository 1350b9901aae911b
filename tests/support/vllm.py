"""A stand-in for `vllm serve`, with the refusals of the real one. `make test-vllm` runs the same tests on that."""

import argparse
import asyncio
import json
import os
import sys
from pathlib import Path

from aiohttp import web
from prometheus_client import CollectorRegistry, Gauge, generate_latest

from seatrial_common.contract.generation import GenerationParams
from seatrial_predictor.compute import Compute
from seatrial_predictor.engines.embedded.engine import EmbeddedEngine
from seatrial_predictor.engines.port import GenerationRequest
from seatrial_predictor.settings import PredictorSettings

COMMAND = f"{sys.executable} -P {__file__}"


def app_for(engine, context):
    async def complete(request):
        body = await request.json()
        if (
            (body["n"] > 1 and body["temperature"] == 0)
            or body["temperature"] > 2
            or len(body["stop"]) > 4
            or "" in body["stop"]
            or not isinstance(body["prompt"], list)
            or len(body["prompt"]) + body["max_tokens"] > context
        ):
            return web.json_response({"error": {"message": "refused"}}, status=400)
        params = GenerationParams(**body, best_of=body["n"], max_output_tokens=body["max_tokens"])
        choices, counts = asyncio.Queue(), [0] * body["n"]

        def on_token(index, token, chance):
            counts[index] += 1
            end = "stop" if token in body["stop_token_ids"] else "length" * (counts[index] == body["max_tokens"])
            logprobs = {"token_logprobs": [chance]}
            choices.put_nowait(
                {"index": index, "token_ids": [token], "logprobs": logprobs, "finish_reason": end or None}
            )
            return not end

        work = asyncio.create_task(
            engine.generate(GenerationRequest(body["prompt"], params, body.get("seed")), on_token)
        )
        work.add_done_callback(lambda _: choices.put_nowait(None))
        try:
            await (response := web.StreamResponse()).prepare(request)
            while choice := await choices.get():
                await response.write(f"data: {json.dumps({'choices': [choice]})}\n\n".encode())
            await response.write(b"data: [DONE]\n\n")
        finally:
            work.cancel()
        return response

    async def models(_request):
        return web.json_response({"data": [{"id": "model", "max_model_len": context}]})

    async def metrics(_request):
        Gauge(
            "vllm:num_requests_running",
            "As vllm/v1/metrics/loggers.py names it.",
            registry=(own := CollectorRegistry()),
        )
        return web.Response(body=generate_latest() + generate_latest(own))

    app = web.Application()
    app.router.add_get("/metrics", metrics)
    app.add_routes([web.post("/v1/completions", complete), web.get("/v1/models", models), web.get("/health", models)])
    return app


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    for name in ("verb", "folder", "--port", "--max-model-len", "--die-saying"):
        parser.add_argument(name)
    given = parser.parse_known_args()[0]
    if given.die_saying:
        sys.exit(given.die_saying)
    assert not [name for name in os.environ if name.startswith("SEATRIAL_S3")]
    served = app_for(EmbeddedEngine(Path(given.folder), PredictorSettings(), Compute()), int(given.max_model_len))
    web.run_app(served, host="127.0.0.1", port=int(given.port), handler_cancellation=True, shutdown_timeout=0)
