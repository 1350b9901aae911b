"""The local adapter. Its state is a folder for each workload, so any service on the machine can adopt one."""

import asyncio
import shutil
import signal
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

import aiohttp
from pydantic import Field, JsonValue
from yarl import URL

from seatrial_common.errors import NotReadyError, PlatformError
from seatrial_common.messaging.cancellation import run_to_completion
from seatrial_common.process.ports import free_port
from seatrial_common.process.probes import FINISH_SECONDS
from seatrial_common.process.reports import Transcript
from seatrial_runtimes.gpus import least_used
from seatrial_runtimes.local.environment import workload_environment
from seatrial_runtimes.local.files import locked, write_private
from seatrial_runtimes.local.forking import launcher_folder
from seatrial_runtimes.local.process import Process
from seatrial_runtimes.port import (
    JobSpec,
    OnStep,
    Service,
    ServiceHealth,
    ServiceSpec,
    Workload,
    name_taken,
)
from seatrial_runtimes.settings import RuntimeSettings

_POLL_SECONDS = 0.05
_PROBES = 2
_PROBE_SECONDS = 5
_SILENT_SECONDS = 60
"""A predictor answers probes while it loads, if only to say so."""


class _Entry(Workload):
    """What `workload.json` in a workload's folder holds."""

    port: int | None = None
    gpus: list[str] = Field(default=[])
    gpu_share: float = 1


