"""What a shared server has just proved, so that its next run need not prove it again."""

import hashlib
from datetime import datetime, timedelta

from pydantic import Field
from pydantic_core import to_json

from seatrial_common.contract.base import Event, now
from seatrial_common.contract.events import Outcome, StageName
from seatrial_common.contract.results import Round
from seatrial_common.stages.run import Run
from seatrial_stress_checker.probes import Probe

_OF_THE_SERVER = ("burst", "full_length")
_FRESH = timedelta(minutes=10)
_LOAD = {"best_of", "max_input_tokens", "max_output_tokens", "stopping_words"}
_PROMPTS = {"formatter", "reward_formatter", "chat_template_kwargs"}


class Proof(Event):
    SUBJECT = "seatrial.saved.proof.{key}"
    STREAM = "SAVED"

    key: str
    round: Round
    time: datetime = Field(default_factory=now)


async def recall(run: Run, probe: Probe) -> Round | None:
    proof = await run.bus.get(Proof, key=key) if (key := await _key_of(run, probe)) else None
    return proof.round.model_copy(update={"reused": True}) if proof and now() - proof.time < _FRESH else None


async def record(run: Run, probe: Probe, passed: Round) -> None:
    if key := await _key_of(run, probe):
        proof = Proof(key=key, round=passed)
        await run.bus.send(proof.subject, proof.model_dump(mode="json"))


async def _key_of(run: Run, probe: Probe) -> str | None:
    """The same for runs that put the same prompts and the same load on the same weights there."""
    deployed, quantized = [await run.get(Outcome, stage=each) for each in (StageName.DEPLOY, StageName.QUANTIZE)]
    server = deployed and deployed.result and deployed.result.get("server")
    if not (server and quantized and quantized.result and probe.name in _OF_THE_SERVER):
        return None
    prompts = run.submission.model_dump(include=_PROMPTS)
    load = run.submission.generation_params.model_dump(include=_LOAD), run.submission.generation_params.temperature > 0
    alike = [server, quantized.result["artifact_uri"], quantized.result.get("adapter"), prompts, load, probe]
    return hashlib.sha256(to_json(alike)).hexdigest()[:32]
