"""A home that the first release's own code has made and left, opened by today's."""

import os
import signal
from collections import Counter

import pytest

import seatrial
from seatrial_common.contract.events import Progress, Receipt
from seatrial_common.process.ports import free_port
from tests.support import greeting_gate
from tests.support.releases import unpack_first_release
from tests.support.stack import Stack
from tests.support.waiting import eventually

STAGES = ["quantize", "fidelity", "deploy", "stress-check", "score", "profile"]


@pytest.fixture
def first_release(tmp_path):
    return unpack_first_release(tmp_path / "release") or pytest.skip("the git history lacks the first release")


@pytest.mark.timeout(600)
async def test_a_run_in_mid_stage_finishes_with_no_stage_run_twice_and_a_blocked_intake_recovers(
    home, models, first_release
):
    with Stack(home, models, PYTHONPATH=first_release) as old:
        assert "No such command" in old.cli("stages", check=False).stderr
        async with old.connect() as bus:
            given = old.cli("submit", models / "tiny", "--no-wait").stdout.strip()
            await eventually(lambda: bus.get(Progress, stage="stress-check"))
            os.kill(old.description["pids"]["stress-checker"], signal.SIGKILL)
            await bus.send("submission.created", {"model_repo": "org/a-.git.git"})
            behind = await bus.send("submission.created", {"model_repo": str(models / "tiny"), "profile": "q4"})
            os.kill(old.process.pid, signal.SIGTERM)
            assert await bus.get(Receipt, seq=behind) is None

    port = free_port()
    with Stack(home, models, "--stage", greeting_gate.__file__, SEATRIAL_GATEWAY_PORT=str(port)) as new:
        async with seatrial.connect(new.description["nats_url"]) as client:
            report = await client.wait_for_report(given)
            assert {name: it.outcome for name, it in report.stages.items()} == dict.fromkeys(STAGES, "completed")
            begun = Counter(line.fields["stage"] for line in await client.logs(given) if line.entry == "Stage started")
            assert begun.pop("stress-check") >= 2  # The one that was interrupted.
            assert begun == dict.fromkeys(set(STAGES) - {"stress-check"}, 1)
            assert await client.chat(given, "Hello") is not None
            assert (await client.wait("tiny_v2")).status == "deployed"
        urls = {key: value for key, value in new.description.items() if key.endswith("_url")}

    with Stack(home, models) as again:  # A home keeps its ports, and its declarations.
        assert {key: again.description[key] for key in urls} == urls
        assert urls["gateway_url"].endswith(f":{port}")
        assert "greeting  gate, from greeting_gate, no worker" in again.cli("stages").stdout
