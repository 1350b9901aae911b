import asyncio
import random
import selectors
from xml.etree import ElementTree

import pytest

from seatrial_common.contract.hardware import SweepPolicy
from seatrial_common.contract.predict import PredictResponse
from seatrial_common.contract.results import Latency
from seatrial_common.errors import FinalError
from seatrial_common.stages.journal import NullJournal
from seatrial_inference.openai import OpenAiClient, client_for
from seatrial_inference.predict import Exchange, PredictClient
from seatrial_profiler.curve import recommended_concurrency, saturation, throughput_at
from seatrial_profiler.sweep import Sweep
from tests.support.predictors import chat_reply, reply, scripted
from tests.support.serving import serving


async def ignore(*_):
    pass


def curve(means, errors=()):
    return [
        Latency(batch_size=n, throughput=n / mean, latency_mean=mean, latency_p50=0, latency_p90=0, errors=n in errors)
        for n, mean in means.items()
    ]


@pytest.mark.parametrize(("target", "expected"), [(3.7, 8.5 / 3.7), (1, 1), (0.5, None), (4.1, None)])
def test_throughput_at_a_latency_is_interpolated(target, expected):
    assert throughput_at(curve({1: 1, 5: 3, 10: 4}), target) == (expected and pytest.approx(expected))


def test_the_recommendation_is_the_least_of_target_saturation_and_errors():
    means = {1: 1, 10: 1, 20: 2, 40: 4}
    assert (saturation(curve(means)), saturation(curve({1: 1, 10: 1}))) == (9, None)
    assert [recommended_concurrency(curve(means), target) for target in (0.5, 3.7, 9)] == [None, 9, 9]
    assert recommended_concurrency(curve({1: 1, 5: 2, 10: 3}), 2.5) == 7
    assert recommended_concurrency(curve(means, errors=[10]), 3.7) == 1


class SkippingLoop(asyncio.SelectorEventLoop):
    """Its clock jumps to the next timer, so that hours of a simulated server take no time."""

    def __init__(self):
        self.now, selector = 0.0, selectors.DefaultSelector()
        selector.select = lambda timeout: setattr(self, "now", self.now + (timeout or 0)) or []
        super().__init__(selector)

    def time(self):
        return self.now


class Simulated:
    """So many requests run at once and the rest queue. Each that runs slows the others."""

    truncates = True

    def __init__(self, slots, base, each, seed):
        self.slots, self.base, self.each, self.random = asyncio.Semaphore(slots), base, each, random.Random(seed)
        self.running = self.requests = 0

    async def predict(self, _request, _timeout):
        started = asyncio.get_running_loop().time()
        async with self.slots:
            self.requests, self.running = self.requests + 1, self.running + 1
            await asyncio.sleep(self.base)
            await asyncio.sleep(self.each * self.running * self.random.uniform(0.9, 1.1))
            self.running -= 1
        usage = {"prompt_tokens": 1024, "completion_tokens": 512, "total_tokens": 1536}
        response = PredictResponse(predictions=[""], model_input="", usage=usage)
        return Exchange(asyncio.get_running_loop().time() - started, response)

    async def stream(self, _request, _prompt, _timeout):
        return [0.5 + 0.02 * token for token in range(64)]


def simulate(policy, price=None):
    """Four requests at a time take a second each, so it serves 14,400 an hour, of 512 tokens."""
    with asyncio.Runner(loop_factory=SkippingLoop) as runner:
        sweep = Sweep(Simulated(4, 1, 0, seed=0), policy, NullJournal(), ignore, price_per_hour=price)
        return runner.run(sweep.run(""))[0]


def test_the_cost_is_that_of_a_busy_replica_within_the_target():
    result = simulate(SweepPolicy(batch_sizes=[1, 2, 4], samples=40, adaptive=False), price=2.88)
    assert (result.cost_per_thousand_requests, result.cost_per_million_tokens) == pytest.approx((0.2, 0.2 / 0.512))
    assert (result.streaming.first_token_p50, result.streaming.between_tokens_p50) == pytest.approx((0.5, 0.02))


