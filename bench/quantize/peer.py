"""llm-compressor, in an environment of its own."""

import os
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import boto3
import torch
from botocore.config import Config
from compressed_tensors.quantization import QuantizationArgs, QuantizationScheme, preset_name_to_scheme
from datasets import Dataset
from huggingface_hub import hf_hub_download, list_repo_files
from llmcompressor import model_free_ptq, oneshot
from llmcompressor.modifiers.gptq import GPTQModifier
from llmcompressor.modifiers.transform.smoothquant import SmoothQuantModifier
from transformers import AutoModelForCausalLM, AutoTokenizer, LlamaForCausalLM  # noqa: F401 - it loads lazily.

from bench.quantize.child import timed


def _scheme(request: dict[str, Any], **more: Any) -> Any:
    if "preset" in request:
        return preset_name_to_scheme(request["preset"], ["Linear"])
    shape = {"strategy": "group", "group_size": request["group_size"], "symmetric": request["profile"] == "q4"}
    return QuantizationScheme(targets=["Linear"], weights=QuantizationArgs(num_bits=4, type="int", **shape, **more))


def s3_client() -> Any:
    return boto3.client(
        "s3",
        "us-east-1",
        endpoint_url=os.environ["SEATRIAL_S3_ENDPOINT"],
        aws_access_key_id=os.environ["SEATRIAL_S3_ACCESS_KEY"],
        aws_secret_access_key=os.environ["SEATRIAL_S3_SECRET_KEY"],
        config=Config(request_checksum_calculation="when_required", s3={"addressing_style": "path"}),
    )


def hub_to_s3(request: dict[str, Any]) -> dict[str, float]:
    s3 = s3_client()
    bucket, _, prefix = request["destination"].removeprefix("s3://").partition("/")
    scratch = Path(request["scratch"])
    started = time.perf_counter()
    wanted = (".safetensors", ".json", ".txt", ".jinja")
    names = [name for name in list_repo_files(request["source"]) if name.endswith(wanted) and "/" not in name]
    with ThreadPoolExecutor(8) as pool:  # As `snapshot_download` does, but that needs a listing by commit.
        list(pool.map(lambda name: hf_hub_download(request["source"], name, local_dir=scratch / "in"), names))
    downloaded = time.perf_counter()
    _round({**request, "source": scratch / "in", "destination": scratch / "out"})
    quantized = time.perf_counter()
    with ThreadPoolExecutor(4) as pool:
        paths = [path for path in (scratch / "out").iterdir() if path.is_file()]
        list(pool.map(lambda path: s3.upload_file(str(path), bucket, prefix + path.name), paths))
    legs = downloaded - started, quantized - downloaded, time.perf_counter() - quantized
    return dict(zip(("download", "quantize", "upload"), legs, strict=True))


def _round(request: dict[str, Any]) -> None:
    model_free_ptq(request["source"], request["destination"], _scheme(request), ignore=["lm_head", "re:.*embed_tokens"])


def _gptq(request: dict[str, Any]) -> None:
    """In float32, which is its faster precision on a CPU."""
    model = AutoModelForCausalLM.from_pretrained(request["source"], dtype=torch.float32)
    scheme = _scheme(
        request, observer=request.get("observer"), observer_kwargs={"norm": it} if (it := request.get("norm")) else {}
    )
    options = {"ignore": ["lm_head"], "dampening_frac": request["damping"], "actorder": "static"}
    recipe = [GPTQModifier(config_groups={"group_0": scheme}, **options)]
    if strength := request.get("smoothing"):
        recipe.insert(0, SmoothQuantModifier(smoothing_strength=strength))
    text = Dataset.from_dict(
        {"input_ids": request["ids"], "attention_mask": [[1] * len(row) for row in request["ids"]]}
    )
    sizes = {"num_calibration_samples": len(text), "batch_size": len(text)}
    with tempfile.TemporaryDirectory() as logs:
        tokenizer = AutoTokenizer.from_pretrained(request["source"])
        oneshot(model=model, tokenizer=tokenizer, dataset=text, recipe=recipe, log_dir=logs, **sizes)
    model.save_pretrained(request["destination"], save_compressed=True)


if __name__ == "__main__":
    timed(lambda request: (_gptq if "ids" in request else hub_to_s3 if "scratch" in request else _round)(request))
