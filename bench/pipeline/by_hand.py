"""From a repo's name to a reply in one script: the Hub client, llm-compressor, S3 and transformers."""

from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, CompressedTensorsConfig

from bench.quantize.child import timed
from bench.quantize.peer import hub_to_s3, s3_client


def _run(order: dict[str, Any]) -> None:
    hub_to_s3(order)
    s3 = s3_client()
    (bucket, _, prefix) = order["destination"].removeprefix("s3://").partition("/")
    (folder := Path(order["scratch"]) / "served").mkdir()
    for each in s3.list_objects_v2(Bucket=bucket, Prefix=prefix)["Contents"]:
        s3.download_file(bucket, each["Key"], str(folder / each["Key"].removeprefix(prefix)))
    expanded = CompressedTensorsConfig(dequantize=True)
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32, quantization_config=expanded)
    prompt = AutoTokenizer.from_pretrained(folder)("You: Hello!\nBot:", return_tensors="pt")
    model.generate(**prompt, min_new_tokens=16, max_new_tokens=16)


if __name__ == "__main__":
    timed(_run)
