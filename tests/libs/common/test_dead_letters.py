"""A message that a handler keeps failing on is answered, set aside and passed, and can be replayed."""

import asyncio
import json

import nats.errors
import pytest

from seatrial_common.contract.control import DeadLetter
from seatrial_common.contract.events import Released, StageName
from seatrial_common.contract.results import TeardownResult
from seatrial_common.errors import OutageError
from seatrial_common.messaging import dead_letters
from seatrial_common.messaging.subscriptions import RetryAfter, Subscription
from seatrial_common.records.attempts import MAX_CRASHES, Attempts
from seatrial_common.records.readiness import StageReady
from seatrial_common.settings import ServiceSettings
from tests.support.services import QUICK, accept, built_in, running
from tests.support.stack import seatrial
from tests.support.waiting import drained, events, eventually, outcome_of

SUBJECT = "submission.created"


class Handler:
    """It fails on the body `bad` with each of the errors in turn, and with the last for ever."""

    def __init__(self, *errors):
        self.errors, self.tries, self.handled, self.answered = list(errors), 0, [], []

    async def __call__(self, delivery):
        if delivery.data == b"bad" and (error := self.errors[min(self.tries, len(self.errors) - 1)]):
            self.tries += 1
            if isinstance(error, RetryAfter):
                return error
            raise error if isinstance(error, Exception) else await error()
        self.handled.append(delivery.data)
        return None

    async def give_up(self, delivery, reason):
        self.answered.append((delivery.data, reason.code, reason.fault))

    def running(self, in_order=True):
        reaction = Subscription("under-test", SUBJECT, self, in_order=in_order, give_up=self.give_up)
        return running([reaction], ServiceSettings(**QUICK, max_attempts=3))


async def publish(bus, *bodies):
    return [(await bus.js.publish(SUBJECT, body)).seq for body in bodies]


async def cli(*arguments, **options):
    return json.loads((await asyncio.to_thread(seatrial, *arguments, "--json", **options)).stdout)


@pytest.mark.parametrize("in_order", [True, False])
async def test_it_is_set_aside_and_replayed_once_mended(bus, in_order):
    handler = Handler(KeyError("a bug"))
    async with handler.running(in_order):
        seq, _ = await publish(bus, b"bad", b"good")
        await drained(bus, "under-test")
        assert (handler.tries, handler.handled) == (3, [b"good"])
        assert handler.answered == [(b"bad", "set_aside", "platform")]
        (letter,) = await cli("dead-letters")
        assert (letter["consumer"], letter["seq"], letter["error"]) == ("under-test", seq, "KeyError: 'a bug'")
        if not in_order:
            assert "still fails" in (await cli("replay", seq, check=False))["error"]["message"]
    handler.errors = [None]
    async with handler.running(in_order):
        assert (await cli("replay", seq))[0]["verdict"] == "replayed"
        await eventually(lambda: b"bad" in handler.handled)
    assert await cli("dead-letters") == []


async def test_a_discarded_one_is_not_handled(bus):
    async with (handler := Handler(KeyError())).running():
        (seq,) = await publish(bus, b"bad")
        await eventually(lambda: bus.get(DeadLetter))
        await cli("replay", seq, "--discard")
        assert (await cli("replay", seq, check=False))["error"]["code"] == "no_dead_letter"
    assert handler.tries == 3


@pytest.mark.parametrize(
    "errors",
    [
        [OutageError("away", "Away.", "")] * 4,
        [KeyError(), KeyError(), nats.errors.ConnectionClosedError(), nats.js.errors.ServerError(500)],
        [KeyError(), KeyError(), RetryAfter(0)] * 2,
    ],
    ids=["outages", "outages of NATS", "not in a row"],
)
async def test_what_does_not_count(bus, errors):
    async with (handler := Handler(*errors, None)).running():
        await publish(bus, b"bad", b"good")
        await drained(bus, "under-test")
    assert (handler.handled, await events(bus, DeadLetter)) == ([b"bad", b"good"], [])


async def test_the_counts_of_an_earlier_release_do_no_harm(bus):
    seq, _ = await publish(bus, b"bad", b"good")
    old = {"consumer": "under-test", "seq": seq, "failures": 2, "failed_delivery": 2, "unfinished": 1}
    await bus.send(f"seatrial.attempts.under-test.{seq}", old)
    async with (handler := Handler(KeyError(), None)).running():
        await drained(bus, "under-test")
    assert handler.handled == [b"bad", b"good"]


async def test_a_handler_that_hangs_does_not_hold_the_queue(bus, monkeypatch):
    monkeypatch.setattr(dead_letters, "_IN_ORDER_SECONDS", 0.1)
    async with (handler := Handler(asyncio.Future)).running():
        await publish(bus, b"bad", b"good")
        await drained(bus, "under-test")
    assert handler.handled == [b"good"]
    assert "did not end" in (await bus.get(DeadLetter)).error


async def test_a_message_that_keeps_ending_its_process_does_not_hold_the_queue(bus):
    handler, most = Handler(asyncio.Future), MAX_CRASHES
    await publish(bus, b"bad", b"good")
    for death in range(1, most + 2):
        async with handler.running():
            await eventually(lambda death=death: handler.tries == death)
    async with handler.running():
        await drained(bus, "under-test")
    assert (handler.handled, await events(bus, Attempts)) == ([b"good"], [])
    assert f"died {most} times" in (await bus.get(DeadLetter)).error


async def test_a_stage_that_cannot_begin_fails_and_a_teardown_waits_for_its_replay(bus):
    broken = True

    async def admit(_run):
        assert not broken

    async def work(run):
        return TeardownResult(name=run.name)

    stages = [built_in(name, work, 1, admit=admit) for name in (StageName.QUANTIZE, StageName.TEARDOWN)]
    async with running(stages, ServiceSettings(**QUICK)):
        await accept(bus)
        await bus.append_once(Released(submission_id="model_v1", run=1))
        assert (await outcome_of(bus, "model_v1", "quantize")).reason.code == "set_aside"
        await drained(bus, "teardown")
        broken = False
        await cli("replay", (await bus.last(StageReady, stage="teardown")).seq)
        assert (await outcome_of(bus, "model_v1", "teardown")).outcome == "completed"
