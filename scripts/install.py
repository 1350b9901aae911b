"""Installs Seatrial and its test tools into `.venv`, at the versions in constraints.txt.

With `--peer`, it installs the benchmarks' peer into `.venv-peer` instead.
"""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PYTORCH_CPU_INDEX = "https://download.pytorch.org/whl/cpu"
OWN = ["--constraint", "constraints.txt", "--editable", ".[dev]"]
PEER = ["llmcompressor==0.15.0", "boto3"]


def has_gpu() -> bool:
    tool = shutil.which("nvidia-smi")
    return tool is not None and "GPU " in subprocess.run([tool, "-L"], capture_output=True, text=True).stdout


def install_cpu_torch(pip: "list[str]") -> None:
    """Linux's default build of torch brings gigabytes of CUDA. pip's own configuration is asked first."""
    (version,) = re.findall(r"^torch==(\S+)$", (ROOT / "constraints.txt").read_text(), re.MULTILINE)
    wanted = [*pip, "--no-deps", f"torch=={version}+cpu"]
    print(f"Installing torch {version} for the CPU", flush=True)
    if subprocess.run(wanted, capture_output=True).returncode:
        subprocess.run([*wanted, "--index-url", PYTORCH_CPU_INDEX], check=True)


def main() -> None:
    if sys.version_info < (3, 11):  # noqa: UP036 - this is what tells an older Python
        sys.exit(f"Seatrial needs Python 3.11 or later, and this is {sys.version.split()[0]}. Try PYTHON=python3.11.")
    os.chdir(ROOT)
    venv, what, wanted = (".venv-peer", "llm-compressor", PEER) if "--peer" in sys.argv else (".venv", "Seatrial", OWN)
    if not Path(venv, "bin/pip").exists():
        subprocess.run([sys.executable, "-m", "venv", venv], check=True)
    pip = [f"{venv}/bin/python", "-m", "pip", "install", "--disable-pip-version-check", "-qq"]
    if sys.platform == "linux" and not has_gpu():
        install_cpu_torch(pip)
    print(f"Installing {what} and its dependencies into {venv}", flush=True)
    subprocess.run([*pip, *wanted], check=True)


if __name__ == "__main__":
    try:
        main()
    except subprocess.CalledProcessError as error:
        sys.exit(f"This failed: {' '.join(error.cmd)}")
