"""Runs all requests in one batch, which they join and their candidates leave between steps."""

import asyncio
import time
from collections import defaultdict
from concurrent.futures import Executor
from functools import cached_property
from itertools import accumulate, zip_longest
from pathlib import Path
from typing import Any

import torch
from llguidance import LLTokenizer
from llguidance.hf import from_tokenizer

from seatrial_common.contract.generation import GenerationParams
from seatrial_models.configs import context_of, refuse_unless_causal
from seatrial_models.loading import build_config, choose_device, read_json
from seatrial_models.tensors import Tensors
from seatrial_predictor.engines.embedded.decoder import Decoder, is_supported
from seatrial_predictor.engines.embedded.grammar import Grammar
from seatrial_predictor.engines.embedded.jobs import Drawn, Generation, Job, Scoring
from seatrial_predictor.engines.embedded.model import Model
from seatrial_predictor.engines.embedded.prefix_cache import PrefixCache
from seatrial_predictor.engines.embedded.sampling import Sampler
from seatrial_predictor.engines.port import NOBODY, GenerationRequest, OnToken, Scored, Tenant
from seatrial_predictor.settings import PredictorSettings

_MOST_CANDIDATES = 64
_TENANTS_CANDIDATES = 16
"""As many as one request may have."""
_SURE_REPLY = 1024
_SURE_CONTEXT = 8192 + _SURE_REPLY
"""What `/predict` may ask for, and gets whatever the memory budget."""
_ONE_REPLY = GenerationParams(best_of=1, max_output_tokens=1)


class EmbeddedEngine:
    def __init__(self, folder: Path, settings: PredictorSettings, compute: Executor, tokenizer: Any) -> None:
        self._tokenizer = tokenizer
        saved = read_json(folder / "config.json")
        device = choose_device()
        config = build_config(saved)
        refuse_unless_causal(config.architectures)
        self._model: Model[Any]
        if is_supported(config):
            prefixes = PrefixCache(settings.prefix_cache_memory)
            self._model = Decoder(config, Tensors(folder), device, prefixes, settings.adapter_memory)
        else:
            from seatrial_predictor.engines.embedded.dense import Dense  # It takes seconds to import.

            self._model = Dense(folder, device, settings.adapter_memory)
        self._budget: int = settings.batch_memory
        affordable = max(_SURE_CONTEXT, self._budget // self._model.token_bytes)
        self.context = min(context_of(config.to_dict()) or _SURE_CONTEXT, affordable)
        self._slots = max(self.context, self._budget // self._model.token_bytes)
        self._compute = compute
        self.worked_at = 0.0
        self._jobs: list[Job] = []
        self._runner: asyncio.Task[None] | None = None

    def room(self, prompt_tokens: int, candidates: int) -> int:
        """A request's candidates share the memory that one request may have."""
        return min(self.context - prompt_tokens, max(_SURE_REPLY, (self._slots - prompt_tokens) // candidates))

    async def generate(self, order: GenerationRequest, on_token: OnToken) -> None:
        grammar = await asyncio.to_thread(lambda: Grammar(order, self._guide)) if order.schema else None
        await self._work(Generation(order, on_token, Sampler(order, self._model.device, grammar)))

    async def admit(self, tenant: Tenant) -> None:
        if tenant.adapter:
            await asyncio.wrap_future(self._compute.submit(self._model.admit, tenant))

    async def release(self, tenant: Tenant) -> None:
        self._compute.submit(self._model.release, tenant)

    async def score(self, prompt: list[int], alternatives: int, tenant: Tenant) -> list[Scored]:
        job = Scoring(GenerationRequest(prompt, _ONE_REPLY, alternatives=alternatives, tenant=tenant))
        await self._work(job)
        return job.scores

    async def is_healthy(self) -> bool:
        return True

    async def metrics(self) -> bytes:
        return b""

    @cached_property
    def _guide(self) -> LLTokenizer:
        """It takes about a second to make."""
        return from_tokenizer(self._tokenizer)

    async def _work(self, job: Job) -> None:
        self._jobs.append(job)
        if self._runner is None or self._runner.done():
            self._runner = asyncio.create_task(self._run())
        await job.done

    async def _run(self) -> None:
        """However it ends, it leaves no request waiting."""
        cause: Exception = RuntimeError("The engine has stopped.")
        try:
            while batch := self._next_batch():
                await self._advance(batch)
        except Exception as error:
            cause = error
        finally:
            for job in self._jobs:
                job.fail(cause)

    async def _advance(self, batch: list[Job]) -> None:
        try:
            drawn = await asyncio.wrap_future(self._compute.submit(self._step, batch))
        except Exception as error:
            drawn = [error] * len(batch)
        for job, tokens in zip(batch, drawn, strict=True):
            try:
                if isinstance(tokens, Exception):
                    raise tokens
                self.worked_at = time.monotonic()
                if not job.done.done():
                    job.take(tokens)
            except Exception as error:
                job.fail(error)

    def _next_batch(self) -> list[Job]:
        """The first jobs that fit, up to the first that is still reading its prompt. The oldest always fits."""
        self._jobs = [job for job in self._jobs if not job.done.done()]
        batch: list[Job] = []
        held = sum(job.held for job in self._jobs)
        candidates = 0
        for job in _in_turns(self._jobs):
            more = self._model.bytes_for(job.order, job.generated) - job.held
            candidates += len(job.live) or job.order.candidates
            if batch and (batch[-1].reading or (more and held + more > self._budget) or candidates > _MOST_CANDIDATES):
                break
            job.held += more
            held += more
            batch.append(job)
        return batch

    @torch.inference_mode()
    def _step(self, batch: list[Job]) -> list[Drawn | Exception]:
        """What goes wrong in one request's own part of the step fails that request alone."""
        if (newest := batch[-1]).state is None:
            try:
                newest.state, newest.position = self._model.open(newest.order, newest.scoring)
            except Exception as error:
                return [*(self._step(batch[:-1]) if batch[:-1] else []), error]
        steps = self._model.step([job.feed() for job in batch])
        return [_drawn(job, logits) for job, logits in zip(batch, steps, strict=True)]


def _in_turns(jobs: list[Job]) -> list[Job]:
    """Each tenant's oldest, then each one's second. Beside others a tenant gets few rows, since each slows the step."""
    queues = defaultdict[Tenant, list[Job]](list)
    for job in jobs:
        queues[job.order.tenant].append(job)
    if len(queues.keys() - {NOBODY}) < 2:
        return jobs
    shares = []
    for queue in queues.values():
        rows = accumulate(len(job.live) or job.order.candidates for job in queue)
        shares.append([job for job, total in zip(queue, rows, strict=True) if total <= _TENANTS_CANDIDATES])
    return [job for turn in zip_longest(*shares) for job in turn if job]


def _drawn(job: Job, logits: torch.Tensor) -> Drawn | Exception:
    try:
        return job.draw(logits)
    except Exception as error:
        return error
