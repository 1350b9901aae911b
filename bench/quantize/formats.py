"""NVFP4, FP8 in blocks and W8A8, beside llm-compressor's. transformers reads each, and simulates its activations."""

import shutil
from functools import partial
from pathlib import Path
from typing import Any

import torch
from transformers import AutoTokenizer

from bench.quantize.runs import run
from bench.quantize.speed import median, to_s3
from bench.tables import heading, row
from seatrial_quantizer import texts
from seatrial_quantizer.blockwise.forward import windows
from seatrial_quantizer.request import QuantizeRequest
from tests.support.artifacts import load, logits
from tests.support.hub import Hub

PRESETS = {"nvfp4": "NVFP4A16", "fp8_block": "FP8_BLOCK", "w8a8": "W8A8"}
_PEERS_RECIPES: dict[str, dict[str, Any]] = {"nvfp4": {"damping": 0.2}, "w8a8": {"damping": 0.01, "smoothing": 0.8}}


def speed(name: str, source: Path) -> None:
    heading("Hub to S3", "Model", "Profile", "Seatrial s", "MiB", "llm-compressor s", "MiB", "Times faster")
    with Hub() as hub:
        hub.repos["bench/model"] = source
        for profile, preset in PRESETS.items():
            ours, peer = (
                median(partial(to_s3, side, "bench/model", {"HF_ENDPOINT": hub.url}, scheme=scheme))
                for side, scheme in (("ours", {"profile": profile}), ("peer", {"preset": preset}))
            )
            sides = ours["seconds"], round(ours["mib"]), peer["seconds"], round(peer["mib"])
            row(name, profile, *sides, f"{peer['seconds'] / ours['seconds']:.2f}")


def quality(name: str, source: Path, profiles: list[str], scratch: Path) -> None:
    model = load(source)
    tokenizer = AutoTokenizer.from_pretrained(source)
    held_out = windows(texts.held_out(), tokenizer, model, texts.FIDELITY_TOKENS)
    ids = windows(texts.calibration(None), tokenizer, model, QuantizeRequest.model_fields["calibration_tokens"].default)
    reference = logits(model, held_out).log_softmax(-1)
    del model

    def divergence(side: str, **options: object) -> str:
        shutil.rmtree(out := scratch / "out", ignore_errors=True)
        run(side, None, source=source, destination=out, **options)
        weights_only = "NVFP4" in str(options).upper()
        given = logits(load(out, dequantize=weights_only), held_out).log_softmax(-1)
        return f"{torch.kl_div(given, reference, 0, log_target=True).sum(-1).mean():.4f}"

    heading("KL from the source", "Model", "Profile", "Rounded", "llm-compressor's", "Calibrated", "llm-compressor's")
    for profile in profiles:
        figures = [divergence("ours", profile=profile), divergence("peer", preset=PRESETS[profile])]
        if recipe := _PEERS_RECIPES.get(profile):
            figures.append(divergence("ours", profile=profile, calibrate=True))
            figures.append(divergence("peer", preset=PRESETS[profile], ids=ids.tolist(), **recipe))
        row(name, profile, *figures, *[""] * (4 - len(figures)))
