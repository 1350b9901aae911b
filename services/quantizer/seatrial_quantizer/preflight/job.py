"""The preflight as a job: a `QuantizeRequest` in `SEATRIAL_INPUT`, a `Survey` in its last report."""

from seatrial_common.process.reports import run_as_job
from seatrial_common.records.artifacts import Survey
from seatrial_models.files import Files
from seatrial_quantizer.preflight.headers import StoredTensor
from seatrial_quantizer.preflight.survey import survey
from seatrial_quantizer.request import QuantizeRequest


def list_pickle(source: Files, file: str) -> dict[str, StoredTensor]:
    from seatrial_quantizer.preflight.pickles import read_pickle  # torch takes seconds to load, and few repos need it.

    return read_pickle(source, file)


def survey_repo(order: QuantizeRequest) -> Survey:
    return survey(order, list_pickle=list_pickle)


if __name__ == "__main__":
    run_as_job("preflight-job", QuantizeRequest, survey_repo)
