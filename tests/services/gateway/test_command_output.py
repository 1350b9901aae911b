"""What the commands tell of a cut reply and a failed rerun, through a gateway."""

import asyncio
import json

from aiohttp import web
from typer.testing import CliRunner

from seatrial_cli.main import app
from seatrial_common.contract.events import Repeated, Rerun
from tests.support.gateway import OPERATOR_KEY
from tests.support.services import end_stage


async def command(api, *arguments):
    return await asyncio.to_thread(CliRunner().invoke, app, ["--url", api.url, "--key", OPERATOR_KEY, *arguments])


async def test_chat_says_why_a_reply_was_cut_and_keeps_that_out_of_the_reply(api, model):
    async def answer(number, _body):
        usage = {"prompt_tokens": 1, "completion_tokens": 1, "total_tokens": 2}
        cut = {"cause": "stopping_word", "stopping_word": "\n"} if number == 1 else None
        return web.json_response({"predictions": ["Well,"], "model_input": "", "usage": usage, "cut": cut})

    given, _ = await model("a/a", answer)
    cut, whole = await command(api, "chat", given, "Hi"), await command(api, "chat", given, "Hi")
    assert cut.stdout == whole.stdout == "Bot: Well,\n"
    assert "It was cut at the stopping word '\\n'." in cut.stderr
    assert "It was cut" not in whole.stderr


async def test_a_failed_rerun_is_shown_beside_the_result_that_stands_until_the_next_rerun(api, bus, model):
    async def report():
        return json.loads((await command(api, "status", given, "--json")).stdout)

    given, _ = await model("a/a")
    run = {"stage": "profile", "submission_id": given, "run": 1}
    step = {"batch_size": 1, "throughput": 1, "latency_mean": 1, "latency_p50": 1, "latency_p90": 1}
    sizes = {"best_of": 1, "input_tokens": 9, "output_tokens": 9}
    result = {"latencies": [step], "throughput_3p7s": None, "summary_uri": "s3://b/summary.json", **sizes}
    await end_stage(bus, given, "profile", result=result)
    await bus.append_if_newer(Rerun(take=7, **run), lambda each: each.take)
    reason = {"code": "planted", "message": "No room."}
    await bus.append_once(Repeated(take=7, outcome="failed", seconds=1, reason=reason, **run))
    found = await report()
    assert found["stages"]["profile"]["outcome"] == "completed"
    assert found["failed_reruns"]["profile"]["reason"]["code"] == "planted"
    assert "so that result stands. No room." in (await command(api, "status", given)).stdout
    await bus.append_if_newer(Rerun(take=9, **run), lambda each: each.take)
    assert (await report())["failed_reruns"] == {}
