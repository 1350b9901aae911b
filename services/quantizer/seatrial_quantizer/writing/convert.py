"""Writes the artifact: shards, their index, the config, the companions, and the manifest last."""

import math
from collections import defaultdict
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import torch
from torch import Tensor

from seatrial_common.contract.manifest import FIDELITY_NAME, MANIFEST_NAME, Manifest
from seatrial_common.contract.results import QuantizeResult
from seatrial_common.errors import SubmissionError
from seatrial_common.process.reports import StepSink
from seatrial_models.layout import CONFIG
from seatrial_models.loading import choose_device
from seatrial_quantizer.blockwise.calibration import calibrate, calibrated_entries
from seatrial_quantizer.blockwise.fidelity import held_out_windows, measure
from seatrial_quantizer.blockwise.samples import calibration_samples
from seatrial_quantizer.preflight.companions import fetch_companions
from seatrial_quantizer.preflight.plan import (
    Entry,
    Plan,
    make_plan,
    notes_on_tokenizer,
    open_tokenizer,
)
from seatrial_quantizer.preflight.repo import Repo, refuse_changed
from seatrial_quantizer.preflight.selection import INDEX
from seatrial_quantizer.request import QuantizeRequest
from seatrial_quantizer.writing.destinations import Destination, open_destination
from seatrial_quantizer.writing.outputs import as_json, write_file
from seatrial_quantizer.writing.progress import ProgressMeter
from seatrial_quantizer.writing.rounding import round_slices
from seatrial_quantizer.writing.shards import Shards


def convert(request: QuantizeRequest, repo: Repo, on_step: StepSink) -> QuantizeResult:
    device = choose_device(request.device)
    with ThreadPoolExecutor(1) as pool:
        fetching = pool.submit(fetch_companions, repo)
        plan = make_plan(repo, request)
        companions = fetching.result()
    calibration, held_out, notes = _sequences(request, plan, companions)
    fidelity = None
    with open_destination(request.destination) as destination:
        shards = _write_weights(request, plan, calibration, device, destination, on_step)
        config = repo.files.read_file(CONFIG) if plan.config == repo.config else as_json(plan.config)
        small = {**companions, CONFIG: config, INDEX: as_json(shards.index)}
        files = shards.files | {name: write_file(destination, name, data) for name, data in small.items()}
        artifact = destination.flush()
        if held_out is not None:
            try:
                fidelity = measure(artifact, plan, held_out, device, on_step)
                write_file(destination, FIDELITY_NAME, as_json(fidelity.model_dump(mode="json")))
            except SubmissionError as error:
                notes.append(f"Fidelity was not measured. {error.message}")
            destination.flush()
        refuse_changed(repo, request)
        provenance = {
            **repo.origin,
            "profile": request.profile,
            "group_size": plan.group_size,
            "calibrated": calibration is not None,
        }
        manifest = Manifest.model_validate({**provenance, "files": files})
        write_file(destination, MANIFEST_NAME, as_json(manifest.model_dump(mode="json")))
    sizes = {"source_bytes": repo.weight_bytes, "bytes": sum(entry.size for entry in shards.files.values())}
    sizes["parameters"] = sum(math.prod(entry.slot.shape) for entry in plan.entries)
    details = {"unquantized": plan.unquantized, "notes": notes, "fidelity": fidelity}
    details["model_type"] = plan.config["model_type"]
    return QuantizeResult.model_validate({"artifact_uri": destination.uri, **provenance, **sizes, **details})


def _sequences(
    request: QuantizeRequest, plan: Plan, companions: Mapping[str, bytes]
) -> tuple[Tensor | None, Tensor | None, list[str]]:
    """Return the token sequences for calibration and for fidelity, and the notes.

    This is a function of its own so that the tokenizer is freed before the weights are read.
    """
    tokenizer = open_tokenizer(plan.config, companions)
    notes = [*plan.notes, *notes_on_tokenizer(tokenizer, plan.model)]
    calibration = None
    if request.calibrate and calibrated_entries(plan):
        calibration, text_notes = calibration_samples(request, tokenizer, plan.model)
        notes += text_notes
    return calibration, held_out_windows(tokenizer, plan) if request.fidelity else None, notes


def _write_weights(
    request: QuantizeRequest,
    plan: Plan,
    calibration: Tensor | None,
    device: torch.device,
    destination: Destination,
    on_step: StepSink,
) -> Shards:
    solved = [] if calibration is None else calibrated_entries(plan)
    plain = _in_reading_order(set(plan.entries) - set(solved))
    shards = Shards([*plain, *solved], request.shard_bytes, destination)
    meter = ProgressMeter("Copying" if solved else "Quantizing", plain, on_step)
    with closing(round_slices(plan.source, plain, device)) as pieces:
        for piece, tensors in pieces:
            shards.write(piece.entry, tensors, piece.last)
            meter.add(piece.stored.size, piece.last)
    if calibration is not None:
        meter = ProgressMeter("Calibrating", solved, on_step, "calibration")

        def write_entry(entry: Entry, tensors: Mapping[str, Tensor]) -> None:
            shards.write(entry, tensors, last=True)
            meter.add(entry.stored.size, 1)

        calibrate(plan, calibration, device, write_entry)
    return shards


def _in_reading_order(entries: set[Entry]) -> list[Entry]:
    """Sort entries as they lie in the source, but keep together the layers that share an NVFP4 global scale."""
    together = defaultdict[object, list[Entry]](list)
    for entry in sorted(entries, key=lambda entry: (entry.stored.position, entry.stored.offset, entry.slot.name)):
        together[entry.divisor or entry].append(entry)
    return [entry for each in together.values() for entry in each]
