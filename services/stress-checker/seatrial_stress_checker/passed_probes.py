"""Saves the load probes that a shared server has just passed, so that its next run need not repeat them."""

from datetime import datetime, timedelta

from pydantic import Field

from seatrial_common.contract.base import Record, now
from seatrial_common.contract.events import Outcome, StageName
from seatrial_common.contract.results import Round
from seatrial_common.messaging.saved_work import SavedWork, key_of
from seatrial_common.stages.run import Run
from seatrial_stress_checker.probes import Probe

_SERVER_PROBES = ("burst", "full_length")
_SCOPE = "proof"
_MAX_AGE = timedelta(minutes=10)
_LOAD = {"best_of", "max_input_tokens", "max_output_tokens", "stopping_words"}
_PROMPTS = {"formatter", "reward_formatter", "chat_template_kwargs"}


class PassedProbe(Record):
    """The round in which a server passed a probe, and when."""

    round: Round
    time: datetime = Field(default_factory=now)


async def recall(run: Run, probe: Probe) -> Round | None:
    """Return the round in which the server recently passed this probe, if it has."""
    saved = await SavedWork(run.bus, _SCOPE).get(key, PassedProbe) if (key := await _key_of(run, probe)) else None
    return saved.round.model_copy(update={"reused": True}) if saved and now() - saved.time < _MAX_AGE else None


async def record(run: Run, probe: Probe, passed: Round) -> None:
    if key := await _key_of(run, probe):
        await SavedWork(run.bus, _SCOPE).put(key, PassedProbe(round=passed))


async def _key_of(run: Run, probe: Probe) -> str | None:
    """Return a key that runs share if they put the same load on the same server, or None if the probe is per run."""
    deployed, quantized = [await run.get(Outcome, stage=each) for each in (StageName.DEPLOY, StageName.QUANTIZE)]
    server = deployed and deployed.result and deployed.result.get("server")
    if not (server and quantized and quantized.result and probe.name in _SERVER_PROBES):
        return None
    prompts = run.submission.model_dump(include=_PROMPTS)
    load = run.submission.generation_params.model_dump(include=_LOAD), run.submission.generation_params.temperature > 0
    return key_of(server, quantized.result["artifact_uri"], quantized.result.get("adapter"), prompts, load, probe)
