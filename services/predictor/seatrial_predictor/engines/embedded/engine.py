"""The embedded engine. It batches continuously: requests join and candidates leave between steps."""

import asyncio
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from llguidance import LLMatcher, LLTokenizer
from llguidance.hf import from_tokenizer

from seatrial_common.contract.generation import GenerationParams
from seatrial_models.configs import context_of, refuse_unless_causal
from seatrial_models.loading import build_config, choose_device, read_json
from seatrial_models.tensors import Tensors
from seatrial_predictor.engines.embedded.cores import Cores
from seatrial_predictor.engines.embedded.decoder import Decoder, is_supported
from seatrial_predictor.engines.embedded.grammar import Grammar, compile_schema
from seatrial_predictor.engines.embedded.jobs import Call, Generation, Job, Scoring
from seatrial_predictor.engines.embedded.model import Model
from seatrial_predictor.engines.embedded.prefix_cache import PrefixCache
from seatrial_predictor.engines.embedded.sampling import Sampler
from seatrial_predictor.engines.embedded.scheduler import Scheduler
from seatrial_predictor.engines.port import NO_TENANT, GenerationRequest, OnToken, Scored, T, Tenant
from seatrial_predictor.settings import PredictorSettings

_SHARED_DRAWS = 2
"""How many parts of its sampling a tenant does in one step of a shared engine."""
_LEAST_RESERVED_TOKENS = 512
_GUARANTEED_REPLY = 1024
_GUARANTEED_CONTEXT = 8192 + _GUARANTEED_REPLY
"""The longest context that `/predict` may ask for. It is granted whatever the memory budget."""
_ONE_REPLY = GenerationParams(best_of=1, max_output_tokens=1)


