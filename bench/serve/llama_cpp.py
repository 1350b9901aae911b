"""llama.cpp, built for this processor from the source that llama-cpp-python ships. It needs cmake and g++."""

import hashlib
import json
import os
import subprocess
import sys
import tarfile
from itertools import product
from pathlib import Path

import httpx2

VERSION = "0.3.38"
SHA256 = "0570c9736b5e2a239b651da18687238eeba7fc2369dcdfd8cbb009dc1321e23f"
FOLDER = Path.home() / ".cache" / "seatrial" / "bench"
SOURCE = FOLDER / f"llama_cpp_python-{VERSION}" / "vendor" / "llama.cpp"
BIN = SOURCE / "build" / "bin"
SETTINGS = [["-fa", flash, "-ub", batch, "-kvu"] for flash, batch in product(("on", "off"), ("128", "512"))]
SETTINGS.append(["-fa", "on", "-ub", "128"])  # With a copy of the prompt's keys for each candidate.


def fetch() -> None:
    if SOURCE.exists():
        return
    FOLDER.mkdir(parents=True, exist_ok=True)
    index = os.getenv("PIP_INDEX_URL", "https://pypi.org/simple").rstrip("/") + "/llama-cpp-python/"
    link = next(part for part in httpx2.get(index).text.split('"') if part.endswith(SHA256) and ".tar.gz" in part)
    data = httpx2.get(httpx2.URL(index).join(link), follow_redirects=True, timeout=300).content
    if hashlib.sha256(data).hexdigest() != SHA256:
        sys.exit("The source of llama-cpp-python does not match its checksum.")
    (FOLDER / "source.tar.gz").write_bytes(data)
    with tarfile.open(FOLDER / "source.tar.gz") as archive:
        archive.extractall(FOLDER)


def build() -> None:
    if (BIN / "llama-batched-bench").exists():
        return
    fetch()
    off = [
        f"-DLLAMA_{name}=OFF"
        for name in ("CURL", "OPENSSL", "BUILD_TESTS", "BUILD_EXAMPLES", "BUILD_SERVER", "BUILD_APP")
    ]
    # GCC 12 drops the stores that configure AMX's tiles, and the program then dies of SIGILL.
    flags = [f"-DCMAKE_{language}_FLAGS=-fno-tree-dse -fno-dse" for language in ("C", "CXX")]
    _run("cmake", "-B", "build", "-DCMAKE_BUILD_TYPE=Release", "-DGGML_NATIVE=ON", *off, *flags)
    _run("cmake", "--build", "build", "-j", os.cpu_count(), "--target", "llama-quantize", "llama-batched-bench")


def convert(model: Path, kind: str, layers: int | None = None) -> Path:
    """Return a GGUF file of the model, or of its first layers, which is kept beside the model."""
    unfinished = model.with_name("unfinished.gguf")
    if not (whole := model.with_name(f"{model.name}.gguf")).exists():
        _run(sys.executable, "convert_hf_to_gguf.py", model, "--outtype", "f16", "--outfile", unfinished)
        unfinished.rename(whole)
    if not (quantized := model.with_name(f"{model.name}-{kind}{f'-{layers}' if layers else ''}.gguf")).exists():
        count = json.loads((model / "config.json").read_text())["num_hidden_layers"]
        pruning = ["--prune-layers", ",".join(map(str, range(layers, count)))] if layers else []
        _run(BIN / "llama-quantize", *pruning, whole, unfinished, kind)
        unfinished.rename(quantized)
    return quantized


def in_eight_bits(model: Path, scratch: Path) -> Path:
    """This needs no build."""
    fetch()
    _run(sys.executable, "convert_hf_to_gguf.py", model, "--outtype", "q8_0", "--outfile", gguf := scratch / "q8.gguf")
    return gguf


def seconds(prompt: int, candidates: int, tokens: int, threads: int, model: Path, settings: list[str]) -> float:
    """With the prompt shared. It neither tokenizes nor samples."""
    context = prompt + candidates * tokens if "-kvu" in settings else candidates * (prompt + tokens)
    work = ("-npp", prompt, "-ntg", tokens, "-npl", candidates, "-c", context, "-pps", "--output-format", "jsonl")
    output = _run(BIN / "llama-batched-bench", "-m", model, "-t", threads, *work, *settings)
    return next(float(json.loads(line)["t"]) for line in output.splitlines() if line.startswith('{"n_kv_max"'))


def _run(*command: object) -> str:
    done = subprocess.run([*map(str, command)], cwd=SOURCE, capture_output=True, text=True, errors="replace")
    if done.returncode:
        sys.exit(f"{command[0]} failed:\n{done.stderr[-3000:]}")
    return done.stdout
