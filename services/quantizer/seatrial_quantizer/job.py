"""The quantize job, which reads a `QuantizeRequest` from `SEATRIAL_INPUT` and reports a `QuantizeResult`."""

from seatrial_common.contract.results import QuantizeResult
from seatrial_common.process.allocator import reuse_buffers
from seatrial_common.process.imports import importing
from seatrial_common.process.reports import Step, StepSink, report_step, run_as_job
from seatrial_quantizer.preflight.repo import inspect_repo
from seatrial_quantizer.request import QuantizeRequest


def quantize_repo(request: QuantizeRequest, on_step: StepSink) -> QuantizeResult:
    """Make the requested artifact. On failure, nothing is left at the destination."""
    reuse_buffers()
    on_step(Step(message="Checking the repo", phase="preflight"))
    repo = inspect_repo(request)

    with importing():
        from seatrial_quantizer.writing.convert import convert  # torch takes seconds; a refusal need not wait.

    return convert(request, repo, on_step)


if __name__ == "__main__":
    run_as_job("quantizer-job", QuantizeRequest, lambda request: quantize_repo(request, report_step))
