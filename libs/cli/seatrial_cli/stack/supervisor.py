"""Starts the servers and the services, keeps them running, and leaves no process behind."""

import asyncio
import json
import os
import re
import sys
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import ExitStack, asynccontextmanager, contextmanager
from pathlib import Path

from yarl import URL

from seatrial._worker import worker_name
from seatrial_cli.services import SERVICES, package_of
from seatrial_cli.stack import installer, launcher
from seatrial_cli.stack.credentials import load_or_generate
from seatrial_cli.stack.description import STACK_FILE, Description
from seatrial_cli.stack.garage import Garage
from seatrial_cli.stack.jaeger import Jaeger
from seatrial_cli.stack.member import Member, process_of
from seatrial_cli.stack.nats import Nats
from seatrial_cli.stack.ports import Ports
from seatrial_cli.stack.watchdog import Watchdog
from seatrial_common.errors import FinalError
from seatrial_common.process.ports import free_port
from seatrial_common.settings import RootsSettings, ServiceSettings
from seatrial_common.storage.disk import full_disk
from seatrial_gateway.settings import AccessSettings
from seatrial_runtimes.local.files import locked, write_private
from seatrial_runtimes.local.forking import can_fork
from seatrial_runtimes.local.runtime import LocalRuntime
from seatrial_runtimes.settings import RuntimeSettings

Say = Callable[[str], None]

_WORKER = "stage-"
_SERVERS = ("nats", "garage", "jaeger")
_PRIVATE_FOLDERS = ("stack", "logs", "workloads", "cache", "secrets")


class StackSettings(ServiceSettings, RootsSettings, RuntimeSettings, AccessSettings):
    """The settings that the services share. Loading them first reports a wrong value before anything starts."""


def install_servers(say: Say) -> list[Path]:
    return [
        installer.ensure_installed(program, say) for program in (installer.NATS, installer.GARAGE, installer.JAEGER)
    ]


@asynccontextmanager
async def running_stack(
    settings: StackSettings, programs: list[Path], say: Say, stage_modules: Sequence[str] = ()
) -> AsyncIterator[Description]:
    """Run the stack for the length of the block, which begins when every service and stage worker is ready."""
    with _exclusive(settings.home):
        if full := full_disk(settings.home):
            raise FinalError(full.code, full.message, f"Free some space under {settings.home}, or set SEATRIAL_HOME.")
        for name in _PRIVATE_FOLDERS:  # The home itself may be a folder that the user has opened to others.
            (settings.home / name).mkdir(exist_ok=True)
            (settings.home / name).chmod(0o700)
        await _stop_everything(settings)  # Whatever a stack that was killed has left.
        try:
            stack = await _start(settings, programs, stage_modules)
            watchdog = Watchdog(settings.home, say, stack.describe)
            watchers = [
                asyncio.create_task(watchdog.keep(each, stores=each in stack.servers)) for each in stack.members
            ]
            try:
                yield stack.describe()
            finally:
                for task in watchers:
                    task.cancel()
                await asyncio.gather(*watchers, return_exceptions=True)
        finally:
            await _stop_everything(settings)


