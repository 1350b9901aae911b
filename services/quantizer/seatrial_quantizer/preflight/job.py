"""The preflight job, which reads a `QuantizeRequest` from `SEATRIAL_INPUT` and reports a `PreflightResult`."""

from seatrial_common.process.reports import run_as_job
from seatrial_common.records.artifacts import PreflightResult
from seatrial_models.files import Files
from seatrial_quantizer.preflight.checks import run_preflight
from seatrial_quantizer.preflight.headers import StoredTensor
from seatrial_quantizer.request import QuantizeRequest


def list_pickle(source: Files, file: str) -> dict[str, StoredTensor]:
    from seatrial_quantizer.preflight.pickles import read_pickle  # torch takes seconds to load, and few repos need it.

    return read_pickle(source, file)


def preflight_repo(request: QuantizeRequest) -> PreflightResult:
    return run_preflight(request, list_pickle=list_pickle)


if __name__ == "__main__":
    run_as_job("preflight-job", QuantizeRequest, preflight_repo)
