import asyncio

import pytest

from seatrial_client.predict import PredictClient
from seatrial_common.contract.hardware import SweepPolicy
from seatrial_common.contract.results import Latency
from seatrial_profiler.curve import throughput_at
from seatrial_profiler.sweep import sweep
from tests.support.predictors import reply, scripted


@pytest.mark.parametrize(("target", "expected"), [(3.7, 8.5 / 3.7), (1, 1), (0.5, None), (4.1, None)])
def test_throughput_at_a_latency_is_interpolated(target, expected):
    curve = [
        Latency(batch_size=batch, throughput=0, latency_mean=mean, latency_p50=0, latency_p90=0)
        for batch, mean in ((1, 1), (5, 3), (10, 4))
    ]
    assert throughput_at(curve, target) == (expected and pytest.approx(expected))


async def test_a_batch_size_is_that_many_open_requests_each_unlike_the_others():
    together = asyncio.Barrier(120)

    async def answer(number, _body):
        if number > 1:  # The first is the warm-up.
            await together.wait()
        return reply()

    async def ignore(*_):
        pass

    async with scripted(answer) as (endpoint, bodies), PredictClient(endpoint) as client:
        (step,) = await sweep(client, SweepPolicy(batch_sizes=[120], samples=240, timeout=30), ignore)
    assert (step.batch_size, step.errors) == (120, 0)
    assert len({str(body["chat_history"]) for body in bodies}) == 241
    assert bodies[0]["generation_params"] == {"best_of": 8, "max_input_tokens": 1024, "max_output_tokens": 64}
    assert bodies[0]["ignore_eos"]
