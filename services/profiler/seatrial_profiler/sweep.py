"""Measures a predictor at each batch size."""

import random
import time
from collections.abc import Awaitable, Callable
from statistics import fmean

import structlog

from seatrial_client.load import require_reachable, send_all
from seatrial_client.percentiles import percentile
from seatrial_client.predict import PredictClient
from seatrial_common.contract.generation import GenerationParams
from seatrial_common.contract.hardware import SweepPolicy
from seatrial_common.contract.predict import ChatMessage, PredictRequest
from seatrial_common.contract.results import Latency
from seatrial_common.errors import PlatformError

log = structlog.get_logger()

_WORDS = ("the", "ship", "left", "port", "and", "wind", "rose", "over", "grey", "water", "while", "we", "slept", "on")


async def sweep(
    client: PredictClient, policy: SweepPolicy, on_progress: Callable[[str, int, int], Awaitable[None]]
) -> list[Latency]:
    """Stops at the first batch size at which no request is answered."""
    words = random.Random()
    await client.predict(_request(policy, words), policy.timeout)  # The first request pays for lazy set-up.
    latencies: list[Latency] = []
    for done, batch_size in enumerate(policy.batch_sizes):
        await on_progress(f"Batch size {batch_size}", done, len(policy.batch_sizes))
        requests = [_request(policy, words) for _ in range(max(policy.samples, batch_size))]
        started = time.perf_counter()
        exchanges = await send_all(client, requests, batch_size, policy.timeout)
        elapsed = time.perf_counter() - started
        seconds = [exchange.seconds for exchange in exchanges if exchange.response]
        if not await client.is_ready():
            require_reachable(exchanges)
        if not seconds and not latencies:
            raise PlatformError(
                "no_replies", f"No request was answered: {exchanges[0].detail}", "See the model's logs."
            )
        if not seconds:
            break
        latencies.append(
            Latency(
                batch_size=batch_size,
                throughput=len(seconds) / elapsed,
                latency_mean=fmean(seconds),
                latency_p50=percentile(seconds, 50),
                latency_p90=percentile(seconds, 90),
                errors=len(exchanges) - len(seconds),
            )
        )
        log.info("Batch measured", **latencies[-1].model_dump())
    return latencies


def _request(policy: SweepPolicy, words: random.Random) -> PredictRequest:
    """Unique text of at least a token a word, which the predictor cuts down to the policy's length."""
    history = [
        ChatMessage(sender="user" if turn % 2 else "Bot", message=" ".join(words.choices(_WORDS, k=8)))
        for turn in range(policy.input_tokens // 8 + 1)
    ]
    params = GenerationParams(
        best_of=policy.best_of, max_input_tokens=policy.input_tokens, max_output_tokens=policy.output_tokens
    )
    memory = f"Sailor {words.getrandbits(32)}."
    return PredictRequest(memory=memory, chat_history=history, generation_params=params, ignore_eos=True, no_cache=True)
