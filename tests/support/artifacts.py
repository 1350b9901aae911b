"""Makes artifacts, and reads them with transformers and compressed-tensors, which share no code with the quantizer."""

import json
import warnings

import torch
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM, CompressedTensorsConfig

from seatrial_models import fp4
from seatrial_models.schemes import quantize_rows
from seatrial_quantizer.job import quantize_repo
from seatrial_quantizer.request import QuantizeRequest

TOKENS = torch.randint(2, 258, (2, 48), generator=torch.Generator().manual_seed(0))


def quantize(source, destination, profile="s0", on_step=lambda _: None, **options):
    return quantize_repo(
        QuantizeRequest(source=str(source), destination=str(destination), profile=profile, **options), on_step
    )


def tensors_for(weight, scheme):
    tensors = {**quantize_rows(weight, scheme), "weight_shape": torch.tensor(weight.shape)}
    scales = tensors["weight_scale"]
    return tensors | (fp4.stored_scales(scales, fp4.divisor_for([scales])) if scheme.is_fp4 else {})


def load(folder, kind=AutoModelForCausalLM, dequantize=True):
    quantized = dequantize and "quantization_config" in json.loads((folder / "config.json").read_text())
    options = {"quantization_config": CompressedTensorsConfig(dequantize=True)} if quantized else {}
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "You passed `quantization_config`")
        model, report = kind.from_pretrained(folder, dtype=torch.float32, output_loading_info=True, **options)
    assert not any(report.values()), report
    return model


@torch.no_grad()
def logits(model, tokens=TOKENS):
    return model(input_ids=tokens).logits


def error(given, reference):
    """Relative to the reference's size. Unrelated weights give 1.4."""
    return float((given - reference).norm() / reference.norm())


def tensors_in(folder):
    return {name: each for shard in folder.glob("model*.safetensors") for name, each in load_file(shard).items()}


def same_tensors(first, second):
    ours, theirs = tensors_in(first), tensors_in(second)
    as_bytes = lambda tensor: tensor.flatten().view(torch.uint8)  # noqa: E731
    return ours.keys() == theirs.keys() and all(torch.equal(as_bytes(ours[n]), as_bytes(theirs[n])) for n in ours)


def configure(folder, name="config.json", **changes):
    (folder / name).write_text(json.dumps({**json.loads((folder / name).read_text()), **changes}))


def rewrite(folder, change):
    save_file(change(load_file(folder / "model.safetensors")), folder / "model.safetensors")


def pickle_weights(folder, change=lambda tensors: tensors, **options):
    torch.save(change(load_file(folder / "model.safetensors")), folder / "pytorch_model.bin", **options)
    (folder / "model.safetensors").unlink()
