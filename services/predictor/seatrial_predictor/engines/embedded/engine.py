"""The embedded engine's scheduler. It batches continuously: requests join and candidates leave between steps."""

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
from seatrial_predictor.engines.port import NO_TENANT, GenerationRequest, OnToken, Scored, Tenant
from seatrial_predictor.settings import PredictorSettings

_MAX_BATCH_CANDIDATES = 64
_MAX_TENANT_CANDIDATES = 16
"""The most candidates that a tenant has in a shared batch, which is as many as one request may have."""
_GUARANTEED_REPLY = 1024
_GUARANTEED_CONTEXT = 8192 + _GUARANTEED_REPLY
"""The longest context that `/predict` may ask for. It is granted whatever the memory budget."""
_ONE_REPLY = GenerationParams(best_of=1, max_output_tokens=1)


class EmbeddedEngine:
    """An `Engine` that runs the model in this process, on the compute thread."""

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
            from seatrial_predictor.engines.embedded.transformers_model import (
                TransformersModel,
            )  # It takes seconds to import.

            self._model = TransformersModel(folder, device, settings.adapter_memory)
        self._budget: int = settings.batch_memory
        affordable = max(_GUARANTEED_CONTEXT, self._budget // self._model.token_bytes)
        self.context = min(context_of(config.to_dict()) or _GUARANTEED_CONTEXT, affordable)
        self._slots = max(self.context, self._budget // self._model.token_bytes)
        self._compute = compute
        self.worked_at = 0.0
        self._jobs: list[Job] = []
        self._runner: asyncio.Task[None] | None = None

    def room(self, prompt_tokens: int, candidates: int) -> int:
        """Return the most tokens for each candidate, given that a request's candidates share its memory."""
        return min(self.context - prompt_tokens, max(_GUARANTEED_REPLY, (self._slots - prompt_tokens) // candidates))

    async def generate(self, request: GenerationRequest, on_token: OnToken) -> None:
        grammar = await asyncio.to_thread(lambda: Grammar(request, self._grammar_tokenizer)) if request.schema else None
        await self._run_job(Generation(request, on_token, Sampler(request, self._model.device, grammar)))

    async def admit(self, tenant: Tenant) -> None:
        if tenant.adapter:
            await asyncio.wrap_future(self._compute.submit(self._model.admit, tenant))

    async def release(self, tenant: Tenant) -> None:
        self._compute.submit(self._model.release, tenant)

    async def score(self, prompt: list[int], alternatives: int, tenant: Tenant) -> list[Scored]:
        job = Scoring(GenerationRequest(prompt, _ONE_REPLY, alternatives=alternatives, tenant=tenant))
        await self._run_job(job)
        return job.scores

    async def is_healthy(self) -> bool:
        return True

    async def metrics(self) -> bytes:
        return b""

    @cached_property
    def _grammar_tokenizer(self) -> LLTokenizer:
        """The tokenizer in llguidance's form. It is built on first use, since that takes about a second."""
        return from_tokenizer(self._tokenizer)

    async def _run_job(self, job: Job) -> None:
        """Queue a job, start the scheduler if it is idle, and wait for the job to finish."""
        self._jobs.append(job)
        if self._runner is None or self._runner.done():
            self._runner = asyncio.create_task(self._run())
        await job.done

    async def _run(self) -> None:
        """Run steps until no job is left. However the loop ends, it leaves no request waiting."""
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
        """Run one step on the compute thread, and give each job its tokens or its error."""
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
        """Choose the first jobs that fit, up to the first that is still reading its prompt. The oldest always fits."""
        self._jobs = [job for job in self._jobs if not job.done.done()]
        batch: list[Job] = []
        granted_bytes = sum(job.granted_bytes for job in self._jobs)
        candidates = 0
        for job in _round_robin(self._jobs):
            more = self._model.bytes_for(job.request, job.generated) - job.granted_bytes
            candidates += len(job.live) or job.request.candidates
            if batch and (
                batch[-1].is_prefilling
                or (more and granted_bytes + more > self._budget)
                or candidates > _MAX_BATCH_CANDIDATES
            ):
                break
            job.granted_bytes += more
            granted_bytes += more
            batch.append(job)
        return batch

    @torch.inference_mode()
    def _step(self, batch: list[Job]) -> list[Drawn | Exception]:
        """Run the model once and sample for each job. An error in one job's part of the step fails only that job."""
        if (newest := batch[-1]).state is None:
            try:
                newest.state, newest.position = self._model.open(newest.request, newest.scoring)
            except Exception as error:
                return [*(self._step(batch[:-1]) if batch[:-1] else []), error]
        steps = self._model.step([job.feed() for job in batch])
        return [_draw_or_error(job, logits) for job, logits in zip(batch, steps, strict=True)]


def _round_robin(jobs: list[Job]) -> list[Job]:
    """Order the jobs by taking one from each tenant in rotation.

    When several tenants have jobs, each gets a limited number of rows, since every row slows the step.
    """
    queues = defaultdict[Tenant, list[Job]](list)
    for job in jobs:
        queues[job.request.tenant].append(job)
    if len(queues.keys() - {NO_TENANT}) < 2:
        return jobs
    shares = []
    for queue in queues.values():
        rows = accumulate(len(job.live) or job.request.candidates for job in queue)
        shares.append([job for job, total in zip(queue, rows, strict=True) if total <= _MAX_TENANT_CANDIDATES])
    return [job for one_per_tenant in zip_longest(*shares) for job in one_per_tenant if job]


def _draw_or_error(job: Job, logits: torch.Tensor) -> Drawn | Exception:
    try:
        return job.draw(logits)
    except Exception as error:
        return error
