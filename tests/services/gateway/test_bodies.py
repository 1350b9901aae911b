import asyncio
import itertools
import json

import pytest

from seatrial_common.contract.inbound import InvalidInputError
from seatrial_gateway import bodies

LARGE = json.dumps({"prompt": "word " * 5000}).encode()


async def test_only_a_keys_own_large_bodies_wait_for_its_last(monkeypatch):
    pauses = []

    async def sleep(seconds):
        pauses.append(seconds)

    monkeypatch.setattr(bodies, "sleep", sleep)
    monkeypatch.setattr(bodies, "monotonic", lambda: 100)
    monkeypatch.setattr(bodies, "thread_time", itertools.count().__next__)  # Each body takes a second.
    parse = bodies.BodyParser().parse
    await asyncio.gather(*(parse(LARGE, caller, dict) for caller in ("loud", "loud", "quiet")))
    assert await parse(b'{"prompt": "Hi"}', "loud", dict) == {"prompt": "Hi"}
    assert pauses == [0, 4, 0]


@pytest.mark.parametrize("field", ["messages", "input", "chat_history"])
async def test_too_many_messages_are_refused_before_they_are_translated(field):
    with pytest.raises(InvalidInputError, match=f"{field}: it has 9,000 messages"):
        await bodies.BodyParser().parse(json.dumps({field: [{}] * 9000}).encode(), None, pytest.fail)
