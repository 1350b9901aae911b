import asyncio
import os
import sys
import uuid
from pathlib import Path

import pytest
import structlog
from hypothesis import settings as hypothesis_settings
from hypothesis.internal.conjecture import providers

from seatrial_cli.stack import installer
from seatrial_cli.stack.garage import Garage
from seatrial_cli.stack.nats import Nats
from seatrial_common.messaging.bus import Bus
from seatrial_common.messaging.streams import declare_streams
from seatrial_common.process import ports
from seatrial_common.process.imports import importing
from seatrial_common.process.threads import LOW_SPIN_ENV
from seatrial_common.settings import BusSettings, StoreSettings
from seatrial_common.storage.store import Store
from seatrial_common.telemetry import tracing
from seatrial_runtimes.local import process
from tests.support import forks
from tests.support.hub import Hub
from tests.support.stack import Stack, processes_in

# Whatever platform or collector the developer's shell points at, the tests must not reach it.
for variable in [name for name in os.environ if name.startswith(("SEATRIAL_", "OTEL_"))]:
    del os.environ[variable]
os.environ.update(LOW_SPIN_ENV, AWS_EC2_METADATA_DISABLED="true", HF_HUB_DISABLE_TELEMETRY="1")
# The xdist workers keep every core busy, and on tiny models more threads would only wait for each other.
os.environ.setdefault("OMP_NUM_THREADS", "1")
tracing.configure("tests")
# The default formatter takes a second to draw each traceback, during which every service in the process stands still.
structlog.dev.ConsoleRenderer.get_active().exception_formatter = structlog.dev.plain_traceback

hypothesis_settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=100, database=None)
hypothesis_settings.load_profile("seeded")
# Hypothesis also draws constants from the modules that are imported, which depend on the tests that ran before.
providers._get_local_constants = lambda: providers._local_constants

# A port is chosen some time before it is bound, so each xdist worker chooses from a range of its own.
# The stacks that the tests start choose from 20000 up.
if worker := os.getenv("PYTEST_XDIST_WORKER"):
    first_port = 10000 + 800 * (int(worker.removeprefix("gw")) % 8)
    ports._UNASSIGNED = range(first_port, first_port + 800)

SYSTEM_FOLDERS = [Path(__file__).with_name(name) for name in ("system", "chaos", "cluster", "gpu")]
SHARED_SERVERS = ("plane", "stack")
"""Session fixtures that are too costly to start in every xdist worker."""


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers(config):
    """Use one worker more than there are cores, since a test spends part of its time waiting for servers.

    The system tests get no extra worker, because each of them runs many processes.
    """
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count()
    return cores + (config.getoption("markexpr") != "system")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Mark the system tests, and send the tests that share a costly fixture to one xdist worker."""
    for item in items:
        if any(item.path.is_relative_to(folder) for folder in SYSTEM_FOLDERS):
            item.add_marker(pytest.mark.system)
        if group := xdist_group_of(item):
            item.add_marker(pytest.mark.xdist_group(group))


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Keep the garbage collector away from all that the tests import, which it would walk again and again."""
    with importing():
        return (yield)


def xdist_group_of(item):
    """Name the group by the shared server that the test uses, or else by the folder or file whose fixture it uses."""
    scopes = {name: definitions[-1].scope for name, definitions in item._fixtureinfo.name2fixturedefs.items()}
    for name in SHARED_SERVERS:
        if scopes.get(name) == "session":
            return name
    if "package" in scopes.values():
        return item.path.parent.name
    return f"{item.path.parent.name}.{item.path.stem}" if "module" in scopes.values() else None


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("SEATRIAL_HOME", str(tmp_path / "home"))
    return tmp_path / "home"


@pytest.fixture(autouse=True)
def no_model_hub(request, monkeypatch):
    """Keep the tests of `make test` and `make test-gpu` from reaching the real Hub."""
    if not request.node.get_closest_marker("system") or request.path.parent.name == "gpu":
        set_hub_endpoint(monkeypatch, "http://127.0.0.1:1")


def set_hub_endpoint(monkeypatch, url):
    monkeypatch.setattr("huggingface_hub.constants.ENDPOINT", url)
    template = url + "/{repo_id}/resolve/{revision}/{filename}"
    monkeypatch.setattr("huggingface_hub.constants.HUGGINGFACE_CO_URL_TEMPLATE", template)
    monkeypatch.setenv("HF_ENDPOINT", url)


@pytest.fixture(autouse=True)
def forked_workloads(monkeypatch):
    """Have the local runtime fork its jobs and predictors from the tests' own server, when a home has no launcher."""
    from_launcher = process.fork_from

    def fork_from(launcher, *workload):
        return from_launcher(launcher, *workload) or forks.fork_workload(*workload)

    monkeypatch.setattr(process, "fork_from", fork_from)


@pytest.fixture
def several_threads():
    """Let torch use two threads, for the tests of code that shares work between threads."""
    import torch

    before = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(before)


@pytest.fixture
async def nats_server(tmp_path, monkeypatch):
    server = Nats(tmp_path / "servers", installer.ensure_installed(installer.NATS))
    config = server.process.folder / "nats.conf"
    config.write_text(config.read_text().replace('"always"', '"2m"'))  # No test cuts the power, and a sync is slow.
    monkeypatch.setenv("SEATRIAL_NATS_URL", server.url)
    await server.start()
    yield server
    await server.stop()


@pytest.fixture
async def bus(nats_server):
    async with Bus.connect(BusSettings(), "tests") as connected:
        await declare_streams(connected.js, 1)
        yield connected


@pytest.fixture(scope="session")
def garage(tmp_path_factory):
    server = Garage(tmp_path_factory.mktemp("garage"), installer.ensure_installed(installer.GARAGE), "seatrial")
    try:
        asyncio.run(server.start())
        yield server
    finally:
        server.process.stop()


@pytest.fixture
def store(garage, monkeypatch):
    """Real S3, with a bucket that does not exist yet."""
    for name, value in {**garage.access.environment(), "SEATRIAL_S3_BUCKET": f"b{uuid.uuid4().hex}"}.items():
        monkeypatch.setenv(name, value)
    return Store(StoreSettings())


@pytest.fixture
def hub(monkeypatch):
    with Hub() as serving:
        set_hub_endpoint(monkeypatch, serving.url)
        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_DISABLE_XET", False)
        yield serving


@pytest.fixture(scope="session")
def models(tmp_path_factory):
    """A folder with a tiny chat model, a tiny judge and a tiny reward model."""
    from tests.support import tiny

    root = tmp_path_factory.mktemp("models")
    tiny.causal_lm(root / "tiny")
    tiny.classifier(root / "judge", ["toxic", "obscene"])
    tiny.classifier(root / "reward", ["score"])
    return root


@pytest.fixture(scope="session")
def stack(tmp_path_factory, models):
    """One running `seatrial up`, shared by every test that needs no settings of its own."""
    home = tmp_path_factory.mktemp("stack") / 'my home\'s "folder"'
    with Stack(home, models) as running:
        yield running
    assert running.process.returncode == 0
    assert processes_in(home) == []
    assert not (home / "stack.json").exists()
