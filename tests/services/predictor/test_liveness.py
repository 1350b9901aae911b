"""`/healthz` says whether the engine generates, and one request's failure is its own."""

import asyncio
import threading

import aiohttp
import pytest

from seatrial_predictor import liveness
from seatrial_predictor.engines.embedded.sampling import Sampler
from seatrial_predictor.liveness import Liveness
from tests.support.serving import opened, sample, serving
from tests.support.waiting import eventually


@pytest.fixture(autouse=True)
def always_probing(monkeypatch):
    monkeypatch.setattr(liveness, "_FRESH_SECONDS", 0)


@pytest.mark.parametrize("fault", ["hangs", "fails"])
async def test_an_engine_that_stops_generating_is_down_until_it_generates(models, monkeypatch, fault):
    mended, draw = threading.Event(), Sampler.draw

    def broken(*arguments):
        assert mended.wait(None if fault == "hangs" else 0)
        return draw(*arguments)

    async def says(status):
        async with aiohttp.request("GET", f"{url}/healthz") as answer:
            return (answer.status, (await answer.json())["generates"]) == (status, status == 200)

    monkeypatch.setenv("SEATRIAL_ENGINE_TIMEOUT", "0.5")
    async with serving(models / "tiny") as (url, _):
        await eventually(lambda: says(200))
        monkeypatch.setattr(Sampler, "draw", broken)
        try:
            await eventually(lambda: says(503))
        finally:
            mended.set()
        await eventually(lambda: says(200))


async def test_an_engine_that_is_too_busy_for_the_probe_is_alive(monkeypatch):
    class Busy:
        worked_at = property(lambda _: asyncio.get_running_loop().time())

        async def generate(self, *_):
            await asyncio.Future()

    monkeypatch.setattr(liveness, "_FRESH_SECONDS", -1)
    watched = Liveness(Busy(), timeout=1)
    assert [await watched.generates() for _ in range(3)] == [True] * 3


@pytest.mark.parametrize("step", ["sampling", "reading its tokens"])
async def test_a_request_that_fails_leaves_the_rest_of_its_batch_alone(models, monkeypatch, step):
    draw = Sampler.draw

    def allergic(sampler, logits, candidate_ids):
        assert len(candidate_ids) != 3 or step != "sampling"
        return draw(sampler, logits, candidate_ids)

    monkeypatch.setattr(Sampler, "draw", allergic)
    async with opened(models / "tiny") as predictor:
        good, bad = await asyncio.gather(
            sample(predictor.engine, [1, 2], best_of=1, max_output_tokens=9),
            sample(predictor.engine, [1, 2], lambda *_: 1 / 0, best_of=3),
            return_exceptions=True,
        )
    assert (len(good[0][0]), isinstance(bad, Exception)) == (9, True)


@pytest.mark.parametrize("part", ["open", "bytes_for", "step"])
async def test_whatever_raises_in_the_engine_fails_the_request_and_the_next_is_served(models, part):
    async with opened(models / "tiny") as predictor:
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(predictor.engine._model, part, lambda *_: 1 / 0)
            with pytest.raises(ZeroDivisionError):
                await sample(predictor.engine, [1, 2])
        assert len((await sample(predictor.engine, [1, 2], max_output_tokens=3))[0][0]) == 3
