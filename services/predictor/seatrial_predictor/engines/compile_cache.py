"""Keeps what vLLM compiles in the artifact cache, which outlives a pod, so that the next start need not compile."""

import fcntl
import hashlib
import os
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

_MAX_BYTES = 10 * 2**30


@contextmanager
def compile_cache_env(artifact_cache: Path | None, model: Path) -> Iterator[dict[str, str]]:
    """Yield the variable that gives vLLM a folder for this model's config, unless the operator has chosen a place.

    The folder is locked meanwhile, so that no other predictor evicts it.
    """
    env = {}
    with ExitStack() as held:
        if artifact_cache and "VLLM_CACHE_ROOT" not in os.environ:
            with suppress(OSError):  # The cache may be read-only.
                (root := artifact_cache / ".vllm").mkdir(parents=True, exist_ok=True)
                _evict(root)
                folder = root / hashlib.sha256((model / "config.json").read_bytes()).hexdigest()[:16]
                fcntl.flock(held.enter_context(folder.with_suffix(".lock").open("a+")), fcntl.LOCK_SH)
                folder.mkdir(exist_ok=True)
                os.utime(folder)
                env["VLLM_CACHE_ROOT"] = str(folder)
        yield env


def _evict(root: Path) -> None:
    """Remove unlocked folders, the least recently started first, until the rest are within the limit."""
    folders = []
    for folder in root.glob("*/"):
        with suppress(FileNotFoundError):  # Another predictor is changing it.
            folders.append((folder.stat().st_mtime, sum(each.lstat().st_size for each in folder.rglob("*")), folder))
    excess = sum(size for _, size, _ in folders) - _MAX_BYTES
    for _, size, folder in sorted(folders):
        if excess > 0:
            with suppress(BlockingIOError), folder.with_suffix(".lock").open("a+") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                shutil.rmtree(folder, ignore_errors=True)
                excess -= size
