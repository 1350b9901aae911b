"""Erasure and expiry, checked by searching every stream and object for a marker."""

import asyncio
import json
from contextlib import suppress
from datetime import timedelta
from itertools import count

import pytest
from nats.js.errors import APIError

from seatrial_common.contract.backtest_replies import BacktestReplyRow
from seatrial_common.contract.base import now
from seatrial_common.contract.erasure import name_digest, pseudonym
from seatrial_common.contract.events import Outcome
from seatrial_common.contract.feedback_log import FeedbackRow, example_id
from seatrial_common.contract.policy import Retention
from seatrial_common.contract.request_log import RequestRow
from seatrial_common.contract.suites import EvaluateResult
from seatrial_common.queries.keys import digest_secret
from seatrial_common.records import erasures
from seatrial_common.records.erasures import Erasure
from seatrial_common.records.keys import DigestSecret
from seatrial_common.records.policy import PolicyRevision
from seatrial_evals.suites import load_suite
from seatrial_log.filters import Filter
from seatrial_log.transit import Publisher
from seatrial_recorder.erasure import tables
from seatrial_recorder.erasure.copies import Copies
from tests.libs.evals.test_evaluate import evaluator, platform
from tests.support.erasure import Killed, kill_after, recorder_parts
from tests.support.leaks import places_with
from tests.support.predictors import chat_reply, scripted
from tests.support.request_log import put_rows, request_row
from tests.support.waiting import drained, eventually

HER = "MARKER'é/" + "x" * 300
THUMB = {"kind": "thumbs", "submission_id": "a_v1", "thumbs_up": True}


@pytest.fixture(autouse=True)
def no_clock_skew(monkeypatch):
    monkeypatch.setattr(erasures, "_CLOCK_SKEW", timedelta(milliseconds=1))


async def pseudonym_of(bus, user=HER):
    return pseudonym(await digest_secret(bus), name_digest(user))


async def ask_to_erase(bus, user=HER):
    await bus.put(erasure := Erasure(pseudonym=await pseudonym_of(bus, user), requested_at=now()))
    await eventually(lambda: now() > erasure.cutoff + timedelta(milliseconds=1))


async def erase(bus, store, user=HER):
    """Take the erasure one step further, with a recorder that has just started."""
    await recorder_parts(bus, store).eraser.erase(await bus.get(Erasure, pseudonym=await pseudonym_of(bus, user)))
    return await bus.get(Erasure, pseudonym=await pseudonym_of(bus, user))


def upload(store, name, data):
    store.ensure_bucket(uri := store.uri(f"suites/0123456789abcdef/{name}"))
    store.put(uri, data)
    return uri


def as_suite(*rows):
    cases = [{"id": row.id, "messages": row.request["messages"], "exact": row.reply["content"]} for row in rows]
    return "\n".join(map(json.dumps, cases)).encode()


