"""Starts `vllm serve`, and ties its life to the predictor's."""

import asyncio
import os
import shlex
import shutil
import signal
import sys
import tempfile
from collections import deque
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path

from seatrial_common.contract.predict import PredictorConfig
from seatrial_common.errors import FinalError, OutageError, PlatformError, SeatrialError, SubmissionError
from seatrial_common.redaction import redact
from seatrial_models.configs import context_of
from seatrial_models.loading import read_json
from seatrial_predictor.engines.compile_cache import compile_cache_env
from seatrial_predictor.engines.vllm import VllmEngine, connect
from seatrial_predictor.settings import PredictorSettings

_STOP_SECONDS = 10
_LONGEST_TMPDIR = 50
"""A socket's path has at most 103 bytes on macOS. Our folder adds 14, and vLLM names its own sockets by a UUID."""
_NOT_FOR_VLLM = ("SEATRIAL_", "AWS_", "HF_TOKEN", "VLLM_API_KEY")
_MODEL_LINK = "served-model"
"""vLLM keys what it compiles by the model's config and by its path as given, so that is the same at every start."""
_LORA_RANKS = (8, 16, 32, 64, 128, 256)
_SHARED_SCHEDULING = {"scheduling-policy": "priority", "long-prefill-token-threshold": 1024}
"""Without the threshold, one long prompt takes all tokens of every step until it has been read."""
_SHARED_LORAS = {"max-loras": 4, "max-cpu-loras": 32}
"""How many adapters fit in one batch, and in the host's memory. Others are read from the disk on demand."""
_SEQUENCES_ON_A_SHARED_GPU = 256
"""On a large GPU vLLM would run 1,024 at once, whose logits take gigabytes."""
_TOO_LARGE = ("out of memory", "No available memory for the cache", "KV cache is needed", "Cannot auto-fit")
_QUIET = {"VLLM_NO_USAGE_STATS": "1", "DO_NOT_TRACK": "1", "HF_HUB_OFFLINE": "1", "VLLM_HOST_IP": "127.0.0.1"}
# It gets a session of its own, so that a SIGTERM to our group leaves it up while we drain. When our end of its standard
# input closes, as it does however we die, a watcher stops that session, by force if it hangs: it holds the GPU.
_WATCHER = "trap '' TERM; read -r _ <&3; kill -TERM 0; sleep 5; kill -KILL 0"
_TETHER = ("/bin/sh", "-c", f'exec 3<&0; ({_WATCHER}) >/dev/null 2>&1 & exec "$@" </dev/null', "sh")


def command_for(
    config: PredictorConfig, settings: PredictorSettings, socket: str, free_share: float | None
) -> list[str]:
    """Build the `vllm serve` command. `free_share` is the share of GPU memory that a reward model has left."""
    options = {
        "uds": socket,  # Not a port, since `--api-key` leaves routes open, and `/invocations` among them generates.
        "served-model-name": "model",
        "max-model-len": "auto",  # The model's own, or as much of it as the memory holds.
        "structured-outputs-config.backend": "guidance",
        "generation-config": "vllm",
        "tokenizer-mode": "hf",
        "tensor-parallel-size": max(1, config.num_gpus),
        "uvicorn-log-level": "warning",
        **_memory_options(config, free_share),
    }
    options |= _SHARED_SCHEDULING if config.variants else {}
    if config.max_adapter_rank:
        rank = next(each for each in _LORA_RANKS if each >= config.max_adapter_rank)
        options |= {"max-lora-rank": rank, **(_SHARED_LORAS if config.variants else {})}
    flags = [str(part) for name, value in options.items() for part in (f"--{name}", value)]
    flags += ["--enable-lora"] * bool(config.max_adapter_rank)
    return [*shlex.split(settings.vllm_command), "serve", _MODEL_LINK, *flags, *shlex.split(settings.vllm_arguments)]


def _memory_options(config: PredictorConfig, free_share: float | None) -> dict[str, object]:
    """Return the options that keep vLLM from taking the GPU's memory that others need.

    vLLM sizes its cache by how far the whole GPU's free memory falls as it starts, so it would count what a neighbour
    allocates meanwhile as its own. Given the cache's size it measures nothing, and the utilization is then only the
    share of the GPU that must be free for it to start.
    """
    if free_share is None and not config.kv_cache_bytes:
        return {}
    utilization = min(0.9 * config.gpu_share, (1 if free_share is None else free_share) - 0.05)
    fixed = {"kv-cache-memory-bytes": config.kv_cache_bytes, "max-num-seqs": _SEQUENCES_ON_A_SHARED_GPU}
    return {"gpu-memory-utilization": f"{utilization:.2f}", **(fixed if config.kv_cache_bytes else {})}


