import asyncio
import os
import signal
import sys

import psutil
import pytest

from seatrial_cli.stack.launcher import Launcher
from seatrial_common.process.probes import FINISH_SECONDS
from seatrial_common.records.workloads import Owner
from seatrial_runtimes.local.forking import can_fork, launcher_folder
from seatrial_runtimes.local.process import Process
from seatrial_runtimes.local.runtime import LocalRuntime
from seatrial_runtimes.port import ServiceHealth, Workload
from seatrial_runtimes.settings import RuntimeSettings
from tests.support.runtime_contract import JOB, SERVICE, JobContract, ServiceContract, ignore, job, service, starts
from tests.support.stack import processes_in
from tests.support.waiting import eventually


class TestLocalRuntime(JobContract, ServiceContract):
    @pytest.fixture(autouse=True)
    def forked_workloads(self):
        """Here, how the runtime starts a process is what is tested."""

    @pytest.fixture
    async def runtime(self, monkeypatch, pytestconfig):
        monkeypatch.setenv("PYTHONPATH", str(pytestconfig.rootpath))
        monkeypatch.setattr("seatrial_runtimes.local.runtime._PROBE_SECONDS", 1)  # A frozen service is found sooner.
        local = LocalRuntime(RuntimeSettings())
        yield local
        await local.halt()

    @pytest.fixture
    def artifact(self, models):
        return str(models / "tiny")


async def test_the_folder_of_a_start_that_met_a_full_disk_is_deleted(home):
    (folder := home / "workloads" / "half-made").mkdir(parents=True)
    owner = Owner(uid="0" * 12, stage="deploy")
    await LocalRuntime(RuntimeSettings()).delete(Workload(kind="service", name=folder.name, owner=owner))
    assert not folder.exists()


async def test_a_deleted_service_is_not_killed_while_its_open_requests_may_still_go_on(home, monkeypatch):
    (folder := home / "workloads" / SERVICE.name).mkdir(parents=True)
    (folder / "workload.json").write_text(SERVICE.model_dump_json())
    graces = []
    monkeypatch.setattr(Process, "stop", lambda _, grace=0: graces.append(grace))
    await LocalRuntime(RuntimeSettings()).delete(SERVICE)
    assert graces[0] > FINISH_SECONDS


@pytest.fixture(scope="module")
def launcher(tmp_path_factory, pytestconfig, models):
    """After the models, since importing torch adds to this process's variables."""
    member = Launcher(tmp_path_factory.mktemp("launcher"), {**os.environ, "PYTHONPATH": str(pytestconfig.rootpath)})
    try:
        asyncio.run(member.start())
        yield member
    finally:
        member.process.stop()


@pytest.mark.skipif(not can_fork(), reason="workloads are started afresh here")
class TestWithALauncher(TestLocalRuntime):
    @pytest.fixture(autouse=True)
    def no_model_hub(self):
        """A job must have the launcher's own Hub variables to be forked from it. These jobs download nothing."""

    @pytest.fixture(autouse=True)
    def shared(self, launcher, home, monkeypatch):
        monkeypatch.setattr("seatrial_runtimes.local.forking._ANSWER_SECONDS", 120)  # A busy machine forks slowly.
        launcher_folder(home).parent.mkdir(parents=True)
        launcher_folder(home).symlink_to(launcher.process.folder)

    async def parent_of_a_job(self, runtime, home, folder):
        running = asyncio.create_task(runtime.run_job(job(folder, held=True), ignore))
        await eventually(lambda: (folder / "starts").exists())
        parent = psutil.Process(Process(home / "workloads" / JOB.name).pid).ppid()
        (folder / "go").touch()
        await running
        return parent

    async def test_a_job_is_its_fork(self, runtime, launcher, home, tmp_path):
        assert await self.parent_of_a_job(runtime, home, tmp_path) == launcher.pid

    async def test_one_jobs_token_is_not_left_for_the_next(self, runtime, tmp_path):
        await runtime.put_secret("mine", "secret")
        assert (await runtime.run_job(job(tmp_path, secrets={"HF_TOKEN": "mine"}), ignore))["token"] == "secret"
        await runtime.delete(JOB)
        assert (await runtime.run_job(job(tmp_path), ignore))["token"] == os.getenv("HF_TOKEN")

    async def test_a_job_that_would_import_otherwise_starts_afresh(self, runtime, home, tmp_path, monkeypatch):
        monkeypatch.setenv("HF_ENDPOINT", "http://127.0.0.1:1")
        assert await self.parent_of_a_job(runtime, home, tmp_path) == os.getpid()

    async def test_a_frozen_launcher_is_passed_over_and_starts_no_copy(
        self, runtime, launcher, home, tmp_path, monkeypatch
    ):
        monkeypatch.setattr("seatrial_runtimes.local.forking._ANSWER_SECONDS", 1)
        os.kill(launcher.pid, signal.SIGSTOP)
        try:
            assert await self.parent_of_a_job(runtime, home, tmp_path) == os.getpid()
        finally:
            os.kill(launcher.pid, signal.SIGCONT)
        await runtime.delete(JOB)
        await runtime.run_job(job(tmp_path), ignore)
        assert starts(tmp_path) == 2

    async def test_a_job_outlives_the_launcher(self, runtime, launcher, tmp_path):
        running = asyncio.create_task(runtime.run_job(job(tmp_path, held=True, text="on"), ignore))
        await eventually(lambda: (tmp_path / "starts").exists())
        os.kill(launcher.pid, signal.SIGKILL)
        await eventually(lambda: not launcher.process.alive, 10)
        (tmp_path / "go").touch()
        assert (await running)["text"] == "on"
        await launcher.start()


