"""The fidelity job: an `QuantizeRequest` whose destination holds the artifact already, and a `FidelityResult`."""

import os

from seatrial_common.contract.results import FidelityResult
from seatrial_common.process.reports import report_step, run_reporting
from seatrial_common.settings import StoreSettings, load
from seatrial_common.storage.store import Store
from seatrial_models.bucket import Stored
from seatrial_models.loading import choose_device
from seatrial_quantizer.blockwise.fidelity import held_out_windows, measure
from seatrial_quantizer.preflight.plan import fetch_companions, make_plan, open_tokenizer
from seatrial_quantizer.preflight.survey import inspect_repo, refuse_changed
from seatrial_quantizer.request import QuantizeRequest
from seatrial_quantizer.writing.uploads import TRIES


def _measure(order: QuantizeRequest) -> FidelityResult:
    repo = inspect_repo(order)
    refuse_changed(repo, order)
    plan = make_plan(repo, order)
    artifact = Stored(Store(load(StoreSettings), TRIES), order.destination)
    ids = held_out_windows(open_tokenizer(plan.config, fetch_companions(repo)), plan)
    return measure(plan.source, artifact, plan, ids, choose_device(order.device), report_step)


if __name__ == "__main__":
    run_reporting("fidelity-job", lambda: _measure(QuantizeRequest.model_validate_json(os.environ["SEATRIAL_INPUT"])))
