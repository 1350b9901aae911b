"""Corrects the settings in a config that no longer describe its weights, as training and earlier saves leave them."""

from collections.abc import Mapping

import torch
from transformers import PreTrainedModel

from seatrial_models.configs import Json, without_code
from seatrial_models.files import Files
from seatrial_quantizer.preflight.architecture import Slot
from seatrial_quantizer.preflight.checkpoint import read, slices
from seatrial_quantizer.preflight.encodings import DESCRIPTIONS
from seatrial_quantizer.preflight.headers import StoredTensor
from seatrial_quantizer.preflight.repo import Repo


def corrected(config: Json, repo: Repo) -> tuple[Json, list[str]]:
    """Return the artifact's config, and notes on how it differs from the repo's."""
    notes = []
    if repo.encoded:
        kinds = " and ".join(sorted({"MXFP4" if each.is_fp4 else "FP8" for each in repo.encoded}))
        notes.append(f"The source is in {kinds}. Its weights were expanded first, and fidelity is measured from those.")
    elif repo.description:
        notes.append("config.json has a quantization_config, but the weights are not quantized. It was dropped.")
    config = {key: value for key, value in config.items() if key not in DESCRIPTIONS}
    if config.get("use_cache") is False:
        config["use_cache"] = True
        notes.append("config.json has use_cache off, as gradient checkpointing leaves it. It was turned on.")
    if code := sorted(repo.config.keys() - without_code(repo.config).keys()):
        notes.append(f"config.json has {', '.join(code)}, which can name code. It was dropped.")
    named = repo.config.get("architectures")
    if named and named != config["architectures"] and config["model_type"] == repo.config["model_type"]:
        notes.append(f"config.json names the class {named[0]}. The artifact names {config['architectures'][0]}.")
    return config, notes


def compare_tied_tensors(
    model: PreTrainedModel, matched: Mapping[Slot, StoredTensor], source: Files
) -> tuple[list[Slot], bool]:
    """Compare tied tensors that were saved twice. Return the exact copies, and whether any pair differs.

    vLLM goes by the config alone, and would use the embeddings in place of a head that was trained separately.
    """
    by_parameter = {slot.parameter: slot for slot in matched}
    pairs = [
        (by_parameter[name], by_parameter[tied_to])
        for name, tied_to in model.all_tied_weights_keys.items()
        if name in by_parameter
    ]
    copies = [copy for copy, original in pairs if _same(source, matched[copy], matched[original])]
    return copies, len(copies) < len(pairs)


def _same(source: Files, first: StoredTensor, second: StoredTensor) -> bool:
    if first.dtype != second.dtype or first.strides or second.strides:
        return False
    return all(
        torch.equal(read(source, a), read(source, b)) for a, b in zip(slices(first), slices(second), strict=True)
    )
