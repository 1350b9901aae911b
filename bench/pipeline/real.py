"""With real work, under `seatrial up`."""

import asyncio
import tempfile
import time
from pathlib import Path

import psutil

from bench.checkpoints import SMALL
from bench.quantize.runs import run
from bench.tables import heading, row
from seatrial_cli.stack.description import S3Access
from seatrial_client.predict import PredictClient
from seatrial_client.submissions import request, submit
from seatrial_common.bus import Bus
from seatrial_common.contract.events import EndpointMoved
from seatrial_common.contract.generation import GenerationParams
from seatrial_common.contract.predict import ChatMessage, PredictRequest
from tests.support.stack import Stack
from tests.support.waiting import eventually, status_is

_IDLE_SECONDS = 30
_SHORT = PredictRequest(
    chat_history=[ChatMessage(sender="user", message="Hello!")],
    generation_params=GenerationParams(best_of=1, max_output_tokens=16),
    ignore_eos=True,
)


async def first_reply(bus: Bus) -> tuple[float, float]:
    """Seconds until the run's endpoint has answered, and until the stress check has let it be deployed."""
    started = time.perf_counter()
    given = (await submit(bus, {"model_repo": SMALL, "profile": "q4"})).submission_id or ""
    async with PredictClient(
        (await eventually(lambda: bus.get(EndpointMoved, submission_id=given))).endpoint
    ) as client:
        assert (await client.predict(_SHORT, 60)).response
    replied = time.perf_counter() - started
    await status_is(bus, given, "deployed")
    deployed = time.perf_counter() - started
    await request(bus, "teardown", given)
    await status_is(bus, given, "torndown")
    return replied, deployed


def idle(stack: Stack) -> None:
    pids = {**stack.description["pids"], **stack.description["server_pids"], "seatrial up": stack.process.pid}
    processes = {name: psutil.Process(pid) for name, pid in pids.items()}
    for process in processes.values():
        process.cpu_percent()
    time.sleep(_IDLE_SECONDS)
    heading(f"Idle for {_IDLE_SECONDS} s after that work", "", *processes)
    row("% of a core", *(process.cpu_percent() for process in processes.values()))
    row("MB", *(process.memory_info().rss // 10**6 for process in processes.values()))


async def measure() -> None:
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        usual = dict.fromkeys(
            ("SEATRIAL_HARDWARE_PROFILES", "SEATRIAL_JUDGE_REPO", "SEATRIAL_ACK_WAIT", "SEATRIAL_RECONCILE_INTERVAL"),
            "",
        )
        with Stack(scratch / "home", scratch, **usual) as stack:
            async with stack.connect() as bus:
                ours = {"new": await first_reply(bus), "resubmitted": await first_reply(bus)}
            access, started = S3Access(**stack.description["s3"]), time.perf_counter()
            order = {
                "source": SMALL,
                "destination": f"s3://{access.bucket}/by-hand/",
                "profile": "q4",
                "group_size": 64,
            }
            env = {**access.environment(), "HF_HUB_CACHE": f"{scratch}/empty"}
            await asyncio.to_thread(run, "by_hand", env, scratch=scratch, **order)
            by_hand = time.perf_counter() - started
            heading(
                "To the first reply of 16 tokens, q4",
                "Model",
                "Seatrial s",
                "By hand s",
                "Times sooner",
                "`deployed` s",
            )
            for kind, (replied, deployed) in ours.items():
                row(kind, replied, by_hand, by_hand / replied, deployed)
            idle(stack)
