"""Says that an artifact is about to be there, so that its server can start meanwhile."""

from seatrial_common.contract.results import ArtifactExpected, QuantizeResult
from seatrial_common.process.reports import Step
from seatrial_common.records.artifacts import Survey
from seatrial_common.stages.run import Run
from seatrial_quantizer.request import QuantizeRequest

_SOON_SECONDS = 300


class Expectation:
    def __init__(self, run: Run, survey: Survey, order: QuantizeRequest) -> None:
        self._run = run
        self._calibrates = order.calibrate
        self._estimate: QuantizeResult | None = QuantizeResult(
            artifact_uri=order.destination,
            profile=order.profile,
            bytes=survey.artifact_bytes,
            **survey.model_dump(include={"commit", "source_bytes", "parameters", "model_type", "reward_bytes"}),
        )

    async def on_step(self, step: Step) -> None:
        if self._estimate and self._ends_soon(step):
            expected = ArtifactExpected(submission_id=self._run.id, run=self._run.number, estimate=self._estimate)
            await self._run.bus.append_once(expected)
            self._estimate = None

    def _ends_soon(self, step: Step) -> bool:
        """Only the job's own steps have a phase. Before those it has no node, and a server might take the last one."""
        if not self._calibrates:
            return step.phase is not None
        return step.phase == "calibration" and step.seconds_left is not None and step.seconds_left < _SOON_SECONDS
