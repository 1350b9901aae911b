"""Writes the artifact: shards, their index, the config, the companions, and the manifest last."""

import json
import shutil
from collections.abc import Iterator
from pathlib import Path

from safetensors.torch import save_file
from torch import Tensor

from seatrial_common.contract.manifest import MANIFEST_NAME, FileEntry, Manifest
from seatrial_common.contract.results import QuantizeResult
from seatrial_common.reports import StepSink
from seatrial_models.digests import entry_of
from seatrial_models.loading import best_device, build_config, load_tokenizer, read_json, without_code
from seatrial_models.schemes import quantization_config, quantize
from seatrial_quantizer.checkpoint import fetch_weights, list_tensors
from seatrial_quantizer.destinations import Destination
from seatrial_quantizer.order import Order
from seatrial_quantizer.plan import Plan, already_quantized, make_plan, skeleton
from seatrial_quantizer.selection import CONFIG, INDEX, Selection

_STEPS = 20


def convert(
    order: Order, selection: Selection, destination: Destination, scratch: Path, on_step: StepSink
) -> QuantizeResult:
    source, downloads, out = selection.source, scratch / "source", scratch / "artifact"
    out.mkdir()
    for name in (CONFIG, *selection.companions):
        shutil.copyfile(source.fetch(name, downloads), out / name)
    saved = read_json(out / CONFIG)
    if saved.get("quantization_config"):
        raise already_quantized("config.json has a quantization_config")
    model = skeleton(build_config(saved))
    load_tokenizer(out)

    weights = fetch_weights(source, downloads, on_step)
    plan = make_plan(model, list_tensors(weights), order.profile, order.group_size)
    config = without_code(saved)
    if plan.scheme:
        config["quantization_config"] = quantization_config(plan.scheme, list(plan.ignore))
    if config != saved:
        (out / CONFIG).write_text(json.dumps(config, indent=2) + "\n")

    files: dict[str, FileEntry] = {}
    for path in _write_files(plan, out, order.shard_bytes, on_step):
        files[path.name] = entry_of(path)
        destination.take(path)
    group_size = plan.scheme.group_size if plan.scheme else None
    manifest = Manifest(
        source=source.repo, commit=source.commit, profile=order.profile, group_size=group_size, files=files
    )
    (out / MANIFEST_NAME).write_text(manifest.model_dump_json(indent=2) + "\n", encoding="utf-8")
    destination.take(out / MANIFEST_NAME)
    return QuantizeResult(
        artifact_uri=destination.uri,
        commit=source.commit,
        profile=order.profile,
        group_size=group_size,
        source_bytes=sum(path.stat().st_size for path in weights),
        bytes=sum(entry.size for name, entry in files.items() if name.endswith(".safetensors")),
        unquantized=list(plan.unquantized),
    )


def _write_files(plan: Plan, out: Path, shard_bytes: int, on_step: StepSink) -> Iterator[Path]:
    """Yields each file as it is ready, so that one shard at a time is in memory and on disk."""
    shards = _split(plan, shard_bytes)
    weight_map: dict[str, str] = {}
    done = total_size = 0
    for number, names in enumerate(shards, 1):
        tensors: dict[str, Tensor] = {}
        for name in names:
            if done % max(1, len(plan.tensors) // _STEPS) == 0:
                on_step("Quantizing", done, len(plan.tensors))
            tensors.update(_converted(plan, name))
            done += 1
        path = out / f"model-{number:05}-of-{len(shards):05}.safetensors"
        save_file(tensors, path, metadata={"format": "pt"})
        weight_map.update(dict.fromkeys(tensors, path.name))
        total_size += sum(tensor.nbytes for tensor in tensors.values())
        on_step("Storing shards", number - 1, len(shards))
        yield path
    (out / INDEX).write_text(json.dumps({"metadata": {"total_size": total_size}, "weight_map": weight_map}, indent=2))
    yield from sorted(out.iterdir())


def _converted(plan: Plan, name: str) -> dict[str, Tensor]:
    tensor = plan.tensors[name].read()
    if plan.scheme is None or name not in plan.quantized:
        return {name: tensor}
    parts = quantize(tensor.to(best_device()), plan.scheme)
    return {name.removesuffix("weight") + suffix: part.cpu() for suffix, part in parts.items()}


def _split(plan: Plan, shard_bytes: int) -> list[list[str]]:
    shards: list[list[str]] = []
    room = 0
    for name, tensor in plan.tensors.items():
        if tensor.size > room or not shards:
            shards.append([])
            room = shard_bytes
        shards[-1].append(name)
        room -= tensor.size
    return shards
