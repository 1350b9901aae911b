"""The quantizer's job: a `QuantizeRequest` in `SEATRIAL_INPUT`, a `QuantizeResult` in its last report."""

from seatrial_common.contract.results import QuantizeResult
from seatrial_common.process.allocator import reuse_buffers
from seatrial_common.process.imports import importing
from seatrial_common.process.reports import Step, StepSink, report_step, run_as_job
from seatrial_quantizer.preflight.repo import inspect_repo
from seatrial_quantizer.request import QuantizeRequest


def quantize_repo(order: QuantizeRequest, on_step: StepSink) -> QuantizeResult:
    """Makes the artifact whole, or leaves nothing at the destination."""
    reuse_buffers()
    on_step(Step(message="Checking the repo", phase="preflight"))
    repo = inspect_repo(order)

    with importing():
        from seatrial_quantizer.writing.convert import convert  # torch takes seconds; a refusal need not wait.

    return convert(order, repo, on_step)


if __name__ == "__main__":
    run_as_job("quantizer-job", QuantizeRequest, lambda order: quantize_repo(order, report_step))
