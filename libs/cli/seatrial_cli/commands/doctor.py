"""`seatrial doctor`."""

import asyncio
import os
import shlex
import shutil
import uuid
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import typer
from nats.js.errors import NotFoundError
from rich.text import Text

from seatrial_cli.commands.options import Json
from seatrial_cli.connection import local_stack, with_bus
from seatrial_cli.output import as_cli_error, one_line, out, print_json
from seatrial_common.contract.base import Event
from seatrial_common.contract.control import DeadLetter
from seatrial_common.errors import FinalError
from seatrial_common.messaging.bus import Bus
from seatrial_common.settings import HardwareSettings, StoreSettings, load
from seatrial_runtimes.factory import open_runtime
from seatrial_runtimes.settings import RuntimeSettings

_PUBLIC_REPO = "HuggingFaceTB/SmolLM2-135M-Instruct"
_LEAST_FREE_BYTES = 2 * 10**9
_CONSUMERS = {
    "intake": "deployment-manager",
    "quantize": "quantizer",
    "deploy": "deployer",
    "stress-check": "stress-checker",
    "score": "scorer",
    "profile": "profiler",
}


def doctor(json: Json = False) -> None:
    """Check the bus, the bucket, the Hub, the runtime and the device, and say how to mend each."""
    checks: dict[str, Callable[[], str]] = {
        "bus": _bus,
        "bucket": _bucket,
        "hub": _hub,
        "runtime": _runtime,
        "device": _device,
    }
    findings = {}
    for name, check in checks.items():
        try:
            ok = True
            message = check()
            remedy = None
        except Exception as cause:
            error = as_cli_error(cause)
            ok = False
            message = error.message
            remedy = error.remedy
        findings[name] = {"ok": ok, "message": message, "remedy": remedy}
        if not json:
            mend = f"\n{'':10}{one_line(remedy)}" if remedy else ""
            out.print(Text.assemble(("✓", "green") if ok else ("✗", "red"), f" {name:<8}{one_line(message)}{mend}"))
    if json:
        print_json(findings)
    raise typer.Exit(not all(each["ok"] for each in findings.values()))


def _bus() -> str:
    async def look(bus: Bus) -> str:
        if outage := bus.outage():
            raise outage
        heard = set()
        for name in _CONSUMERS:
            with suppress(NotFoundError):
                info = await bus.retry_during_outage(partial(bus.js.consumer_info, Event.STREAM, name))
                heard |= {name} if info.num_waiting or info.num_ack_pending else set()
        if absent := [service for name, service in _CONSUMERS.items() if name not in heard]:
            message = f"NATS answers, and nothing takes the work of: {', '.join(absent)}."
            raise FinalError("service_absent", message, f"Start it with `seatrial run {absent[0]}`, or see its log.")
        version = bus.client.connected_server_version
        stream = await bus.retry_during_outage(lambda: bus.js.stream_info(Event.STREAM))
        if (version.major, version.minor) < (2, 10) and (stream.config.num_replicas or 1) > 1:
            raise FinalError("program_too_old", "A cluster of NATS 2.9 can lose events.", "Upgrade to 2.10 or later.")
        if letter := await bus.get(DeadLetter):
            message = f"The consumer {letter.consumer} has set a message aside."
            raise FinalError("set_aside", message, "See `seatrial dead-letters`.")
        return f"NATS {version.major}.{version.minor}, with every service"

    return with_bus(look)


def _bucket() -> str:
    from seatrial_common.storage.store import Store

    stack = local_stack()
    settings = load(StoreSettings, **({f"s3_{key}": value for key, value in stack.s3} if stack else {}))
    if not settings.model_fields_set & {"s3_endpoint", "s3_bucket", "s3_access_key"}:
        raise FinalError(
            "no_store", "No stack is running, and no store is set.", "Run `seatrial up`, or set SEATRIAL_S3_*."
        )
    store = Store(settings, tries=1)
    store.ensure_bucket(probe := store.uri(f"doctor/{uuid.uuid4().hex}"))
    store.put(probe, b"probe")
    store.get(probe)
    store.remove(probe)
    return f"{store.uri('')} at {settings.s3_endpoint or 'AWS'} can be written, read and cleared"


def _hub() -> str:
    from seatrial_models.sources import resolve

    return f"It lists the {len(resolve(_PUBLIC_REPO, tries=1).names)} files of {_PUBLIC_REPO}"


def _runtime() -> str:
    settings = load(RuntimeSettings)

    async def count() -> int:
        async with open_runtime(settings) as runtime:
            return len(await runtime.list_workloads())

    if settings.runtime != "local":
        return f"Kubernetes, with {asyncio.run(count())} workloads in {settings.namespace}"
    existing = next(folder for folder in (settings.home, *settings.home.parents) if folder.exists())
    free = shutil.disk_usage(existing).free
    if free < _LEAST_FREE_BYTES or not existing.is_dir() or not os.access(existing, os.W_OK):
        message = f"{settings.home} should be a folder that you can write to, with 2 GB free. It has {free / 1e9:.1f}."
        raise FinalError("home_unusable", message, "Run `seatrial gc`, or set SEATRIAL_HOME to another folder.")
    return f"Local, with {asyncio.run(count())} workloads and {free / 1e9:.0f} GB free in {settings.home}"


def _device() -> str:
    if load(RuntimeSettings).runtime != "local":
        return "The cluster's nodes have the devices"
    import torch

    from seatrial_predictor.settings import PredictorSettings

    settings = load(HardwareSettings)
    gpus = torch.cuda.device_count()
    hardware = settings.profile(settings.hardware)
    program = shlex.split(load(PredictorSettings).vllm_command)[0]
    if hardware.num_gpus > gpus:
        message = f"The profile {settings.hardware} needs {hardware.num_gpus} GPUs, and torch finds {gpus}."
        raise FinalError(
            "no_cuda", message, "Set SEATRIAL_HARDWARE=cpu, or install NVIDIA's driver and torch for CUDA."
        )
    if hardware.engine == "vllm" and not shutil.which(program):
        raise FinalError(
            "vllm_missing", f"{program} is not a program here.", "Install vLLM, and set SEATRIAL_VLLM_COMMAND."
        )
    device = (
        torch.cuda.get_device_name()
        if gpus
        else f"{torch.get_num_threads()} cores with {torch.backends.cpu.get_cpu_capability()}"
    )
    return f"{device}, for the profile {settings.hardware}"
