import csv
import io
import json

import pytest
from aiohttp import web

from seatrial_common.contract.usage import Amounts, UsageQuery
from seatrial_common.messaging.meter import Meter
from seatrial_common.queries.usage import as_csv, read_usage
from tests.support.gateway import ANN, BO, HELLO, KEYS, ROOT, gateway
from tests.support.predictors import reply


def sums(row):
    return [row[name] for name in ("requests", "errors", "prompt_tokens", "completion_tokens")]


async def test_the_sums_are_right_across_replicas_and_restarts(model):
    async def answer(number, _):
        return web.json_response({}, status=500) if number == 1 else reply(tokens=7)

    (hers, _), (his, _) = await model("a/a", answer, developer_uid="ann"), await model("b/b", developer_uid="bo")
    async with gateway(**KEYS) as one, gateway(**KEYS) as two:
        await one("PUT", "/aliases/prod", {"submission_id": hers}, ROOT)
        await one("POST", f"/models/{hers}/predict", HELLO, BO, 502)
        for api in (one, two):
            for named in (hers, "prod", "prod", his):
                await api("POST", f"/models/{named}/predict", HELLO, BO)
            await api("GET", "/usage", None, ROOT)
    async with gateway(**KEYS) as api:
        await api("POST", "/models/prod/predict", HELLO, ANN)
    async with gateway(**KEYS) as api:
        report = await api("GET", "/usage", None, ROOT)
        assert {(row["submission_id"], row["alias"], row["developer_uid"]): sums(row) for row in report["rows"]} == {
            (hers, None, "ann"): [3, 1, 2, 14],
            (hers, "prod", "ann"): [5, 0, 5, 35],
            (his, None, "bo"): [2, 0, 2, 2],
        }
        assert sums(report["total"]) == [10, 1, 9, 51]
        callers = (await api("GET", "/usage?by=caller", None, ROOT))["rows"]
        assert [(row["caller"], row["requests"]) for row in callers] == [("ann", 1), ("bo", 9)]
        assert sums((await api("GET", "/usage", None, BO))["total"]) == [2, 0, 2, 2]
        await api("GET", "/usage?by=caller", None, BO, 403)
        assert (await api("GET", "/usage?since=3d&until=2d", None, ROOT))["rows"] == []
        for query in ("since=1d&until=2d", "since=401d", "by=colour"):
            await api("GET", f"/usage?{query}", None, ROOT, 400)
        async with api.session.get(f"{api.url}/usage?format=csv&by=developer", headers=ROOT) as answer:
            rows = list(csv.DictReader(io.StringIO(await answer.text())))
        assert [(row["developer_uid"], row["requests"]) for row in rows] == [("ann", "8"), ("bo", "2")]


@pytest.mark.parametrize(("asks", "otherwise"), [(False, {}), (False, {"stream_options": None}), (True, {})])
async def test_a_streams_tokens_are_counted_and_shown_only_to_a_client_that_asks(api, model, asks, otherwise):
    async def stream(_, body):
        chunks = [{"choices": [{"delta": {"content": "Hi"}}]}]
        if body["stream_options"]["include_usage"]:
            chunks.append({"choices": [], "usage": {"prompt_tokens": 3, "completion_tokens": 4, "total_tokens": 7}})
        text = "".join(f"data: {each}\n\n" for each in (*map(json.dumps, chunks), "[DONE]"))
        return web.Response(text=text, content_type="text/event-stream")

    named, _ = await model("a/a", stream)
    body = {
        "model": named,
        "messages": [],
        "stream": True,
        **({"stream_options": {"include_usage": True}} if asks else otherwise),
    }
    async with api.session.post(f"{api.url}/v1/chat/completions", json=body) as answer:
        assert ("usage" in await answer.text()) == asks
    assert sums((await api("GET", "/usage"))["total"]) == [1, 0, 3, 4]


async def test_a_name_stays_text_in_the_csv(bus):
    names = ["=1+1", "+a", "-a", "@a", " =a", "a;=b", 'Ann, "the" first\nof them', "名前"]
    meter = Meter(bus)
    for number in range(300):
        meter.count(Amounts(requests=1), f"a_v{number}", names[number % len(names)], None)
    await meter.store()
    report = await read_usage(bus, UsageQuery(by="developer"))
    assert report.total.requests == 300
    cells = {row["developer_uid"] for row in csv.DictReader(io.StringIO(as_csv(report), newline=""))}
    assert cells == {*(f"'{name}" for name in names[:5]), "a;'=b", *names[6:]}
