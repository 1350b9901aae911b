"""Runs all requests in one batch, which they join and their candidates leave between steps."""

import asyncio
import time
from concurrent.futures import Executor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from seatrial_models.configs import context_of, refuse_unless_causal
from seatrial_models.loading import build_config, choose_device, read_json
from seatrial_models.tensors import Tensors
from seatrial_predictor.engines.embedded.decoder import Decoder, is_supported
from seatrial_predictor.engines.embedded.model import PROMPT, Feed, Model
from seatrial_predictor.engines.embedded.prefix_cache import PrefixCache
from seatrial_predictor.engines.embedded.sampling import Sampler
from seatrial_predictor.engines.port import GenerationRequest, OnToken
from seatrial_predictor.settings import PredictorSettings

_PROMPT_STRETCH = 256
"""Tokens of a prompt in one step, so that replies under way are not held up for long."""
_MOST_CANDIDATES = 64
_LONGEST_CONTEXT = 8192 + 1024

Drawn = list[tuple[int, int, float]]


@dataclass
class _Job:
    order: GenerationRequest
    on_token: OnToken
    sampler: Sampler
    done: asyncio.Future[None]
    state: Any = None
    position: int = 0
    live: dict[int, int] = field(default_factory=dict)
    """The last token of each candidate that goes on."""

    @property
    def reading(self) -> bool:
        return self.position < len(self.order.prompt)

    def feed(self) -> Feed[Any]:
        prompt = self.order.prompt
        position = self.position
        if not self.reading:
            self.position += 1
            return Feed(self.state, list(self.live.values()), list(self.live), position, len(self.live))
        tokens = prompt[position : position + _PROMPT_STRETCH]
        self.position += len(tokens)
        return Feed(self.state, tokens, [PROMPT] * len(tokens), position, int(not self.reading))

    def draw(self, logits: torch.Tensor) -> Drawn | Exception:
        try:
            return self.sampler.draw(logits, list(self.live or range(self.order.candidates))) if len(logits) else []
        except Exception as error:
            return error

    def take(self, drawn: Drawn) -> None:
        if drawn and not self.done.done():
            self.live = {owner: token for owner, token, chance in drawn if self.on_token(owner, token, chance)}
            if not self.live or self.position - len(self.order.prompt) + 1 >= self.order.params.max_output_tokens:
                self.done.set_result(None)


class EmbeddedEngine:
    def __init__(self, folder: Path, settings: PredictorSettings, compute: Executor) -> None:
        saved = read_json(folder / "config.json")
        device = choose_device()
        config = build_config(saved)
        refuse_unless_causal(config.architectures)
        self._model: Model[Any]
        if is_supported(config):
            self._model = Decoder(config, Tensors(folder), device, PrefixCache(settings.prefix_cache_memory))
        else:
            from seatrial_predictor.engines.embedded.dense import Dense  # It takes seconds to import.

            self._model = Dense(folder, device)
        self.context = min(context_of(config.to_dict()) or _LONGEST_CONTEXT, _LONGEST_CONTEXT)
        self._budget = settings.batch_memory
        self._compute = compute
        self.worked_at = 0.0
        self._jobs: list[_Job] = []
        self._runner: asyncio.Task[None] | None = None

    async def generate(self, order: GenerationRequest, on_token: OnToken) -> None:
        job = _Job(order, on_token, Sampler(order, self._model.device), asyncio.get_running_loop().create_future())
        self._jobs.append(job)
        if self._runner is None or self._runner.done():
            self._runner = asyncio.create_task(self._run())
        await job.done

    async def is_healthy(self) -> bool:
        return True

    async def metrics(self) -> bytes:
        return b""

    async def _run(self) -> None:
        while batch := self._next_batch():
            try:
                drawn = await asyncio.wrap_future(self._compute.submit(self._step, batch))
            except Exception as error:
                drawn = [error] * len(batch)
            for job, tokens in zip(batch, drawn, strict=True):
                try:
                    if isinstance(tokens, Exception):
                        raise tokens
                    self.worked_at = time.monotonic()
                    job.take(tokens)
                except Exception as error:
                    if not job.done.done():
                        job.done.set_exception(error)

    def _next_batch(self) -> list[_Job]:
        """The oldest jobs that fit, up to the first that is still reading its prompt. One job always fits."""
        self._jobs = [job for job in self._jobs if not job.done.done()]
        batch: list[_Job] = []
        memory = candidates = 0
        for job in self._jobs:
            memory += self._model.bytes_for(job.order)
            candidates += len(job.live) or job.order.candidates
            if batch and (batch[-1].reading or memory > self._budget or candidates > _MOST_CANDIDATES):
                break
            batch.append(job)
        return batch

    @torch.inference_mode()
    def _step(self, batch: list[_Job]) -> list[Drawn | Exception]:
        """What goes wrong in one request's own part of the step fails that request alone."""
        if batch[-1].state is None:
            try:
                batch[-1].state, batch[-1].position = self._model.open(batch[-1].order)
            except Exception as error:
                return [*(self._step(batch[:-1]) if batch[:-1] else []), error]
        steps = self._model.step([job.feed() for job in batch])
        return [job.draw(logits) for job, logits in zip(batch, steps, strict=True)]