async def test_an_erasure_that_is_killed_again_and_again_ends_with_nothing_of_hers_left(bus, store, monkeypatch):
    old = request_row("MARKER", "MARKER", now() - timedelta(days=3), user=HER, metadata={"a": "MARKER"})
    his = request_row("OTHER", "OTHER", user="bo")
    in_transit, in_a_batch = (request_row("MARKER", "MARKER", user=HER, prompt_tokens=5) for _ in range(2))
    replayed = {"backtest_id": "b", "request_id": old.id, "candidate": "b_v1", "outcome": "worse", "failure": "MARKER"}
    put_rows(store, [old, his, BacktestReplyRow(id="r", time=old.time, user=HER, **replayed)])
    upload(store, "exported.jsonl", as_suite(old, his))
    await (gateway := Publisher(bus)).publish([in_transit])
    gateway.add(in_a_batch)
    for more in (
        {"request_id": old.id, "correction": "MARKER", "user_id": "a reviewer"},
        {"request_id": in_transit.id, "text": "MARKER"},
        {"user_id": "bo", "text": "OTHER"},
        {"user_id": HER, "conversation": [{"sender": "user", "message": "MARKER"}]},
    ):
        await bus.send("submission.feedback", THUMB | more)
    at_first = {"FEEDBACK", "TRANSIT", "log/requests", "log/backtest_replies", "suites"}
    assert await places_with("MARKER", bus, store) == at_first

    await ask_to_erase(bus)
    for kills in count():
        with monkeypatch.context() as patch, suppress(Killed):
            kill_after(1 + kills // 2, patch, bus, store)
            await erase(bus, store)
            break
        assert kills < 50
        assert not (await bus.get(Erasure, pseudonym=await pseudonym_of(bus))).done
    assert kills > 5
    assert (await bus.get(Erasure, pseudonym=await pseudonym_of(bus))).done
    assert await places_with("MARKER", bus, store) == set()
    assert await places_with("OTHER", bus, store) == {"log/requests", "log/feedback", "suites"}

    parts = recorder_parts(bus, store)
    since = request_row("NEW", "NEW", user=HER)
    await gateway.publish([since])
    await bus.send("submission.feedback", THUMB | {"request_id": old.id, "correction": "MARKER, quoted later"})
    await parts.mover.move()
    rows = await parts.log.requests([old.id, in_transit.id, in_a_batch.id, since.id])
    assert rows.pop(since.id) == since
    assert [row.user for row in rows.values()] == [await pseudonym_of(bus)] * 3
    assert sum(row.prompt_tokens for row in rows.values()) == 10
    thumbs = [row async for row in parts.log.scan(FeedbackRow, Filter({"thumbs_up": True}))]
    assert len(thumbs) == 5
    assert "MARKER" not in repr([rows, thumbs])


async def test_a_pseudonym_depends_on_a_secret_that_outlasts_a_rotation(bus, store):
    (hers,) = put_rows(store, [request_row("MARKER", "MARKER", user=HER)])
    await ask_to_erase(bus)
    for stream in ("SEED", "CONTROL"):
        await bus.js.purge_stream(stream)
    with pytest.raises(APIError):
        await bus.js.purge_stream(DigestSecret.STREAM)
    first = await erase(bus, store)
    await ask_to_erase(bus)
    again = await erase(bus, store)
    assert (first.erased, again.done, again.pseudonym) == ({"requests": 1}, True, first.pseudonym)
    assert (await recorder_parts(bus, store).log.requests([hers.id]))[hers.id].user == first.pseudonym
    assert first.pseudonym != pseudonym(DigestSecret().secret.encode(), name_digest(HER))
    assert await places_with((await digest_secret(bus)).decode(), bus, store) == {DigestSecret.STREAM}


async def test_it_waits_for_an_evaluation_of_her_cases_and_then_erases_the_report(bus, store):
    hers, his = put_rows(store, [request_row("MARKER", "MARKER", user=HER), request_row("OTHER", "OTHER", user="bo")])
    suites = {"exported": {"file": upload(store, "exported.jsonl", as_suite(hers, his)), "required": True}}
    may_answer = asyncio.Event()

    async def answer(_number, body):
        await may_answer.wait()
        return chat_reply(f"Not {body['messages'][-1]['content']}")

    async with scripted(answer) as (endpoint, asked), platform(endpoint, suites) as client, evaluator(store, suites):
        given = await client.submit("/models/one")
        await eventually(lambda: asked)
        await ask_to_erase(bus)
        for _ in range(2):
            assert "evaluations" in (status := await erase(bus, store)).waiting_for
            assert not status.done
        may_answer.set()
        outcome = await eventually(lambda: bus.get(Outcome, stage="evaluate", submission_id=given))
        await drained(bus, "evaluate")
    assert await places_with("MARKER", bus, store) == {"SAVED", "evaluations"}

    status = await erase(bus, store)
    assert (status.done, status.erased) == (True, {"requests": 1, "suites": 1, "reports": 1})
    assert await places_with("MARKER", bus, store) == set()
    report = EvaluateResult.model_validate_json(store.get(outcome.result["report_uri"])).suites["exported"]
    assert (report.marks, [case.prompt for case in report.failures]) == ("00", ["(erased)", "OTHER"])


async def test_a_case_that_was_exported_from_a_thumb_on_no_request_is_erased(bus, store):
    for user, text in ((HER, "MARKER"), ("bo", "OTHER")):
        conversation = [{"sender": "user", "message": text}]
        await bus.send("submission.feedback", THUMB | {"user_id": user, "conversation": conversation})
    await (parts := recorder_parts(bus, store)).mover.move()
    exported = [
        request_row(row.conversation[0].message, "Yes", id=example_id(row.id, row.request_id))
        async for row in parts.log.scan(FeedbackRow, Filter())
    ]
    upload(store, "exported.jsonl", as_suite(*exported))
    await ask_to_erase(bus)
    assert (await erase(bus, store)).done
    assert await places_with("MARKER", bus, store) == set()
    assert await places_with("OTHER", bus, store) == {"log/feedback", "suites"}


@pytest.mark.parametrize(
    ("name", "template", "encoding"),
    [
        ("a.csv", "id,prompt,number,note\r\n{0},MARKER,1,MARKER\r\n{1},Prix à,4.50,\r\n", "utf-16"),
        (
            "a.yaml",
            "system: Hi\ncases:\n- {{id: {0}, prompt: MARKER, exact: a}}\n- {{prompt: no, regex: '\\d'}}",
            "utf-8",
        ),
        (
            "a.jsonl",
            '{{"id": "{0}-2", "input": "MARKER", "rubric": "r"}}\n{{"input": "b", "json_schema": {{}}}}',
            "utf-8",
        ),
    ],
)
def test_a_suite_in_any_format_keeps_its_other_cases_as_they_were(store, name, template, encoding):
    hers, his = request_row(), request_row()
    uri = upload(store, name, template.format(hers.id, his.id).encode(encoding))
    before = load_suite(uri)
    copies = Copies(store, {hers.id})
    assert copies.find("suites/") == [uri]
    copies.rewrite_suite(uri)
    assert load_suite(uri).model_dump() == before.model_copy(update={"cases": before.cases[1:]}).model_dump()
    assert copies.find("suites/") == []


async def test_content_expires_by_its_date_and_feedback_only_once_an_admin_sets_a_retention(bus, store, monkeypatch):
    due, later = (
        request_row(text, text, user="ann", expires_at=now() + timedelta(days=days))
        for text, days in (("DUE", 1), ("LATER", 5000))
    )
    put_rows(store, [due, later])
    await bus.send("submission.feedback", THUMB | {"request_id": due.id, "correction": "DUE"})
    await bus.send("submission.feedback", THUMB | {"text": "MIGRATED"})
    await (parts := recorder_parts(bus, store)).mover.move()
    monkeypatch.setattr(tables, "now", lambda: now() + timedelta(days=1000))

    async def left():
        await parts.tables.expire()
        return [marker for marker in ("DUE", "LATER", "MIGRATED") if await places_with(marker, bus, store)]

    assert await left() == ["LATER", "MIGRATED"]
    for days, expected in ((1001, ["LATER", "MIGRATED"]), (999, ["LATER"])):
        await bus.put(PolicyRevision(retention=Retention(feedback_days=days)))
        assert await left() == expected
    assert (await parts.log.requests([due.id]))[due.id] == due.without_content()
    assert len((await parts.log.find(FeedbackRow, Filter({"thumbs_up": True}), 10)).rows) == 2
    assert len((await parts.log.find(RequestRow, Filter({"user": "ann"}), 10)).rows) == 2
