"""Prints the serving tables of docs/reference/benchmarks.md. It needs an idle machine."""

import argparse
import json
import random
import shutil
import tempfile
import time
from functools import partial
from itertools import product
from pathlib import Path
from statistics import fmean, median
from typing import Any

import httpx2
import torch

from bench.checkpoints import LARGE, SMALL, downloaded
from bench.predictors import THREADS, served
from bench.serve import llama_cpp, machine
from bench.tables import heading, row
from seatrial_common.contract.generation import GenerationParams
from seatrial_models.loading import build_config, load_tokenizer, read_json
from seatrial_models.tensors import Tensors
from seatrial_predictor.engines.embedded.decoder import Decoder
from seatrial_predictor.engines.embedded.model import PROMPT, Feed
from seatrial_predictor.engines.embedded.prefix_cache import PrefixCache
from seatrial_predictor.engines.port import GenerationRequest
from seatrial_quantizer import texts
from tests.support.artifacts import load, logits, quantize

PARTS = ("speed", "transformers", "ceilings", "turns", "limit", "memory", "divergence")
WIDTHS = {"q4": "Q4_0", "s0": "Q8_0"}
WORKLOADS = {"1024 in, best of 8": (1024, 8), "128 in, one sample": (128, 1)}
TOKENS = 64
LONG_SECONDS = 5
"""A run of this length evens out the noise by itself."""
QUICK_SECONDS = 2
TRIAL_LAYERS = 4
"""Unless a run is quick, llama.cpp's settings are ranked on the same workload with only so many of the layers."""
MODELS = llama_cpp.FOLDER / "models"
"""The models and their conversions are kept here. Delete it to measure a change in the quantizer."""
WORDS = [word for word in texts.held_out().split() if word.isalpha()]


def artifact(source: Path, profile: str) -> Path:
    """At group 32, q4 has the 4.5 bits a weight of Q4_0."""
    if not (folder := source.with_name(f"{source.name}-{profile}")).exists():
        with tempfile.TemporaryDirectory(dir=MODELS) as scratch:
            quantize(source, unfinished := Path(scratch) / "out", profile, group_size=32 if profile == "q4" else None)
            unfinished.rename(folder)
    return folder


def predict(url: str, messages: list[str], no_cache: bool = True, **params: int) -> tuple[float, dict[str, Any]]:
    history = [{"sender": "Bot" if turn % 2 else "user", "message": text} for turn, text in enumerate(messages)]
    body = {"chat_history": history, "generation_params": params, "ignore_eos": True, "no_cache": no_cache}
    started = time.perf_counter()
    answer = HTTP.post(f"{url}/predict", json=body).raise_for_status().json()
    return time.perf_counter() - started, answer["usage"]


def prose(words: int) -> str:
    return " ".join(random.choices(WORDS, k=words))


def ours(url: str, prompt: int, candidates: int) -> float:
    seconds, usage = predict(url, [prose(prompt)], max_input_tokens=prompt, best_of=candidates)
    assert (usage["prompt_tokens"], usage["completion_tokens"]) == (prompt, candidates * TOKENS)
    return seconds


def speed(sources: list[Path]) -> None:
    llama_cpp.build()
    heading(f"{TOKENS} new tokens", "Model", "Profile", "Workload", "Seatrial s", "llama.cpp s", "Times faster")
    for source, (profile, kind) in product(sources, WIDTHS.items()):
        whole, shallow = (llama_cpp.convert(source, kind, layers) for layers in (None, TRIAL_LAYERS))
        with served(artifact(source, profile)) as predictor:
            is_quick = ours(predictor.url, 128, 1) < QUICK_SECONDS
            for name, (prompt, candidates) in WORKLOADS.items():
                mine = partial(ours, predictor.url, prompt, candidates)
                theirs = partial(llama_cpp.seconds, prompt, candidates, TOKENS, THREADS)
                trial = whole if is_quick and candidates == 1 else shallow
                finalists = sorted(llama_cpp.SETTINGS, key=partial(theirs, trial))[:2]
                # They take turns, so that whatever else slows the machine slows both.
                runs = [(mine(), theirs(whole, settings), settings) for settings in finalists]
                own = min(seconds for seconds, _, _ in runs)
                peer, best = min(run[1:] for run in runs)
                if own < LONG_SECONDS:
                    own, peer = map(median, zip(*[(mine(), theirs(whole, best)) for _ in range(3)], strict=True))
                row(source.name, profile, name, f"{own:.2f}", f"{peer:.2f} ({' '.join(best)})", f"{peer / own:.2f}")


def transformers(sources: list[Path]) -> None:
    heading("1024 in, best of 8", "Model", "Profile", "Seatrial s", "transformers s", "Times faster")
    model = load(source := sources[0])  # The larger would take ten minutes.
    started = time.perf_counter()
    sampling = {"do_sample": True, "top_k": 40, "num_return_sequences": 8}
    model.generate(torch.randint(100, 9000, (1, 1024)), min_new_tokens=TOKENS, max_new_tokens=TOKENS, **sampling)
    slow = time.perf_counter() - started
    for profile in WIDTHS:
        with served(artifact(source, profile)) as predictor:
            own = median(ours(predictor.url, 1024, 8) for _ in range(3))
        row(source.name, profile, f"{own:.2f}", slow, slow / own)


