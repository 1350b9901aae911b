import asyncio

import pytest
from pydantic import BaseModel

from seatrial_common.contract.results import TeardownResult
from seatrial_common.messaging.saved_work import SavedWork, key_of


class Anything(BaseModel, extra="allow"):
    pass


@pytest.mark.parametrize(("permanent", "stream"), [(False, "SAVED"), (True, "SUBMISSIONS")])
async def test_of_workers_that_do_the_same_work_the_first_result_counts(bus, permanent, stream):
    saved, done = SavedWork(bus, "scope", permanent=permanent), []

    async def work():
        done.append(str(len(done)))
        return TeardownResult(name=done[-1])

    results = await asyncio.gather(*(saved.once("key", TeardownResult, work) for _ in range(5)))
    done.clear()
    assert {*results} == {await saved.once("key", TeardownResult, work)}
    assert (done, await bus.end_of(stream)) == ([], 1)
    assert await SavedWork(bus, "other", permanent=permanent).get("key", TeardownResult) is None


@pytest.mark.parametrize(
    ("subject", "stored", "found"),
    [
        ("index.result.k", {"fingerprint": "k", "scope": "s", "result": {"a": 1}}, {"scope": "s", "result": {"a": 1}}),
        ("index.fidelity.k", {"artifact": "k", "result": {"kl_divergence": 0.02}}, {"kl_divergence": 0.02}),
        (
            "saved.ballot.k",
            {"nonce": "k", "voter": "v", "revealed": {"a": "x"}},
            {"voter": "v", "revealed": {"a": "x"}},
        ),
        ("saved.proof.k", {"key": "k", "round": {"requests": 8}}, {"round": {"requests": 8}}),
        ("saved.run.k", {"scope": "run", "key": "k", "record": {"artifact": "a"}}, {"artifact": "a"}),
    ],
)
async def test_what_earlier_releases_saved_is_found_and_can_be_replaced(bus, subject, stored, found):
    await bus.send(f"seatrial.{subject}", stored)
    kind, scope, key = subject.split(".")
    saved = SavedWork(bus, scope, permanent=kind == "index")
    assert (await saved.get(key, Anything)).model_dump(include=set(found)) == found
    await saved.put(key, Anything(new=True))
    assert (await saved.get(key, Anything)).model_dump() == {"new": True}


def test_keys_are_those_that_earlier_releases_made():
    assert key_of("score", [1, None]) == "1d935a78c04a7cff735832c7a68bc865"