class LocalRuntime:
    """Implements `Runtime` with processes on this machine."""

    def __init__(self, settings: RuntimeSettings) -> None:
        self._settings = settings
        self._root = settings.home / "workloads"
        self._secrets = settings.home / "secrets"

    async def run_job(self, spec: JobSpec, on_step: OnStep) -> dict[str, JsonValue]:
        await run_to_completion(lambda: self._start(spec))
        transcript = await self._follow(spec.name, on_step, until=lambda transcript: transcript.result is not None)
        if transcript.result is None:
            await self.delete(Workload(kind="job", name=spec.name, owner=spec.owner))
            raise transcript.error(spec.name)
        return transcript.result

    async def pause_job(self, name: str) -> None:
        await run_to_completion(lambda: self._process(name).send(signal.SIGSTOP))

    async def ensure_service(self, spec: ServiceSpec, on_step: OnStep) -> Service:
        await run_to_completion(lambda: self._start(spec))
        silence = asyncio.create_task(self._until_silent(spec.name))
        try:
            transcript = await self._follow(spec.name, on_step, until=lambda seen: seen.ready or silence.done())
            if silence.done() and not transcript.ready:
                await self.delete(Workload(kind="service", name=spec.name, owner=spec.owner))
                raise PlatformError("predictor_stuck", "The predictor froze as it started.", "Redeploy.")
        finally:
            silence.cancel()
        service = await self.inspect_service(spec.name)
        if service is None or service.endpoint is None:
            raise transcript.error(spec.name)
        return service

    async def inspect_service(self, name: str) -> Service | None:
        entry = self._entry(name)
        if entry is None or not self._process(name).alive:
            return None
        endpoint = f"http://{self._settings.local_host}:{entry.port}"
        return Service(name, endpoint if self._transcript(name).ready else None)

    def reachable(self, endpoint: str) -> str:
        bound = self._settings.local_bind or self._settings.local_host
        return str(URL(endpoint).with_host("localhost" if bound in ("0.0.0.0", "::") else bound))

    async def check_service(self, name: str) -> ServiceHealth:
        """Probe the service's health route, which generates a token unless a request has just done so."""
        service = await self.inspect_service(name)
        if service is None:
            return ServiceHealth.STARTING
        if service.endpoint is None:  # Whoever started it may have died, and then nobody else sees it freeze.
            return ServiceHealth.STUCK if await self._stays_silent(name) else ServiceHealth.STARTING
        url = URL(self.reachable(service.endpoint)) / "healthz"
        for _ in range(_PROBES):
            with suppress(aiohttp.ClientError, TimeoutError):
                async with aiohttp.request("GET", url, timeout=aiohttp.ClientTimeout(_PROBE_SECONDS)) as response:
                    if response.ok:
                        return ServiceHealth.GENERATING
        return ServiceHealth.STUCK

    async def list_workloads(self) -> list[Workload]:
        return [Workload(kind=entry.kind, name=entry.name, owner=entry.owner) for entry in self._entries()]

    async def delete(self, workload: Workload) -> None:
        def remove() -> None:
            if (entry := self._entry(workload.name)) and entry.owner == workload.owner:
                # A predictor finishes its open requests, so it is stopped before the lock is taken.
                self._process(workload.name).stop(grace=FINISH_SECONDS + 5)
            if (self._root / workload.name).exists():
                with locked(self._root / ".lock"):
                    # A start that met a full disk, or was killed, may have left a folder without an entry.
                    if (entry := self._entry(workload.name)) is None or entry.owner == workload.owner:
                        self._clear(workload.name)

        await run_to_completion(remove)

    async def put_secret(self, name: str, value: str, *, new: bool = False) -> None:
        write_private(self._secrets / name, value)

    async def read_secret(self, name: str) -> str | None:
        with suppress(FileNotFoundError):
            return (self._secrets / name).read_text(encoding="utf-8")
        return None

    async def delete_secret(self, name: str) -> None:
        (self._secrets / name).unlink(missing_ok=True)

    async def list_secrets(self) -> dict[str, datetime]:
        found = {}
        for path in self._secrets.glob("[!.]*"):
            with suppress(FileNotFoundError):
                found[path.name] = datetime.fromtimestamp(path.stat().st_mtime, UTC)
        return found

    async def halt(self) -> None:
        """Stop every process, for a stack that shuts down. Those that are still wanted are started again later."""

        def halt_one(name: str) -> None:
            self._process(name).stop(grace=3)
            shutil.rmtree(self._root / name / "scratch", ignore_errors=True)

        await asyncio.gather(*(asyncio.to_thread(halt_one, each.name) for each in await self.list_workloads()))

    def _start(self, spec: JobSpec | ServiceSpec) -> None:
        """Start a workload's process, unless it runs already or has left a result."""
        with locked(self._root / ".lock"):
            before = self._entry(spec.name)
            if before and before.owner != spec.owner:
                raise name_taken(spec.name)
            if isinstance(spec, JobSpec):
                self._process(spec.name).send(signal.SIGCONT)  # It may have been paused.
            if self._process(spec.name).alive or self._transcript(spec.name).result is not None:
                return
            share = spec.gpu_share if isinstance(spec, JobSpec) else spec.config.gpu_share
            gpus, visibility = self._gpus_for(spec, share)
            env = workload_environment(spec, self._settings.home / "cache", self._secrets) | visibility
            env["TMPDIR"] = str(self._root / spec.name / "scratch")
            if isinstance(spec, JobSpec):
                entry = _Entry(kind="job", name=spec.name, owner=spec.owner, gpus=gpus, gpu_share=share)
                command = [spec.module]
            else:
                port = self._port(before)
                host = self._settings.local_bind or self._settings.local_host
                entry = _Entry(kind="service", name=spec.name, owner=spec.owner, port=port, gpus=gpus, gpu_share=share)
                command = ["seatrial_predictor", "--host", host, "--port", str(port)]
            self._clear(spec.name)
            write_private(self._root / spec.name / "workload.json", entry.model_dump_json())
            Path(env["TMPDIR"]).mkdir()
            self._process(spec.name).start_module(command, env, launcher_folder(self._settings.home))

    def _gpus_for(self, spec: JobSpec | ServiceSpec, share: float) -> tuple[list[str], dict[str, str]]:
        """Choose a workload's GPUs, and return them with the variable that hides the others, or vLLM would take all."""
        alive = [each for each in self._entries() if self._process(each.name).alive]
        ranked = least_used([(gpu, each.gpu_share) for each in alive for gpu in each.gpus])
        free = [uuid for uuid, used in ranked if used + share <= 1]
        wanted = spec.hardware.job.num_gpus if isinstance(spec, JobSpec) else spec.hardware.num_gpus
        may_share = self._settings.gpu_budgets.get(spec.hardware.pool, 0) > len(ranked) >= wanted
        if ranked and wanted > len(free) and not may_share:
            message = f"{spec.name} needs {wanted} GPUs, and {len(free)} of this machine's {len(ranked)} are free."
            remedy = "Tear another model down, then redeploy."
            raise NotReadyError(
                "no_capacity", message, remedy, waiting="gpus", seconds=self._settings.schedule_patience
            )
        taken = [uuid for uuid, _ in ranked[:wanted]]
        # A job that asks for none may still use one that is idle, since it soon ends.
        visible = free if isinstance(spec, JobSpec) and not wanted else taken
        return taken, {"CUDA_VISIBLE_DEVICES": ",".join(visible)} if ranked else {}

    def _port(self, before: _Entry | None) -> int:
        """Choose a service's port: its last one if that is free. A fixed range skips those promised to others."""
        candidates = None
        if self._settings.local_ports:
            first, last = map(int, self._settings.local_ports.split("-"))
            promised = {entry.port for entry in self._entries()}
            candidates = [port for port in range(first, last + 1) if port not in promised]
        return free_port(before.port if before else None, candidates)

    async def _follow(self, name: str, on_step: OnStep, until: Callable[[Transcript], bool]) -> Transcript:
        """Pass on a process's steps until its transcript satisfies `until` or it has ended."""
        last_step = None
        while True:
            alive = self._process(name).alive  # Checked first, so that its last output is read.
            transcript = self._transcript(name)
            if transcript.step and transcript.step != last_step:
                await on_step(last_step := transcript.step)
            if until(transcript) or not alive:
                return transcript
            await asyncio.sleep(_POLL_SECONDS)

    async def _until_silent(self, name: str) -> None:
        """Return once a starting service has answered no probe for `_SILENT_SECONDS`."""
        while not await self._stays_silent(name):
            await asyncio.sleep(1)

    async def _stays_silent(self, name: str) -> bool:
        """Probe a starting service until it answers or ends. Return True if it does neither for `_SILENT_SECONDS`."""
        clock = asyncio.get_running_loop().time
        deadline = clock() + _SILENT_SECONDS
        while clock() < deadline:
            if (entry := self._entry(name)) is None or not self._process(name).alive:
                return False
            url = self.reachable(f"http://{self._settings.local_host}:{entry.port}/healthz")
            with suppress(aiohttp.ClientError, TimeoutError):
                async with aiohttp.request("GET", url, timeout=aiohttp.ClientTimeout(_PROBE_SECONDS)):
                    return False
            await asyncio.sleep(1)
        return True

    def _clear(self, name: str) -> None:
        self._process(name).stop(grace=0)
        shutil.rmtree(self._root / name, ignore_errors=True)

    def _process(self, name: str) -> Process:
        return Process(self._root / name)

    def _entries(self) -> list[_Entry]:
        return [entry for folder in sorted(self._root.glob("*/")) if (entry := self._entry(folder.name))]

    def _entry(self, name: str) -> _Entry | None:
        text = _read(self._root / name / "workload.json")
        return _Entry.model_validate_json(text) if text else None

    def _transcript(self, name: str) -> Transcript:
        return Transcript().read(_read(self._process(name).output))


def _read(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8", errors="replace")
    except (FileNotFoundError, NotADirectoryError):
        return ""
