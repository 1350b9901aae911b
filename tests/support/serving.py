"""A real predictor in the test's process."""

import asyncio
from contextlib import asynccontextmanager

import openai

from seatrial_common.contract.generation import GenerationParams, explicit_settings
from seatrial_common.contract.predict import PredictorConfig
from seatrial_common.process.probes import serve_http
from seatrial_predictor.assembly import open_model
from seatrial_predictor.compute import ComputeThread
from seatrial_predictor.engines.port import NO_TENANT, GenerationRequest
from seatrial_predictor.server import Server


def configured(folder, **config):
    """As for a new submission."""
    explicit = explicit_settings(PredictorConfig(artifact="", **config))
    return PredictorConfig(artifact=str(folder), **{"explicit": explicit, **config})


@asynccontextmanager
async def opened(folder, **config):
    config = configured(folder, **config)
    with ComputeThread() as compute:
        async with open_model(folder, config, compute) as model, model.predictor_for(config) as predictor:
            yield predictor


@asynccontextmanager
async def routes_of(predictor, config):
    """Yields their URL."""
    server = Server(config)
    server.dedicate(predictor)
    async with serve_http(server.app(), "127.0.0.1", 0) as port:
        yield f"http://127.0.0.1:{port}"


@asynccontextmanager
async def serving(folder, **config):
    """Yields its URL and the predictor."""
    async with opened(folder, **config) as predictor, routes_of(predictor, configured(folder, **config)) as url:
        yield url, predictor


def official(url):
    return openai.AsyncOpenAI(base_url=f"{url}/v1", api_key="unused", max_retries=0)


def say(predictor, *texts):
    """Has the engine write these, one for each request and then the last again. Returns the requests that it gets."""
    requests = []

    async def generate(request, on_token):
        requests.append(request)
        for token in predictor.vocabulary.encode_exactly(texts[min(len(requests), len(texts)) - 1]):
            if not on_token(0, token, -1, ()):
                break
            await asyncio.sleep(0)

    predictor.engine.generate = generate
    return requests


async def sample(
    engine, prompt, goes_on=lambda index, tokens: True, seed=None, ends=(), no_cache=False, tenant=NO_TENANT, **params
):
    """Each candidate's tokens, and their log-probabilities."""
    request = GenerationRequest(
        prompt, GenerationParams(**{"stopping_words": [], **params}), seed, frozenset(ends), no_cache, tenant=tenant
    )
    tokens, chances = ([[] for _ in range(request.candidates)] for _ in range(2))

    def on_token(index, token, chance, _alternatives):
        tokens[index].append(token)
        chances[index].append(chance)
        return token not in ends and goes_on(index, tokens[index])

    await engine.generate(request, on_token)
    return tokens, chances