def ceilings(sources: list[Path]) -> None:
    """One sample after 128 tokens. Each new token reads every weight, and each of the prompt's multiplies by them."""
    bandwidth, multiply_adds = machine.bandwidth(), machine.multiply_adds()
    title = f"The machine reads {bandwidth / 1e9:.1f} GB, and does {multiply_adds / 1e9:.0f} G multiply-adds, a second"
    heading(title, "Model", "Profile", "Prompt s", "Of the multiply-adds", "Each token ms", "Of the bandwidth")
    for source, profile in product(sources, WIDTHS):
        with served(folder := artifact(source, profile)) as predictor:
            timed = partial(predict, predictor.url, [prose(128)], max_input_tokens=128, best_of=1)
            first, whole = (median(timed(max_output_tokens=n)[0] for _ in range(3)) for n in (1, TOKENS))
        weights = Tensors(source)
        products = 128 * sum(weights[name].numel() for name in weights if ".layers." in name)
        token = (whole - first) / (TOKENS - 1)
        size = sum(path.stat().st_size for path in folder.glob("*.safetensors"))
        shares = f"{products / first / multiply_adds:.0%}", 1000 * token, f"{size / token / bandwidth:.0%}"
        row(source.name, profile, f"{first:.2f}", *shares)


def turns(sources: list[Path]) -> None:
    heading("s0", "Model", "Ready s", "MiB", "First token, cold s", "Next turn s", "Times sooner")
    for source in sources:
        with served(artifact(source, "s0")) as predictor:
            mib = predictor.mib
            pairs = []
            for _ in range(3):
                before = [prose(30) for _ in range(25)]
                after = [*before, prose(30), prose(15)]
                options = {"max_output_tokens": 1, "max_input_tokens": 2048}
                predict(predictor.url, before, no_cache=False, **options)
                pairs.append([predict(predictor.url, after, no_cache, **options)[0] for no_cache in (True, False)])
            cold, warm = map(median, zip(*pairs, strict=True))
            row(source.name, predictor.seconds_to_ready, mib, f"{cold:.2f}", f"{warm:.2f}", cold / warm)


def limit(sources: list[Path]) -> None:
    """Thirty turns of about 50 tokens each, in a conversation that is past its 1,024 already."""
    steps = (1, 8, 16)
    heading("Mean seconds to the first token (tokens read)", "Model", *(f"Step {it}" for it in steps), "Times sooner")
    messages = [prose(20) for _ in range(61 + 60)]
    for source in sources[:1]:  # The larger would take a quarter of an hour.
        means, cells = [], []
        for step in steps:
            (formatter := MODELS / "formatter.json").write_text(json.dumps({"truncation_step": step}))
            with served(artifact(source, "s0"), "--formatter", str(formatter)) as predictor:
                _, *asked = (
                    predict(predictor.url, messages[:end], False, max_output_tokens=1) for end in range(61, 122, 2)
                )
            means.append(fmean(seconds for seconds, _ in asked))
            cells.append(f"{means[-1]:.2f} ({fmean(usage['prompt_tokens'] for _, usage in asked):.0f})")
        row(source.name, *cells, means[0] / means[-1])


def memory(sources: list[Path]) -> None:
    marks = range(200, 1001, 200)
    heading("MiB after so many unlike requests, with the prefix cache on", "Model", *map(str, marks))
    with served(artifact(sources[0], "s0"), "--max-cached-responses", "100") as predictor:
        figures = []
        for _ in marks:
            for _ in range(200):
                predict(predictor.url, [prose(random.randint(20, 80))], no_cache=False, max_output_tokens=4, best_of=4)
            figures.append(predictor.mib)
    row(sources[0].name, *figures)


def divergence(sources: list[Path]) -> None:
    """The prompt is read in the engine's chunks, and then each token is fed alone, with a top_k of 40."""
    title = "Mean KL from transformers on the same artifact"
    heading(title, "Model", "Profile", "384 tokens of a prompt", "96 new tokens, screened")
    profiles = ("q4", "q4z", "s0", "t0", "none")
    for source, profile in (*product(sources[:1], profiles), *product(sources[1:], WIDTHS)):
        ids = load_tokenizer(source).encode(texts.held_out())[:512]
        config = build_config(read_json((folder := artifact(source, profile)) / "config.json"))
        model = Decoder(config, Tensors(folder), torch.device("cpu"), PrefixCache(0))
        state, _ = model.open(GenerationRequest(ids[:384], GenerationParams()))
        feeds = [Feed(state, ids[at : at + n], [PROMPT] * n, at, n) for at, n in ((0, 256), (256, 128))]
        feeds += [Feed(state, [ids[at]], [0], at, 1, best=40) for at in range(384, 512)]
        own = torch.cat([model.step([feed])[0] for feed in feeds]).log_softmax(-1)
        theirs = logits(load(folder), torch.tensor([ids]))[0].log_softmax(-1)
        each = (theirs.exp() * (theirs - own)).sum(-1)
        row(source.name, profile, f"{each[:384].mean():.5f}", f"{each[-96:].mean():.5f}")  # Screening starts late.


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=PARTS, action="append")
    parts = parser.parse_args().only or PARTS
    torch.set_num_threads(THREADS)
    random.seed(0)
    MODELS.mkdir(parents=True, exist_ok=True)
    models = []
    for repo, size in ((SMALL, "135M"), (LARGE, "1.7B")):
        shutil.rmtree(MODELS / size, ignore_errors=True)  # It holds only links into the Hub's cache, which may be gone.
        models.append(downloaded(repo, MODELS / size))
    with httpx2.Client(timeout=300) as HTTP:
        for part in parts:
            globals()[part](models)
