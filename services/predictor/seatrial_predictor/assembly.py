"""Puts the front and an engine together. Importing this loads torch."""

import asyncio
from collections.abc import AsyncIterator, Callable
from concurrent.futures import Executor, Future
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from seatrial_common.contract.predict import PredictorConfig
from seatrial_common.settings import load
from seatrial_predictor.engines import vllm, vllm_server
from seatrial_predictor.engines.embedded.engine import EmbeddedEngine
from seatrial_predictor.engines.port import Engine
from seatrial_predictor.front.formats import Formats
from seatrial_predictor.front.predictor import Predictor
from seatrial_predictor.front.vocabulary import Vocabulary
from seatrial_predictor.settings import PredictorSettings

if TYPE_CHECKING:
    from seatrial_predictor.front.reward import Reward

T = TypeVar("T")


@asynccontextmanager
async def open_predictor(folder: Path, config: PredictorConfig, compute: Executor) -> AsyncIterator[Predictor]:
    def computed(work: Callable[[], T]) -> "asyncio.Future[T]":
        started: Future[T] = compute.submit(work)
        return asyncio.wrap_future(started)

    settings = load(PredictorSettings)
    vocabulary = await computed(lambda: Vocabulary.of(folder))
    formats = await computed(lambda: Formats(config, vocabulary))
    reward = await computed(lambda: _reward(config))
    async with AsyncExitStack() as stack:
        engine: Engine
        if config.vllm_url:
            key = settings.vllm_api_key and settings.vllm_api_key.get_secret_value()
            engine = await stack.enter_async_context(vllm.connect(config.vllm_url, key or None))
        elif config.engine == "vllm":
            share = await computed(reward.free_gpu_share) if reward else None
            engine = await stack.enter_async_context(vllm_server.run_vllm_server(folder, config, settings, share))
        else:
            engine = await computed(lambda: EmbeddedEngine(folder, settings, compute, vocabulary.tokenizer))
        yield Predictor(config, vocabulary, formats, engine, reward, compute)


def _reward(config: PredictorConfig) -> "Reward | None":
    if config.reward_repo is None:
        return None
    from seatrial_predictor.front.reward import Reward  # transformers' models take seconds to import.

    return Reward(config.reward_repo, config)
