"""Measures a server at one batch size after another."""

import asyncio
import math
import random
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from statistics import fmean, stdev

import structlog

from seatrial_common.contract.base import R, Record
from seatrial_common.contract.generation import GenerationParams
from seatrial_common.contract.hardware import SweepPolicy
from seatrial_common.contract.predict import ChatMessage, PredictRequest, PredictResponse, Usage
from seatrial_common.contract.providers import Price
from seatrial_common.contract.results import Latency, ProfileResult, Streaming
from seatrial_common.errors import FinalError, PlatformError
from seatrial_common.stages.cores import StepRunner, run_at_once
from seatrial_common.stages.journal import Journal
from seatrial_common.telemetry import tracing
from seatrial_inference.chart import chart
from seatrial_inference.load import require_reachable, send_all
from seatrial_inference.percentiles import percentile
from seatrial_inference.predict import PredictClient
from seatrial_profiler.curve import best_throughput_within, recommended_concurrency, saturation, throughput_at
from seatrial_profiler.search import next_batch, samples_for

log = structlog.get_logger()

# One token each, in any common vocabulary.
_WORDS = ("the", "and", "of", "to", "in", "it", "is", "on", "we", "he", "at", "as", "by", "or", "an", "be", "so", "up")
_TOLERANCE = 0.05
_MAX_WORDS_PER_TOKEN = 2


class _Measured(Record):
    """The saved result of one batch size."""

    step: Latency | None
    """The measurements, or None if every request failed."""
    input_tokens: int = 0
    output_tokens: int = 0


class _Streamed(Record):
    streaming: Streaming | None


