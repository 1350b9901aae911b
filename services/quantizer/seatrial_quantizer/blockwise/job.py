"""The fidelity job, which measures the artifact at a `QuantizeRequest`'s destination and reports a `FidelityResult`."""

from seatrial_common.contract.results import FidelityResult
from seatrial_common.process.allocator import reuse_buffers
from seatrial_common.process.reports import report_step, run_as_job
from seatrial_common.settings import StoreSettings, load
from seatrial_common.storage.store import Store
from seatrial_models.bucket import S3Files
from seatrial_models.loading import choose_device
from seatrial_quantizer.adapters.factors import prefetched
from seatrial_quantizer.adapters.merging import tensors_of
from seatrial_quantizer.blockwise.chunks import ChunkedFiles
from seatrial_quantizer.blockwise.fidelity import held_out_windows, measure
from seatrial_quantizer.preflight.companions import fetch_companions
from seatrial_quantizer.preflight.pickles import read_pickle
from seatrial_quantizer.preflight.plan import make_plan, open_tokenizer
from seatrial_quantizer.preflight.repo import inspect_repo, refuse_changed
from seatrial_quantizer.request import QuantizeRequest
from seatrial_quantizer.writing.uploads import TRIES


def measure_artifact(request: QuantizeRequest) -> FidelityResult:
    reuse_buffers()
    repo = inspect_repo(request).with_pickles_listed(read_pickle)
    refuse_changed(repo, request)
    plan = make_plan(repo, request)
    artifact = ChunkedFiles(S3Files(Store(load(StoreSettings), TRIES), request.destination))
    ids = held_out_windows(open_tokenizer(plan.config, fetch_companions(repo)), plan)
    unmerged = {}
    if repo.adapter and not request.merge_adapter:
        adapter = prefetched(repo.adapter)
        unmerged = {name: tensors_of(adapter, change) for name, change in repo.changes().items()}
    return measure(artifact, plan, ids, choose_device(request.device), report_step, unmerged)


if __name__ == "__main__":
    run_as_job("fidelity-job", QuantizeRequest, measure_artifact)
