"""Loads a model's engine and builds a `Predictor` for each run that it serves. Importing this loads torch."""

import asyncio
import os
import sys
import tempfile
from collections.abc import AsyncIterator
from concurrent.futures import Executor
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from typing import TYPE_CHECKING
from weakref import WeakValueDictionary

from seatrial_common.contract.manifest import ADAPTER_CONFIG, ADAPTER_WEIGHTS, MANIFEST_NAME
from seatrial_common.contract.predict import PredictorConfig
from seatrial_common.settings import load
from seatrial_models.digests import entry_of
from seatrial_predictor.artifact import fetch_adapter
from seatrial_predictor.engines import vllm, vllm_server
from seatrial_predictor.engines.embedded.engine import EmbeddedEngine
from seatrial_predictor.engines.port import Engine, Tenant
from seatrial_predictor.front.formats import Formats
from seatrial_predictor.front.predictor import Predictor
from seatrial_predictor.front.vocabulary import Vocabulary
from seatrial_predictor.settings import PredictorSettings
from seatrial_predictor.shares import Shares

if TYPE_CHECKING:
    from seatrial_predictor.front.reward import Reward

_SWITCH_SECONDS = 0.0005
"""How long a thread may keep Python's global lock from another. A step waits for it hundreds of times."""


class Model:
    """A loaded model: the engine, tokenizer and reward model that all runs on one server share."""

    def __init__(
        self, folder: Path, engine: Engine, vocabulary: Vocabulary, reward: "Reward | None", compute: Executor
    ) -> None:
        self.engine = engine
        self._folder = folder
        self._vocabulary = vocabulary
        self._reward = reward
        self._compute = compute
        # The embedded engine needs this process's cores, and vLLM does not.
        self._shares = Shares(1 / 4 if isinstance(engine, EmbeddedEngine) else 1 / 2)
        if isinstance(engine, EmbeddedEngine):
            engine.cores.is_front_busy = self._shares.is_busy
        self._adapter_vocabularies = WeakValueDictionary[tuple[str, ...], Vocabulary]()
        """The adapters' tokenizers, by their files' digests. Many are the same, and each takes tens of megabytes."""

    @asynccontextmanager
    async def predictor_for(self, config: PredictorConfig) -> AsyncIterator[Predictor]:
        """Yield a run's predictor, keeping its adapter loaded in the engine until the block ends."""
        if config.engine == "vllm":
            vllm_server.refuse_short_context(self._folder, config, self.engine.context)
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
            adapter = await asyncio.to_thread(fetch_adapter, config.adapter, Path(scratch)) if config.adapter else None
            vocabulary = await asyncio.to_thread(self._vocabulary_of, adapter) if adapter else self._vocabulary
            formats = await asyncio.to_thread(Formats, config, vocabulary)
            await asyncio.to_thread(formats.require_room, vocabulary, self.engine.context)
            reward = await asyncio.to_thread(self._reward.for_run, config) if self._reward else None
            await self.engine.admit(tenant := Tenant(Path(scratch).name, adapter))
            try:
                with self._shares.joined() as share:
                    yield Predictor(config, vocabulary, formats, self.engine, reward, self._compute, tenant, share)
            finally:
                await self.engine.release(tenant)

    def _vocabulary_of(self, adapter: Path) -> Vocabulary:
        """Return the adapter's tokenizer if it brings one, and otherwise the base model's."""
        files = sorted(
            path for path in adapter.iterdir() if path.name not in (ADAPTER_CONFIG, ADAPTER_WEIGHTS, MANIFEST_NAME)
        )
        if not files:
            return self._vocabulary
        key = tuple(path.name + entry_of(path).sha256 for path in files)
        return self._adapter_vocabularies.get(key) or self._adapter_vocabularies.setdefault(key, Vocabulary.of(adapter))


@asynccontextmanager
async def open_model(folder: Path, config: PredictorConfig, compute: Executor) -> AsyncIterator[Model]:
    """Load the tokenizer and the reward model, and start or connect to the configured engine."""
    settings = load(PredictorSettings)
    if config.variants:
        os.environ["TOKENIZERS_PARALLELISM"] = "false"  # A run then tokenizes in its own thread, where it is counted.
        sys.setswitchinterval(_SWITCH_SECONDS)
    vocabulary = await asyncio.wrap_future(compute.submit(Vocabulary.of, folder))
    if config.variants is None and config.adapter is None:  # A broken template need not wait for the weights.
        await asyncio.to_thread(Formats, config, vocabulary)
    reward = await asyncio.wrap_future(compute.submit(_load_reward, config))
    async with AsyncExitStack() as stack:
        engine: Engine
        if config.vllm_url:
            key = settings.vllm_api_key and settings.vllm_api_key.get_secret_value()
            engine = await stack.enter_async_context(vllm.connect(config.vllm_url, key or None))
        elif config.engine == "vllm":
            share = await asyncio.wrap_future(compute.submit(reward.free_gpu_share)) if reward else None
            engine = await stack.enter_async_context(vllm_server.run_vllm_server(folder, config, settings, share))
        else:
            engine = await asyncio.wrap_future(
                compute.submit(EmbeddedEngine, folder, settings, compute, vocabulary.tokenizer)
            )
        yield Model(folder, engine, vocabulary, reward, compute)


def _load_reward(config: PredictorConfig) -> "Reward | None":
    """Load the reward model, if there is one. It leaves out the run's formatter, which may be broken."""
    if config.reward_repo is None:
        return None
    from seatrial_predictor.front.reward import Reward  # transformers' models take seconds to import.

    return Reward(config.reward_repo, config.model_copy(update={"reward_formatter": None}))