class _Stack:
    def __init__(self, settings: StackSettings, programs: list[Path], stage_modules: Sequence[str]) -> None:
        self._settings = settings
        given = settings.admin_key or next(iter(settings.admin_keys.values()), None)
        self._admin_key = given.get_secret_value() if given else load_or_generate(settings.home / "admin_key")
        ports = Ports.of(settings.home)
        self._nats = Nats(settings.home, programs[0], ports.nats)
        self._garage = Garage(settings.home, programs[1], settings.s3_bucket, ports.s3)
        self._jaeger = Jaeger(settings.home, programs[2], ports.jaeger)
        chosen = "gateway_port" in settings.model_fields_set
        self._gateway_port = free_port(settings.gateway_port if chosen else ports.gateway)
        urls = {"nats": self._nats.url, "s3": self._garage.access.endpoint, "jaeger": self._jaeger.url}
        taken = {name: URL(url).port for name, url in urls.items()}
        Ports.model_validate({**taken, "gateway": self._gateway_port}).save(settings.home)
        self.servers: list[Member] = [self._nats, self._garage, self._jaeger]
        own = {} if given else {"gateway": {"SEATRIAL_ADMIN_KEY": self._admin_key}}
        self.services = [self._service(name, ["-m", package_of(name)], **own.get(name, {})) for name in SERVICES]
        self.workers = [self._worker(module) for module in dict.fromkeys(stage_modules)]
        warm = settings.warm_start and can_fork()
        self.helpers: list[Member] = [launcher.Launcher(settings.home, self._environment())] if warm else []
        self.members = [*self.servers, *self.helpers, *self.services, *self.workers]

    def describe(self) -> Description:
        """Write `stack.json`, and return its contents."""
        description = Description(
            nats_url=self._nats.url,
            gateway_url=str(URL.build(scheme="http", host=self._settings.reachable_host, port=self._gateway_port)),
            admin_key=self._admin_key,
            jaeger_url=self._jaeger.url,
            s3=self._garage.access,
            pids={member.name: member.pid for member in (*self.services, *self.workers)},
            server_pids={member.name: member.pid for member in (*self.servers, *self.helpers)},
            tracing=self._jaeger.exporter_environment(),
        )
        write_private(self._settings.home / STACK_FILE, description.model_dump_json(indent=2) + "\n")
        return description

    def _worker(self, module: str) -> Member:
        """Return the member that runs a module's stages. It can import from the user's working folder."""
        name = _WORKER + re.sub(r"[^\w.-]", "-", worker_name(module))
        found = str(Path(module).expanduser().absolute()) if module.endswith(".py") else module
        folders = [str(Path(each).absolute()) for each in os.getenv("PYTHONPATH", "").split(os.pathsep) if each]
        program = "import sys; sys.path.append(sys.argv.pop(1)); from seatrial_cli.main import main; main()"
        arguments = ["-c", program, str(Path.cwd()), "run", "--", found]
        return self._service(
            name, arguments, OTEL_SERVICE_NAME=worker_name(module), PYTHONPATH=os.pathsep.join(folders)
        )

    def _service(self, name: str, arguments: list[str], **more: str) -> Member:
        port = free_port()
        command = [sys.executable, *arguments]
        env = {**self._environment(), "OTEL_SERVICE_NAME": name, "SEATRIAL_HEALTH_PORT": str(port), **more}
        if name != "gateway":  # No other service, and no outside stage, gets the providers' keys.
            env.pop("SEATRIAL_PROVIDERS", None)
        health = f"http://127.0.0.1:{port}"
        return Member(self._settings.home, name, command, env, f"{health}/readyz", f"{health}/healthz")

    def _environment(self) -> dict[str, str]:
        settings = self._settings
        bypass = ",".join(filter(None, [os.getenv("no_proxy") or os.getenv("NO_PROXY"), "127.0.0.1"]))
        return {
            **{name: value for name, value in os.environ.items() if not name.startswith("SEATRIAL_NATS_")},
            **self._garage.access.environment(),
            **self._jaeger.exporter_environment(),
            "AWS_EC2_METADATA_DISABLED": "true",
            "HF_HUB_DISABLE_TELEMETRY": "1",
            "NO_PROXY": bypass,
            "no_proxy": bypass,
            "SEATRIAL_GATEWAY_PORT": str(self._gateway_port),
            "SEATRIAL_HEALTH_HOST": "127.0.0.1",
            "SEATRIAL_HOME": str(settings.home),
            "SEATRIAL_JAEGER_URL": self._jaeger.url,
            "SEATRIAL_MODEL_ROOTS": json.dumps([str(root) for root in settings.model_roots]),
            "SEATRIAL_NATS_URL": self._nats.url,
            "SEATRIAL_RUNTIME": "local",
            "SEATRIAL_STREAM_REPLICAS": "1",
        }


async def _start(settings: StackSettings, programs: list[Path], stage_modules: Sequence[str]) -> _Stack:
    async with asyncio.TaskGroup() as tasks:
        # Two stacks that start together must not both find port 4222 or 8000 free.
        with ExitStack() as ports_lock:
            while not _try_lock(ports_lock, installer.cache_folder() / "ports.lock"):
                await asyncio.sleep(0.1)
            stack = _Stack(settings, programs, stage_modules)
            tasks.create_task(_start_all(stack.helpers))
            await _start_all(stack.servers)
            await _start_all(stack.services)
        for worker in stack.workers:  # One at a time, since one's stage may follow another's.
            await worker.start()
    return stack


async def _start_all(members: list[Member]) -> None:
    async with asyncio.TaskGroup() as tasks:
        for member in members:
            tasks.create_task(member.start())


async def _stop_everything(settings: StackSettings) -> None:
    async def stop(names: tuple[str, ...]) -> None:
        await asyncio.gather(*(asyncio.to_thread(process_of(settings.home, name).stop) for name in names))

    (settings.home / STACK_FILE).unlink(missing_ok=True)
    workers = [folder.name for folder in (settings.home / "stack").glob(f"{_WORKER}*")]
    await stop((*SERVICES, *workers, launcher.NAME))
    await LocalRuntime(settings).halt()
    await stop(_SERVERS)


@contextmanager
def _exclusive(home: Path) -> Iterator[None]:
    """Hold the home's lock, so that only one stack runs in it."""
    with ExitStack() as held:
        try:
            free = _try_lock(held, home / "stack.lock")
        except OSError as error:
            raise FinalError("home_unusable", f"{home}: {error.strerror}.", "Set SEATRIAL_HOME.") from None
        if not free:
            raise FinalError(
                "already_running", f"A stack is running in {home} already.", "Set SEATRIAL_HOME to run another."
            )
        yield


def _try_lock(holder: ExitStack, path: Path) -> bool:
    try:
        holder.enter_context(locked(path, wait=False))
    except BlockingIOError:
        return False
    return True
