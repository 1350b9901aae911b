"""Times how soon an adapter's evaluation starts while another run is being measured, under `seatrial up`."""

import json
import tempfile
from functools import partial
from pathlib import Path

from bench.checkpoints import SMALL, downloaded
from bench.density.rig import make_adapters
from bench.tables import heading, row
from seatrial_common.commands.submissions import request, submit
from seatrial_common.contract.base import now
from seatrial_common.contract.events import Outcome, Progress
from seatrial_common.messaging.bus import Bus
from tests.support.stack import Stack
from tests.support.waiting import eventually, outcome_of, status_is

_MEASUREMENTS = {"fidelity": "Measuring fidelity", "score": "Holding conversations", "profile": "Batch size"}
"""The progress with which each stage shows that it is at work."""
_SUITE = {"max_tokens": 16, "cases": [{"prompt": f"What is {n} plus {n}?", "number": 2 * n} for n in range(8)]}
_USUAL = {f"SEATRIAL_{name}": "" for name in ("JUDGE_REPO", "ACK_WAIT", "RECONCILE_INTERVAL", "HARDWARE_PROFILES")}
"""Undoes what the tests' stack changes."""


async def measure() -> None:
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        adapters = make_adapters(scratch, downloaded(SMALL, scratch / "source"), "q and v", len(_MEASUREMENTS))
        (suite := scratch / "sums.yaml").write_text(json.dumps(_SUITE))
        suites = json.dumps({"sums": {"file": str(suite)}})
        with Stack(scratch / "home", scratch, **_USUAL, SEATRIAL_SUITES=suites, SEATRIAL_FIDELITY="true") as stack:
            async with stack.connect() as bus:
                await _measure(bus, adapters)


async def _measure(bus: Bus, adapters: list[Path]) -> None:
    base = (await submit(bus, {"model_repo": SMALL})).submission_id or ""
    columns = ("Submitted to `deployed`", "`deployed` to the evaluation's start", "Submitted to its result")
    heading(f"Seconds for an adapter with a suite, while its base {SMALL} is measured", "Submitted during", *columns)
    for stage, adapter in zip(_MEASUREMENTS, adapters, strict=True):
        await eventually(partial(_has_begun, bus, base, stage), 600)
        if await bus.exists(Outcome, submission_id=base, run=1, stage=stage):
            row(stage, *["it had ended"] * len(columns))
        else:
            row(stage, *await _time_adapter(bus, adapter))
    heading("The measurements that gave way", "Stage", "Outcome", "Seconds at work")
    for stage in _MEASUREMENTS:
        outcome = await outcome_of(bus, base, stage)
        row(stage, outcome.outcome, outcome.seconds)


async def _has_begun(bus: Bus, submission_id: str, stage: str) -> bool:
    progress = await bus.get(Progress, submission_id=submission_id, run=1, stage=stage)
    is_working = progress is not None and progress.message.startswith(_MEASUREMENTS[stage])
    return is_working or await bus.exists(Outcome, submission_id=submission_id, run=1, stage=stage)


async def _time_adapter(bus: Bus, adapter: Path) -> tuple[float, float, float]:
    submitted = now()
    given = (await submit(bus, {"model_repo": str(adapter), "suites": ["sums"]})).submission_id or ""
    deployed = (await status_is(bus, given, "deployed")).time
    evaluated = await outcome_of(bus, given, "evaluate")
    assert evaluated.outcome == "completed", evaluated.reason
    await request(bus, "teardown", given)
    waited = (evaluated.time - deployed).total_seconds() - evaluated.seconds  # Those seconds leave out every wait.
    return (deployed - submitted).total_seconds(), waited, (evaluated.time - submitted).total_seconds()
