"""The fidelity job: an `Order` whose destination holds the artifact already, and a `FidelityResult`."""

import os

from seatrial_common.contract.results import FidelityResult
from seatrial_common.reports import report_step, run_reporting
from seatrial_common.settings import StoreSettings, load
from seatrial_common.store import Store
from seatrial_models.loading import choose_device
from seatrial_quantizer.blockwise.fidelity import held_out_windows, measure
from seatrial_quantizer.order import Order
from seatrial_quantizer.preflight.plan import fetch_companions, make_plan, open_tokenizer
from seatrial_quantizer.preflight.survey import look_at, refuse_changed
from seatrial_quantizer.writing.uploads import TRIES, Stored


def _measure(order: Order) -> FidelityResult:
    repo = look_at(order)
    refuse_changed(repo, order)
    plan, artifact = make_plan(repo, order), Stored(Store(load(StoreSettings), TRIES), order.destination)
    ids = held_out_windows(open_tokenizer(plan.config, fetch_companions(repo)), plan)
    return measure(repo.files, artifact, plan, ids, choose_device(order.device), report_step)


if __name__ == "__main__":
    run_reporting("fidelity-job", lambda: _measure(Order.model_validate_json(os.environ["SEATRIAL_INPUT"])))