@asynccontextmanager
async def run_vllm_server(
    folder: Path, config: PredictorConfig, settings: PredictorSettings, free_share: float | None
) -> AsyncIterator[VllmEngine]:
    """Start vLLM and yield its engine once it answers.

    It listens in a folder that only this user can enter. If vLLM ends, the body is interrupted with the cause, and the
    runtime starts the predictor again.
    """
    parent = None if len(os.fsencode(tempfile.gettempdir())) <= _LONGEST_TMPDIR else "/tmp"
    with (
        tempfile.TemporaryDirectory(prefix="vllm-", dir=parent, ignore_cleanup_errors=True) as private,
        compile_cache_env(settings.artifact_cache, folder) as cache_env,
    ):
        Path(private, _MODEL_LINK).symlink_to(folder.absolute())
        command = command_for(config, settings, socket := f"{private}/http", free_share)
        env = {"VLLM_RPC_BASE_PATH": private, "VLLM_ALLOW_RUNTIME_LORA_UPDATING": str(int(config.max_adapter_rank > 0))}
        async with _running(command, env | cache_env, private, socket) as engine:
            engine.schedules_by_priority = config.variants is not None
            yield engine


@asynccontextmanager
async def _running(command: list[str], own_env: dict[str, str], cwd: str, socket: str) -> AsyncIterator[VllmEngine]:
    if (program := shutil.which(command[0])) is None:
        remedy = "Install vLLM and set SEATRIAL_VLLM_COMMAND, or use the embedded engine."
        raise FinalError("vllm_missing", f"The engine is vllm, and {command[0]} is not a program here.", remedy)
    env = {name: value for name, value in os.environ.items() if not name.startswith(_NOT_FOR_VLLM)}
    pipes = {"stdin": asyncio.subprocess.PIPE, "stdout": asyncio.subprocess.PIPE, "stderr": asyncio.subprocess.STDOUT}
    process = await asyncio.create_subprocess_exec(
        *_TETHER,
        Path(program).absolute(),
        *command[1:],
        cwd=cwd,
        env={**env, **_QUIET, **own_env},
        start_new_session=True,
        limit=2**24,
        **pipes,  # type: ignore[arg-type]
    )
    error_lines: deque[str] = deque(maxlen=20)
    relay = asyncio.create_task(_relay(process, error_lines))
    try:
        async with asyncio.TaskGroup() as tasks, AsyncExitStack() as stack:
            watcher = tasks.create_task(_watch(process, relay, error_lines))
            engine = None
            while engine is None:
                await asyncio.sleep(0.25)
                with suppress(OutageError):
                    engine = await stack.enter_async_context(connect("http://localhost", socket=socket))
            yield engine
            watcher.cancel()
    except ExceptionGroup as group:
        raise group.exceptions[0] from None
    finally:
        for number, seconds in ((signal.SIGTERM, _STOP_SECONDS), (signal.SIGKILL, 1)):
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, number)
            await asyncio.wait([relay], timeout=seconds)
        relay.cancel()


def refuse_short_context(folder: Path, config: PredictorConfig, context: int) -> None:
    """Raise if the GPU's memory has cut the model's context below what the submission needs."""
    needed = config.generation_params.max_input_tokens + config.generation_params.max_output_tokens
    if context < min(needed, context_of(read_json(folder / "config.json")) or 0):
        raise _too_large(f"there is room for a context of {context} tokens, and the submission needs {needed}.")


def _too_large(detail: str) -> SubmissionError:
    remedy = "Choose a smaller profile, such as q4, or hardware with more GPU memory."
    return SubmissionError("out_of_memory", f"The model does not fit the GPU: {detail}", remedy)


async def _relay(process: asyncio.subprocess.Process, error_lines: deque[str]) -> None:
    """Copy vLLM's output to stderr with secrets redacted, and collect its error lines."""
    assert process.stdout is not None
    async for raw in process.stdout:
        line = redact(raw.decode(errors="replace").rstrip())
        print(f"vllm: {line}", file=sys.stderr, flush=True)
        if "Error: " in line or "error: " in line:
            error_lines.append(line[-600:])


async def _watch(process: asyncio.subprocess.Process, relay: asyncio.Task[None], error_lines: deque[str]) -> None:
    """Wait for vLLM to exit, and raise the error that explains why it did."""
    while process.returncode is None:  # `wait` would also wait for its workers, which share its output.
        await asyncio.sleep(0.25)
    await asyncio.wait([relay], timeout=1)
    raise _exit_error(process.returncode, list(error_lines))


def _exit_error(status: int, error_lines: list[str]) -> SeatrialError:
    if large := [line for line in error_lines if any(sign in line for sign in _TOO_LARGE)]:
        return _too_large(large[0])
    cause = next((line for line in reversed(error_lines) if "See root cause above" not in line), "it gave no reason")
    return PlatformError("engine_died", f"vLLM ended with status {status}: {cause}", "See the predictor's log.")
