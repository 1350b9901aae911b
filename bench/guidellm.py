"""`seatrial profile` and GuideLLM, each measuring the same real predictor. It needs an idle machine."""

import json
import os
import subprocess
import tempfile
from pathlib import Path

from bench.checkpoints import SMALL, downloaded
from bench.predictors import served
from bench.tables import heading, row
from tests.support.artifacts import quantize
from tests.support.stack import seatrial

GUIDELLM = Path(__file__).parent.parent / ".venv-guidellm" / "bin" / "guidellm"
SIZES = (2, 8)
SAMPLES = 48
INPUT = 128
OUTPUT = 16
_TEMPLATE_TOKENS = 30
"""What SmolLM2's chat template adds to GuideLLM's text."""


def ours(url: str, size: int) -> tuple[float, float, float]:
    """Through OpenAI's route and with one candidate, which is all that GuideLLM can ask for."""
    lengths = ("--input-tokens", INPUT, "--output-tokens", OUTPUT, "--best-of", 1)
    result = json.loads(
        seatrial("profile", f"{url}/v1", "--batch-sizes", size, "--samples", SAMPLES, *lengths, "--json").stdout
    )
    return result["input_tokens"], result["latencies"][0]["throughput"], result["latencies"][0]["latency_mean"]


def theirs(url: str, size: int, model: Path) -> tuple[float, float, float]:
    options = {
        "backend": f"kind=openai_http,target={url},validate_backend=false,stream=false",
        "profile": f"kind=concurrent,streams={size}",
        "constraint": f"kind=max_requests,count={SAMPLES}",
        "tokenizer": f"kind=huggingface_auto,model={model}",
        "data": f"kind=synthetic_text,prompt_tokens={INPUT - _TEMPLATE_TOKENS},output_tokens={OUTPUT}",
        "seed": f"kind=static,value={size}",
        "output": f"kind=json,path={(report := model.parent / f'{size}.json')}",
    }
    command = [GUIDELLM, "run", "--disable-console", *(f"--{name}={value}" for name, value in options.items())]
    subprocess.run(
        command, env={**os.environ, "HF_HUB_OFFLINE": "1"}, cwd=model.parent, check=True, capture_output=True
    )
    metrics = json.loads(report.read_text())["benchmarks"][0]["metrics"]
    tokens, rate, latency = (
        metrics[name]["successful"]["mean"] for name in ("prompt_token_count", "requests_per_second", "request_latency")
    )
    return tokens, rate, latency


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        quantize(downloaded(SMALL, Path(scratch) / "source"), artifact := Path(scratch) / "model")
        heading(
            f"{SAMPLES} requests of {OUTPUT} new tokens",
            "Batch size",
            "Measured by",
            "Tokens in",
            "Requests/s",
            "Mean s",
        )
        # GuideLLM's workers keep a core busy, so the predictor gets one of its own.
        first, *others = os.sched_getaffinity(0)
        os.sched_setaffinity(0, [first])
        with served(artifact, threads=1) as predictor:
            os.sched_setaffinity(0, others)
            for batch in SIZES:
                for name, (taken, *figures) in (
                    ("Seatrial", ours(predictor.url, batch)),
                    ("GuideLLM", theirs(predictor.url, batch, artifact)),
                ):
                    row(batch, name, round(taken), *(f"{figure:.2f}" for figure in figures))
