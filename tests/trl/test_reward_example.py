"""The example that trains a reward model, on a real stack and the real Hub. The votes are simulated."""

import asyncio
import os
import random
import subprocess
import sys
from pathlib import Path

import pytest

from seatrial_common.contract.base import now
from seatrial_common.contract.feedback_log import FeedbackRow, feedback_row_id
from seatrial_common.settings import StoreSettings
from seatrial_common.storage.store import Store
from tests.support.page_blocks import block_with
from tests.support.request_log import put_rows, request_row
from tests.support.stack import Stack
from tests.trl.test_trainers import ROOT

pytestmark = [pytest.mark.system, pytest.mark.timeout(1800)]

POLITE = ["Gladly.", "Of course, here you are.", "Happy to help!", "Certainly, and thank you for asking me."]
CURT = ["No.", "Go and look it up yourself.", "Do not bother me.", "What a silly thing that is to ask of anyone."]


def battles(count, prefer):
    chance = random.Random(0)
    for number in range(count):
        ranked = sorted((chance.choice(POLITE), chance.choice(CURT)), key=prefer, reverse=True)
        common = {"alias": None, "user": f"voter {number}", "battle_id": str(number)}
        winner, loser = (request_row(f"Can you do task {number}?", reply, **common) for reply in ranked)
        sides = {"request_id": winner.id, "loser_request_id": loser.id, "outcome": "win"}
        yield from (winner, loser)
        yield FeedbackRow(id=feedback_row_id(number, now()), time=now(), seq=number, kind="battle", **sides)


@pytest.mark.parametrize(("prefer", "is_used"), [(POLITE.__contains__, True), (len, False)], ids=["polite", "long"])
async def test_the_reward_model_is_used_only_if_it_beats_the_longer_reply(tmp_path, models, prefer, is_used):
    with Stack(tmp_path / "home", models) as stack:
        access = {f"s3_{name}": value for name, value in stack.description["s3"].items()}
        put_rows(Store(StoreSettings(**access)), list(battles(160, prefer)))
        folders = {"org/model": models / "tiny", "models/reward": models / tmp_path.name}
        words = block_with("replace-a-hosted-model", "train_reward_model.py").split()
        command = [folders.get(word, ROOT / word) for word in words]
        env = os.environ | stack.env | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
        done = await asyncio.to_thread(subprocess.run, command, env=env, capture_output=True, text=True)
        print(done.stdout)
        assert done.returncode == (not is_used), done.stderr
        async with stack.client() as client:
            submitted = await client.submissions()
            if is_used:
                assert (await client.wait(submitted[0].submission_id)).status == "deployed"
            else:
                assert (submitted, "no better than counting characters" in done.stderr) == ([], True)
