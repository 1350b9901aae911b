"""Seatrial, in a process of its own."""

from typing import Any

from transformers import AutoTokenizer, GPT2Tokenizer, LlamaForCausalLM  # noqa: F401 - they load lazily.

import seatrial_quantizer.writing.convert  # noqa: F401
from bench.quantize.child import timed
from seatrial_quantizer.job import quantize_repo
from seatrial_quantizer.request import QuantizeRequest


def _run(options: dict[str, Any]) -> None:
    quantize_repo(QuantizeRequest(**options), lambda _: None)


if __name__ == "__main__":
    timed(_run)
