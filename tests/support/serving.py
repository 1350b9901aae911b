"""A real predictor in the test's process."""

from contextlib import asynccontextmanager

from seatrial_common.contract.generation import GenerationParams
from seatrial_common.contract.predict import PredictorConfig
from seatrial_common.process.probes import serve_http
from seatrial_predictor.assembly import open_predictor
from seatrial_predictor.compute import Compute
from seatrial_predictor.engines.port import GenerationRequest
from seatrial_predictor.routes import Routes


@asynccontextmanager
async def opened(folder, **config):
    with Compute() as compute:
        async with open_predictor(folder, PredictorConfig(artifact=str(folder), **config), compute) as predictor:
            yield predictor


@asynccontextmanager
async def serving(folder, **config):
    """Yields its URL and the predictor."""
    routes = Routes(PredictorConfig(artifact=str(folder), **config))
    async with opened(folder, **config) as routes.predictor, serve_http(routes.app(), "127.0.0.1", 0) as port:
        yield f"http://127.0.0.1:{port}", routes.predictor


async def sample(engine, prompt, goes_on=lambda index, tokens: True, seed=None, ends=(), no_cache=False, **params):
    """Each candidate's tokens, and their log-probabilities."""
    order = GenerationRequest(
        prompt, GenerationParams(**{"stopping_words": [], **params}), seed, frozenset(ends), no_cache
    )
    tokens, chances = ([[] for _ in range(order.candidates)] for _ in range(2))

    def on_token(index, token, chance):
        tokens[index].append(token)
        chances[index].append(chance)
        return token not in ends and goes_on(index, tokens[index])

    await engine.generate(order, on_token)
    return tokens, chances