def test_a_missed_target_gets_no_recommendation_and_no_cost():
    result = simulate(SweepPolicy(batch_sizes=[1, 2], samples=4, target_latency=0.5), price=1)
    assert (result.recommended_concurrency, result.cost_per_million_tokens) == (None, None)
    assert "The target of 0.5 s is missed" in result.notes[0]


@pytest.mark.parametrize("server", [(999, 1.2, 0.6), (999, 1.2, 0.11), (999, 1, 0.018), (8, 1, 0.05), (48, 0.9, 0.02)])
def test_the_adaptive_sweep_finds_the_full_ones_figure_with_a_quarter_of_the_requests(server):
    def swept(adaptive):
        simulated, policy = Simulated(*server, seed=adaptive), SweepPolicy(adaptive=adaptive, input_tokens=16)
        with asyncio.Runner(loop_factory=SkippingLoop) as runner:
            return runner.run(Sweep(simulated, policy, NullJournal(), ignore).run(""))[0], simulated.requests

    (full, all_requests), (adaptive, requests) = swept(False), swept(True)
    assert ([step.batch_size for step in full.latencies], all_requests) == ([1, *range(5, 200, 5)], 8001)
    assert adaptive.throughput_3p7s == pytest.approx(full.throughput_3p7s, rel=0.05)
    assert requests <= all_requests / 4
    assert full.latencies[0].tokens_per_second == pytest.approx(512 * full.latencies[0].throughput)


async def test_a_batch_size_is_that_many_open_requests_each_unlike_the_others():
    together = asyncio.Barrier(120)

    async def answer(number, _body):
        if number > 1 and not _body.get("stream"):  # The first is the warm-up.
            await together.wait()
        return reply(tokens=8 * 64)

    async with scripted(answer) as (endpoint, bodies), PredictClient(endpoint) as client:
        policy = SweepPolicy(batch_sizes=[120], samples=240, timeout=30)
        result, files = await Sweep(client, policy, NullJournal(), ignore).run("")
    assert [(step.batch_size, step.errors) for step in result.latencies] == [(120, 0)]
    assert len({str(body["chat_history"]) for body in bodies}) == 241
    assert bodies[0]["ignore_eos"] and bodies[0]["no_cache"]  # noqa: PT018
    assert ElementTree.fromstring(files["chart.svg"]).tag.endswith("svg")


@pytest.mark.parametrize("suffix", ["", "/v1"])
async def test_a_predictor_and_an_openai_server_get_the_lengths_that_were_asked_for(models, suffix):
    policy = SweepPolicy(batch_sizes=[2], samples=8, input_tokens=300, output_tokens=5, best_of=3)
    async with serving(models / "tiny") as (url, _), await client_for(url + suffix) as client:
        result, _ = await Sweep(client, policy, NullJournal(), ignore).run("")
    assert isinstance(client, OpenAiClient) == bool(suffix)
    # Here a token is a letter, so words of unlike lengths keep an untruncated prompt from being exact.
    assert (result.input_tokens, result.output_tokens) == (pytest.approx(300, abs=15 if suffix else 0), 5)
    assert 0 < result.streaming.first_token_p50 <= result.streaming.first_token_p90


@pytest.mark.parametrize(
    ("replies", "usage", "fault"),
    [
        (1, {}, "it gave 1 replies where n was 2"),
        (2, {"tokens": 14}, "it wrote 7 tokens for each reply, and not 20"),
        (2, {"tokens": 0}, "it reports no usage"),
        (2, {"prompt_tokens": 50}, "it read 50 tokens of a prompt of 300"),
    ],
)
async def test_a_server_that_does_other_work_gets_no_figure(replies, usage, fault):
    async def answer(_number, _body):
        return chat_reply(*["Hello."] * replies, **{"prompt_tokens": 300, "tokens": 40, **usage})

    policy = SweepPolicy(batch_sizes=[1], samples=2, input_tokens=300, output_tokens=20, best_of=2)
    async with scripted(answer) as (endpoint, _), OpenAiClient(endpoint) as client:
        with pytest.raises(FinalError, match=fault):
            await Sweep(client, policy, NullJournal(), ignore).run("")
