"""`seatrial doctor`, which checks the platform's dependencies.

Each check returns a line that describes what it found, or raises an error with a remedy.
"""

import asyncio
import os
import shlex
import shutil
import uuid
from collections.abc import Callable
from typing import Annotated

import typer
from rich.text import Text

from seatrial import StageState
from seatrial_cli.commands.cluster import cluster_checks
from seatrial_cli.commands.gpus import check_driver, check_gpus
from seatrial_cli.commands.options import Json
from seatrial_cli.connection import call_gateway, remote_gateway_url, store_settings, with_bus, with_client
from seatrial_cli.output import as_cli_error, one_line, out, print_json
from seatrial_cli.services import SERVICES, package_of
from seatrial_common.errors import FinalError
from seatrial_common.messaging.bus import Bus
from seatrial_common.messaging.connection import require_supported_server
from seatrial_common.queries.dead_letters import all_dead_letters
from seatrial_common.queries.flow import absent_services, stage_states
from seatrial_common.queries.request_log import backlog_seconds
from seatrial_common.settings import HardwareSettings, load
from seatrial_runtimes.factory import open_runtime
from seatrial_runtimes.settings import RuntimeSettings

_PUBLIC_REPO = "HuggingFaceTB/SmolLM2-135M-Instruct"
_MIN_FREE_BYTES = 2 * 10**9
_LONGEST_BACKLOG_SECONDS = 120


def doctor(
    json: Json = False,
    namespace: Annotated[
        str | None,
        typer.Option("--namespace", "-n", help="Check only this cluster namespace, by the chart's settings in it."),
    ] = None,
    only: Annotated[
        list[str] | None, typer.Option(help="bus, bucket, hub, runtime, device or cluster. It may be repeated.")
    ] = None,
) -> None:
    """Check NATS, the bucket, the Hub, the runtime and the device or cluster, and say how to fix each problem."""
    checks = _select_checks(namespace, only)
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
            remedy_line = f"\n{'':10}{one_line(remedy)}" if remedy else ""
            mark = ("-", "dim") if message.startswith("Not checked") else ("✓", "green") if ok else ("✗", "red")
            out.print(Text.assemble(mark, f" {name:<8}{one_line(message)}{remedy_line}"))
    if json:
        print_json(findings)
    raise typer.Exit(not all(each["ok"] for each in findings.values()))


def _select_checks(namespace: str | None, only: list[str] | None) -> dict[str, Callable[[], str]]:
    if namespace:
        return cluster_checks(namespace)
    if remote_gateway_url() and not only:  # Nothing else can be reached through a gateway.
        return {"gateway": _check_gateway}
    checks = {
        "bus": _check_bus,
        "bucket": _check_bucket,
        "hub": _check_hub,
        "runtime": _check_runtime,
        "device": _check_device,
    }
    if unknown := set(only or ()) - {*checks, "cluster"}:
        raise typer.BadParameter(f"there is no check named {min(unknown)}", param_hint="--only")
    on_cluster = "cluster" in only if only else os.getenv("SEATRIAL_RUNTIME", "").lower() == "kubernetes"
    chosen = {name: check for name, check in checks.items() if not only or name in only}
    if "device" in chosen and os.getenv("SEATRIAL_RUNTIME", "local").lower() == "local" and shutil.which("nvidia-smi"):
        chosen |= {"driver": check_driver, "gpus": check_gpus}
    return chosen | (cluster_checks(None) if on_cluster else {})


def _check_gateway() -> str:
    call_gateway("GET", "/readyz")
    _require_workers(with_client(lambda client: client.stages()))
    return f"{remote_gateway_url()} takes the key, and every stage has a worker"


def _require_workers(stages: list[StageState]) -> None:
    if absent := [each for each in stages if each.is_missed]:
        first = next((it for it in SERVICES if package_of(it) == absent[0].package), "MODULE")
        raise _nothing_runs([each.name for each in absent], first)


def _nothing_runs(names: list[str], first_service: str) -> FinalError:
    message = f"NATS answers, and nothing takes the work of: {', '.join(names)}."
    return FinalError("service_absent", message, f"Start it with `seatrial run {first_service}`, or see its log.")


def _check_bus() -> str:
    async def look(bus: Bus) -> str:
        require_supported_server(bus.client)
        if outage := bus.outage():
            raise outage
        if absent := await absent_services(bus):
            raise _nothing_runs(absent, absent[0])
        _require_workers(await stage_states(bus))
        if (waited := await backlog_seconds(bus)) > _LONGEST_BACKLOG_SECONDS:
            message = f"NATS answers, and records have waited {waited:,.0f} s for the recorder."
            raise FinalError("service_absent", message, "See the recorder's log, and check that S3 answers.")
        version = bus.client.connected_server_version
        if letters := await all_dead_letters(bus):
            message = f"The consumer {letters[-1].consumer} has set a message aside."
            raise FinalError("set_aside", message, "See `seatrial dead-letters`.")
        return f"NATS {version.major}.{version.minor}, with every service"

    return with_bus(look)


def _check_bucket() -> str:
    from seatrial_common.storage.store import Store

    settings = store_settings()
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


def _check_hub() -> str:
    from seatrial_models.sources import resolve

    return f"It lists the {len(resolve(_PUBLIC_REPO, tries=1).names)} files of {_PUBLIC_REPO}"


def _check_runtime() -> str:
    settings = load(RuntimeSettings)

    async def count() -> int:
        async with open_runtime(settings) as runtime:
            return len(await runtime.list_workloads())

    if settings.runtime != "local":
        return f"Kubernetes, with {asyncio.run(count())} workloads in {settings.namespace}"
    existing = next(folder for folder in (settings.home, *settings.home.parents) if folder.exists())
    free = shutil.disk_usage(existing).free
    if free < _MIN_FREE_BYTES or not existing.is_dir() or not os.access(existing, os.W_OK):
        message = f"{settings.home} should be a folder that you can write to, with 2 GB free. It has {free / 1e9:.1f}."
        raise FinalError("home_unusable", message, "Run `seatrial gc`, or set SEATRIAL_HOME to another folder.")
    return f"Local, with {asyncio.run(count())} workloads and {free / 1e9:.0f} GB free in {settings.home}"


def _check_device() -> str:
    if load(RuntimeSettings).runtime != "local":
        return "The cluster's nodes have the devices"
    import torch

    from seatrial_predictor.settings import PredictorSettings

    settings = load(HardwareSettings)
    gpus = torch.cuda.device_count() if torch.cuda.is_available() else 0  # It also counts GPUs that it cannot use.
    hardware = settings.default_profile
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