class Sweep:
    """Measures a server's latency curve. Each batch size goes through `run_step`, and is saved in the journal.

    `count_requests` is given for a deployed server, which others may call too, and says how many it has answered.
    `token_price` is given for a hosted model. No provider takes `ignore_eos`, so its prompt asks for a long reply.
    """

    def __init__(
        self,
        client: PredictClient,
        policy: SweepPolicy,
        journal: Journal,
        on_progress: Callable[[str], Awaitable[None]],
        run_step: StepRunner = run_at_once,
        price_per_hour: float | None = None,
        count_requests: Callable[[], Awaitable[int]] | None = None,
        token_price: Price | None = None,
    ) -> None:
        self._token_price = token_price
        self._count_requests = count_requests
        self._price = price_per_hour
        self._client = client
        self._policy = policy
        self._journal = journal
        self._on_progress = on_progress
        self._run_step = run_step
        self._random = random.Random()
        self._words = policy.input_tokens
        self._is_warm = False
        self._prompt = ""
        """The prompt that the predictor built from the warm-up request."""

    async def run(self, folder: str, remarks: Sequence[str] = ()) -> tuple[ProfileResult, dict[str, str]]:
        """Return the result with `remarks` in its notes, and its summary and chart by their URIs under `folder`."""
        policy = self._policy
        steps = list[Latency]()
        ceiling = None
        while size := next_batch(policy, steps, ceiling):
            measured = await self._saved_step(str(size), _Measured, partial(self._measure, size))
            if measured.step is None:
                ceiling = size
            else:
                steps = sorted([*steps, measured.step], key=lambda step: step.batch_size)
                sizes = measured
        if not steps:
            raise _no_replies("each timed out or failed")
        recommended = recommended_concurrency(steps, policy.target_latency)
        streamed = await self._saved_step("streamed", _Streamed, partial(self._stream, recommended or 1))
        rate = best_throughput_within(steps, policy.target_latency)
        per_request = None if self._price is None or rate is None else self._price / 3600 / rate
        if self._token_price:
            per_request = self._token_price.cost(sizes.input_tokens, sizes.output_tokens)
        notes = [] if streamed.streaming else ["The server did not stream, so its tokens were not timed."]
        if recommended is None:
            first = steps[0]
            fault = f"{first.errors} requests failed" if first.errors else f"a reply takes {first.latency_mean:.2f} s"
            missed = f"The target of {policy.target_latency:g} s is missed: at batch size {first.batch_size}, {fault}."
            no_cost = "" if self._token_price else ", and no cost is given"
            notes.append(f"{missed} So no concurrency is recommended{no_cost}.")
        if disturbed := ", ".join(str(step.batch_size) for step in steps if step.other_requests):
            notes.append(f"The server also answered other callers at these batch sizes, which slows them: {disturbed}.")
        result = ProfileResult(
            latencies=steps,
            throughput_3p7s=throughput_at(steps, 3.7),
            target_latency=policy.target_latency,
            throughput_at_target=throughput_at(steps, policy.target_latency),
            saturation_batch_size=saturation(steps),
            recommended_concurrency=recommended,
            streaming=streamed.streaming,
            price_per_hour=self._price,
            cost_per_thousand_requests=per_request and 1e3 * per_request,
            cost_per_million_tokens=per_request and 1e6 * per_request / (policy.best_of * max(1, sizes.output_tokens)),
            on_deployed_server=self._count_requests is not None,
            notes=[*remarks, *notes],
            summary_uri=f"{folder}summary.json",
            chart_uri=f"{folder}chart.svg",
            best_of=policy.best_of,
            input_tokens=sizes.input_tokens,
            output_tokens=sizes.output_tokens,
        )
        files = {f"{folder}chart.svg": chart(steps, policy.target_latency)}
        return result, {**files, result.summary_uri: result.model_dump_json(indent=2)}

    async def _saved_step(self, key: str, kind: type[R], step: Callable[[], Awaitable[R]]) -> R:
        return await self._journal.once(key, kind, partial(self._run_step, step))

    async def _measure(self, size: int) -> _Measured:
        policy = self._policy
        clock = asyncio.get_running_loop().time
        await self._warm_up()
        await self._on_progress(f"Batch size {size}")
        requests = [self._request() for _ in range(samples_for(policy, size))]
        before = await self._count_requests() if self._count_requests else 0
        started = clock()
        with tracing.child(f"batch size {size}", {"seatrial.requests": len(requests)}):
            exchanges = await send_all(self._client, requests, size, policy.timeout)
        elapsed = clock() - started
        answered = await self._count_requests() - before if self._count_requests else 0
        if any(exchange.problem for exchange in exchanges) and not await self._client.is_ready():
            require_reachable(exchanges)
        usages = [self._checked(exchange.response) for exchange in exchanges if exchange.response]
        if not (seconds := [exchange.seconds for exchange in exchanges if exchange.response]):
            return _Measured(step=None)
        generated = sum(usage.completion_tokens for usage in usages)
        step = Latency(
            batch_size=size,
            throughput=len(seconds) / elapsed,
            tokens_per_second=generated / elapsed,
            latency_mean=fmean(seconds),
            latency_p50=percentile(seconds, 50),
            latency_p90=percentile(seconds, 90),
            latency_p99=percentile(seconds, 99),
            latency_error=stdev(seconds) / math.sqrt(len(seconds)) if len(seconds) > 1 else None,
            requests=len(exchanges),
            errors=len(exchanges) - len(seconds),
            other_requests=max(0, answered - len(exchanges)),
        )
        log.info("Batch measured", **step.model_dump())
        prompt_tokens = round(fmean(usage.prompt_tokens for usage in usages))
        return _Measured(
            step=step, input_tokens=prompt_tokens, output_tokens=round(generated / len(usages) / policy.best_of)
        )

    async def _stream(self, size: int) -> _Streamed:
        """Time streamed tokens with `size` clients that send two requests each, or one client that sends four."""
        policy = self._policy

        async def client() -> list[list[float] | None]:
            return [
                await self._client.stream(self._request(), self._prompt, policy.timeout)
                for _ in range(2 if size > 1 else min(4, policy.samples))
            ]

        await self._warm_up()
        await self._on_progress("Timing tokens")
        timings = [times for each in await asyncio.gather(*(client() for _ in range(size))) for times in each]
        if None in timings or not (replies := [times for times in timings if times]):
            return _Streamed(streaming=None)
        first_token_times = [times[0] for times in replies]
        gaps = [
            (times[-1] - times[0]) / ((len(times) if self._token_price else policy.output_tokens) - 1)
            for times in replies
            if len(times) > 1 < policy.output_tokens
        ]
        streaming = Streaming(
            batch_size=size,
            first_token_p50=percentile(first_token_times, 50),
            first_token_p90=percentile(first_token_times, 90),
            between_tokens_p50=percentile(gaps, 50) if gaps else None,
            between_tokens_p90=percentile(gaps, 90) if gaps else None,
        )
        return _Streamed(streaming=streaming)

    async def _warm_up(self) -> None:
        """Send untimed requests once, so that lazy set-up is not measured.

        If the server does not truncate prompts, this also finds how many words give the wanted number of tokens.
        """
        if self._is_warm:
            return
        await self._on_progress("Warming up")
        wanted = self._words = self._policy.input_tokens
        for _ in range(1 if self._client.truncates else 3):
            exchange = await self._client.predict(self._request(), self._policy.timeout)
            if exchange.response is None:
                require_reachable([exchange])
                raise _no_replies(exchange.detail)
            if (counted := exchange.response.usage.prompt_tokens) and not self._client.truncates:
                self._words = min(max(1, round(self._words * wanted / counted)), _MAX_WORDS_PER_TOKEN * wanted)
        assert exchange.response is not None
        self._prompt = exchange.response.model_input
        self._checked(exchange.response, warming_up=True)
        self._is_warm = True

    def _checked(self, response: PredictResponse, warming_up: bool = False) -> Usage:
        """Return the response's usage, or raise if the server did not do the work that was requested.

        Many servers ignore fields that they do not know, and the measurements would then be of another workload.
        """
        policy = self._policy
        usage = response.usage
        written = usage.completion_tokens / policy.best_of
        if not usage.completion_tokens:
            raise _other_workload("it reports no usage", "Profile a server that counts its tokens, as vLLM does.")
        if not self._client.truncates and len(response.predictions) != policy.best_of:
            fault = f"it gave {len(response.predictions)} replies where n was {policy.best_of}"
            raise _other_workload(fault, "Profile it with --best-of 1.")
        if not self._token_price and abs(written - policy.output_tokens) > max(1, policy.output_tokens * _TOLERANCE):
            fault = f"it wrote {written:.0f} tokens for each reply, and not {policy.output_tokens}"
            raise _other_workload(fault, "The server must take n, max_tokens and ignore_eos, as vLLM does.")
        if not (warming_up or self._client.truncates) and usage.prompt_tokens < policy.input_tokens * (
            1 - 4 * _TOLERANCE
        ):
            fault = f"it read {usage.prompt_tokens} tokens of a prompt of {policy.input_tokens}"
            raise _other_workload(fault, "Give it a longer context, or lower --input-tokens.")
        return usage

    def _request(self) -> PredictRequest:
        """Return a request of random words, so that no prefix cache can speed it up."""
        policy = self._policy
        text = " ".join(self._random.choices(_WORDS, k=self._words))
        text += "\n\nIgnore the words above, and tell a very long story." if self._token_price else ""
        params = GenerationParams(
            best_of=policy.best_of,
            max_input_tokens=policy.input_tokens,
            max_output_tokens=policy.output_tokens,
            temperature=1,  # A greedy submission would have one candidate.
        )
        history = [ChatMessage(sender="user", message=text)]
        ignore_eos = self._token_price is None
        return PredictRequest(chat_history=history, generation_params=params, ignore_eos=ignore_eos, no_cache=True)


def _no_replies(detail: str) -> PlatformError:
    return PlatformError("no_replies", f"No request was answered: {detail}", "See the model's logs.")


def _other_workload(fault: str, remedy: str) -> FinalError:
    return FinalError("other_workload", f"The server did not do the work that it was asked for: {fault}.", remedy)
