"""The quantizer's job: an `Order` in `SEATRIAL_INPUT`, a `QuantizeResult` in its last report."""

import errno
import os
import tempfile
from pathlib import Path

from seatrial_common.contract.results import QuantizeResult
from seatrial_common.errors import PlatformError
from seatrial_common.reports import StepSink, report_step, run_reporting
from seatrial_models.sources import resolve
from seatrial_quantizer.destinations import open_destination
from seatrial_quantizer.order import Order
from seatrial_quantizer.selection import select_files


def fulfil(order: Order, on_step: StepSink) -> QuantizeResult:
    """Makes the artifact whole, or leaves nothing at the destination."""
    on_step("Reading the listing", None, None)
    source = resolve(order.source, order.revision, order.roots)
    reward_commit = resolve(order.reward_repo, roots=order.roots).commit if order.reward_repo else None
    selection = select_files(source)

    from seatrial_quantizer.convert import convert  # torch takes seconds to load, which a refusal need not wait for.

    try:
        with open_destination(order.destination) as destination, tempfile.TemporaryDirectory() as scratch:
            result = convert(order, selection, destination, Path(scratch), on_step)
    except OSError as error:
        if error.errno != errno.ENOSPC:
            raise
        raise PlatformError("disk_full", "The disk is full.", "Free some space, or set TMPDIR.") from None
    return result.model_copy(update={"reward_commit": reward_commit})


if __name__ == "__main__":
    run_reporting("quantizer-job", lambda: fulfil(Order.model_validate_json(os.environ["SEATRIAL_INPUT"]), report_step))