@dataclass
class _Step:
    """One step's jobs, with the time that each has taken and the errors of those that failed."""

    jobs: list[Job]
    shared: bool
    seconds: dict[Job, float] = field(default_factory=dict)
    errors: dict[Job, Exception] = field(default_factory=dict)
    forward_seconds: float = 0

    @contextmanager
    def part_of(self, job: Job) -> Iterator[None]:
        """Count the block's time as the job's, and let an error in it fail only that job."""
        started = time.perf_counter()
        try:
            yield
        except Exception as error:
            self.errors[job] = error
        self.add(job, time.perf_counter() - started)

    def add(self, job: Job, seconds: float) -> None:
        self.seconds[job] = self.seconds.get(job, 0) + seconds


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
        budget: int = settings.batch_memory
        affordable = max(_GUARANTEED_CONTEXT, budget // self._model.token_bytes)
        self.context = min(context_of(config.to_dict()) or _GUARANTEED_CONTEXT, affordable)
        self._slots = max(self.context, budget // self._model.token_bytes)
        reserve = max(budget // 4, _LEAST_RESERVED_TOKENS * self._model.token_bytes)
        self._scheduler = Scheduler(budget, reserve, lambda job: self._model.bytes_for(job.request, job.generated))
        self._tenants: set[Tenant] = set()
        self.cores = Cores(torch.get_num_threads())
        self._compute = compute
        self.worked_at = 0.0
        self._jobs: list[Job] = []
        self._runner: asyncio.Task[None] | None = None

    def room(self, prompt_tokens: int, candidates: int) -> int:
        """Return the most tokens for each candidate, given that a request's candidates share its memory."""
        return min(self.context - prompt_tokens, max(_GUARANTEED_REPLY, (self._slots - prompt_tokens) // candidates))

    def compile(self, schema: dict[str, Any]) -> LLMatcher:
        return compile_schema(schema, self._grammar_tokenizer)

    async def generate(self, request: GenerationRequest, on_token: OnToken) -> None:
        grammar = None
        if request.schema:
            grammar = Grammar(request, request.grammar or await asyncio.to_thread(self.compile, request.schema))
        await self._run_job(Generation(request, on_token, Sampler(request, self._model.device, grammar)))

    async def run_in_turn(self, tenant: Tenant, compute: Executor, work: Callable[[], T]) -> T:
        await self._run_job(job := Call(GenerationRequest([], _ONE_REPLY, tenant=tenant), work))
        result: T = job.result
        return result

    async def admit(self, tenant: Tenant) -> None:
        if tenant.adapter:
            await asyncio.wrap_future(self._compute.submit(self._model.admit, tenant))
        if self._tenants:  # Building it stops every thread, which no request should be able to do to a neighbour.
            with suppress(ValueError):  # llguidance cannot read this tokenizer, which only a schema needs it to.
                await asyncio.to_thread(lambda: self._grammar_tokenizer)
        self._tenants.add(tenant)

    async def release(self, tenant: Tenant) -> None:
        self._tenants.discard(tenant)
        self._scheduler.forget(tenant)
        self._compute.submit(self._model.release, tenant)

    async def score(self, prompt: list[int], alternatives: int, tenant: Tenant) -> list[Scored]:
        request = GenerationRequest(prompt, _ONE_REPLY, alternatives=alternatives, exact_logprobs=True, tenant=tenant)
        await self._run_job(job := Scoring(request))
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
            while (step := self._next_step()).jobs:
                await self._advance(step)
        except Exception as error:
            cause = error
        finally:
            for job in self._jobs:
                job.fail(cause)

    def _next_step(self) -> _Step:
        self._jobs = [job for job in self._jobs if not job.done.done()]
        shared = len(self._tenants) > 1 or len({job.request.tenant for job in self._jobs} - {NO_TENANT}) > 1
        return _Step(self._scheduler.next_batch(self._jobs, shared), shared)

    async def _advance(self, step: _Step) -> None:
        """Run one step on the compute thread, give each job its tokens or its error, and charge the tenants."""
        try:
            await asyncio.wrap_future(self._compute.submit(self._step, step))
        except Exception as error:
            step.errors = dict.fromkeys(step.jobs, error)
        if step.forward_seconds:
            self._scheduler.observe_step(step.forward_seconds)
        for job in step.jobs:
            if job not in step.errors:
                if not isinstance(job, Call):
                    self.worked_at = time.monotonic()
                if not job.done.done():
                    with step.part_of(job):
                        job.deliver()
            if job in step.errors:
                job.fail(step.errors[job])
            self._scheduler.charge(job.request.tenant, step.seconds.get(job, 0))

    @torch.inference_mode()
    def _step(self, step: _Step) -> None:
        """Run the model once, unless the jobs still have logits to sample from, and then sample."""
        if (threads := self.cores.threads(step.shared)) != torch.get_num_threads():
            torch.set_num_threads(threads)
        started, running = time.perf_counter(), time.thread_time()
        if not step.jobs[0].is_drawing:
            self._forward(step)
        self._draw(step)
        self.cores.observe_step(time.perf_counter() - started, time.thread_time() - running)

    def _draw(self, step: _Step) -> None:
        """Sample for each job. A shared engine leaves the rest of a tenant's slow sampling to later steps."""
        draws = Counter[Tenant]()
        for job in step.jobs:
            tenant = job.request.tenant
            while job.is_drawing and job not in step.errors and not (step.shared and draws[tenant] >= _SHARED_DRAWS):
                draws[tenant] += _SHARED_DRAWS if isinstance(job, Call) else 1
                with step.part_of(job):
                    job.draw()

    def _forward(self, step: _Step) -> None:
        """Run one forward pass, and divide its time among the jobs by the estimated cost of their tokens."""
        for job in step.jobs:
            if job.state is None:
                with step.part_of(job):
                    job.state, job.position = self._model.open(job.request, job.scoring)
        if not (jobs := [job for job in step.jobs if job not in step.errors]):
            return
        started = time.perf_counter()
        feeds = [job.feed(step.shared) for job in jobs]
        all_logits = self._model.step(feeds)
        seconds = time.perf_counter() - started
        step.forward_seconds = seconds if any(feed.wanted for feed in feeds) else 0
        costs = [len(feed.tokens) * job.token_cost for job, feed in zip(jobs, feeds, strict=True)]
        for job, logits, cost in zip(jobs, all_logits, costs, strict=True):
            step.add(job, seconds * cost / sum(costs))
            with step.part_of(job):
                job.receive(logits)
