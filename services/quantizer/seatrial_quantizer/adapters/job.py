"""The job that stores an adapter which is served unmerged, in the one form that both engines take.

That is peft's own, in safetensors, with one rank throughout and every scale multiplied into B.
"""

import numpy as np
from safetensors.numpy import save

from seatrial_common.contract.manifest import ADAPTER_CONFIG, ADAPTER_WEIGHTS, MANIFEST_NAME, Manifest
from seatrial_common.contract.profiles import Profile
from seatrial_common.contract.results import QuantizeResult
from seatrial_common.process.reports import Step, StepSink, report_step, run_as_job
from seatrial_models.configs import without_code
from seatrial_models.layout import CONFIG
from seatrial_quantizer.adapters.factors import factors_of, prefetched
from seatrial_quantizer.preflight.companions import fetch_companions
from seatrial_quantizer.preflight.job import list_pickle
from seatrial_quantizer.preflight.repo import inspect_repo, refuse_changed, text_settings
from seatrial_quantizer.request import QuantizeRequest
from seatrial_quantizer.writing.destinations import open_destination
from seatrial_quantizer.writing.outputs import as_json, write_file


def store_adapter(request: QuantizeRequest, on_step: StepSink) -> QuantizeResult:
    on_step(Step(message="Storing the adapter", phase="adapter"))
    repo = inspect_repo(request).with_pickles_listed(list_pickle)
    assert repo.adapter is not None
    adapter = prefetched(repo.adapter)
    changes = repo.changes()
    rank = max(change.rank for change in changes.values())
    tensors = {}
    for name, change in changes.items():
        down, up = factors_of(adapter, change)
        layer = f"base_model.model.{name.removesuffix('.weight')}"
        tensors[f"{layer}.lora_A.weight"] = np.pad(down, [(0, rank - change.rank), (0, 0)])
        tensors[f"{layer}.lora_B.weight"] = np.pad(up, [(0, 0), (0, rank - change.rank)])
    config = {"peft_type": "LORA", "task_type": "CAUSAL_LM", "r": rank, "lora_alpha": rank}
    config["target_modules"] = sorted({name.split(".")[-2] for name in changes})
    contents = {ADAPTER_WEIGHTS: save(tensors), ADAPTER_CONFIG: as_json(config)}
    if repo.adapter.companions:
        contents |= {**fetch_companions(repo), CONFIG: as_json(without_code(text_settings(repo.config)))}
    with open_destination(request.destination) as destination:
        files = {name: write_file(destination, name, data) for name, data in contents.items()}
        destination.flush()
        refuse_changed(repo, request)
        provenance = {**repo.origin, "profile": Profile.NONE, "group_size": None}
        write_file(
            destination, MANIFEST_NAME, as_json(Manifest.model_validate({**provenance, "files": files}).model_dump())
        )
    sizes = {"source_bytes": adapter.files.size(adapter.weights), "bytes": files[ADAPTER_WEIGHTS].size}
    return QuantizeResult.model_validate({"artifact_uri": destination.uri, **provenance, **sizes})


if __name__ == "__main__":
    run_as_job("adapter-job", QuantizeRequest, lambda request: store_adapter(request, report_step))
