"""What calibration gains and costs. transformers with compressed-tensors reads every artifact."""

import argparse
import inspect
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from transformers import AutoTokenizer

from bench.quantize.runs import ROOT, run
from bench.tables import heading, row
from seatrial_quantizer import texts
from seatrial_quantizer.blockwise.forward import windows
from seatrial_quantizer.preflight.checks import run_preflight
from seatrial_quantizer.request import QuantizeRequest
from tests.support.artifacts import load, logits

PEER_SETTINGS = [
    ("memoryless_minmax", None, 0.01),
    ("imatrix_mse", 3, 0.2),
    ("imatrix_mse", 2, 0.2),
]
"""Its way of choosing scales, the power of the error in that, and its damping. The first is its default."""


def against_rounding_and_the_peer(source: Path, scratch: Path) -> None:
    model = load(source)
    tokenizer = AutoTokenizer.from_pretrained(source)
    out = scratch / "out"
    held_out = {"chat": texts.held_out(), "code": inspect.getsource(argparse), "law": (ROOT / "LICENSE").read_text()}
    batches = [windows(text, tokenizer, model, texts.FIDELITY_TOKENS) for text in held_out.values()]
    references = [logits(model, ids).log_softmax(-1) for ids in batches]
    ids = windows(texts.calibration(None), tokenizer, model, QuantizeRequest.model_fields["calibration_tokens"].default)
    heading(f"KL at group 64; {ids.numel()} calibration tokens", "Profile", "Method", *held_out, "Seconds", "MiB")
    for profile in ("q4", "q4z"):
        methods: list[tuple[str, str, dict[str, Any]]] = [("rounding", "ours", {})]
        methods.append(("calibrated", "ours", {"calibrate": True}))
        for observer, norm, damping in PEER_SETTINGS:
            options = {"ids": ids.tolist(), "observer": observer, "norm": norm, "damping": damping}
            methods.append((f"llm-compressor, {observer}{f' ^{norm}' if norm else ''}, {damping}", "peer", options))
        for name, side, options in methods:
            shutil.rmtree(out, ignore_errors=True)
            cost = run(side, source=source, destination=out, profile=profile, group_size=64, **options)
            quantized = load(out)
            divergences = [_kl(logits(quantized, it), theirs) for it, theirs in zip(batches, references, strict=True)]
            row(profile, name, *divergences, round(cost["seconds"]), round(cost["mib"]))


def costs(folders: Mapping[str, Path], scratch: Path) -> None:
    heading("Folder to folder, q4", "Model", "With", "Seconds", "MiB", "Estimated MiB")
    for name, folder in folders.items():
        for option in ("fidelity", "calibrate"):
            shutil.rmtree(scratch / "out", ignore_errors=True)
            options = {"source": str(folder), "destination": str(scratch / "out"), "profile": "q4", option: True}
            cost = run("ours", None, **options)
            estimates = run_preflight(QuantizeRequest.model_validate(options))
            estimate = estimates.fidelity_memory if option == "fidelity" else estimates.quantize_memory
            row(name, option, round(cost["seconds"]), round(cost["mib"]), estimate // 2**20)


def _kl(given: torch.Tensor, reference: torch.Tensor) -> str:
    return f"{(reference.exp() * (reference - given.log_softmax(-1))).sum(-1).mean():.3f}"