async def test_a_process_that_ignores_sigterm_is_killed_with_its_children(tmp_path):
    process = Process(tmp_path / "stubborn")
    process.start(["/bin/sh", "-c", "trap '' TERM; sleep 100 & echo ready; wait"], {"PATH": "/bin:/usr/bin"})
    await eventually(process.output.read_text)
    Process(tmp_path / "stubborn").stop(grace=0.1)
    assert processes_in(tmp_path) == []


async def test_a_process_that_is_stopped_can_still_use_its_children_and_they_end_with_it(tmp_path):
    program = """
import signal
import sys, subprocess
echo = subprocess.Popen(["cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
subprocess.Popen(["sleep", "100"])
signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})
print("ready", flush=True)
signal.sigwait({signal.SIGTERM})
print(echo.communicate("drained")[0], flush=True)
"""
    process = Process(tmp_path / "draining")
    process.start([sys.executable, "-c", program], {"PATH": "/bin:/usr/bin"})
    await eventually(process.output.read_text)
    process.stop(grace=60)
    assert process.output.read_text().split() == ["ready", "drained"]
    await eventually(lambda: not processes_in(tmp_path))


async def test_a_service_that_freezes_as_it_starts_is_stuck_though_nobody_waits_for_it(home, models, monkeypatch):
    runtime, process = LocalRuntime(RuntimeSettings()), Process(home / "workloads" / SERVICE.name)

    async def freeze(_step):
        os.kill(process.pid, signal.SIGSTOP)
        raise ConnectionAbortedError("The deployer dies here.")

    try:
        with pytest.raises(ConnectionAbortedError):
            await runtime.ensure_service(service(str(models / "tiny")), freeze)
        monkeypatch.setattr("seatrial_runtimes.local.runtime._SILENT_SECONDS", 1)
        monkeypatch.setattr("seatrial_runtimes.local.runtime._PROBE_SECONDS", 1)
        assert (await runtime.inspect_service(SERVICE.name)).endpoint is None
        assert await runtime.check_service(SERVICE.name) is ServiceHealth.STUCK
    finally:
        process.stop(grace=0)


async def test_a_paused_job_stands_still_until_it_is_adopted(tmp_path, monkeypatch, pytestconfig):
    monkeypatch.setenv("PYTHONPATH", str(pytestconfig.rootpath))
    runtime, spec, pids = LocalRuntime(RuntimeSettings()), job(tmp_path, held=True), tmp_path / "starts"
    first = asyncio.create_task(runtime.run_job(spec, ignore))
    try:
        process = psutil.Process(int(await eventually(lambda: pids.exists() and pids.read_text())))
        first.cancel()
        await asyncio.wait([first])  # The job may be running before the runtime has noted its process.
        await runtime.pause_job(spec.name)
        await eventually(lambda: process.status() == psutil.STATUS_STOPPED)
        (tmp_path / "go").touch()
        assert await runtime.run_job(spec, ignore)
        assert starts(tmp_path) == 1
    finally:
        await runtime.halt()
