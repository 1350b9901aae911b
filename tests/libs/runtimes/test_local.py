import pytest

from seatrial_runtimes.local.process import Process
from seatrial_runtimes.local.runtime import LocalRuntime
from seatrial_runtimes.settings import RuntimeSettings
from tests.support.runtime_contract import RuntimeContract
from tests.support.stack import processes_in
from tests.support.waiting import eventually


class TestLocalRuntime(RuntimeContract):
    @pytest.fixture
    async def runtime(self, monkeypatch, pytestconfig):
        monkeypatch.setenv("PYTHONPATH", str(pytestconfig.rootpath))
        local = LocalRuntime(RuntimeSettings())
        yield local
        await local.halt()

    @pytest.fixture
    def artifact(self, models):
        return str(models / "tiny")


async def test_a_process_that_ignores_sigterm_is_killed_with_its_children(tmp_path):
    process = Process(tmp_path / "stubborn")
    process.start(["/bin/sh", "-c", "trap '' TERM; sleep 100 & echo ready; wait"], {"PATH": "/bin:/usr/bin"})
    await eventually(process.output.read_text)
    Process(tmp_path / "stubborn").stop(grace=0.1)
    assert processes_in(tmp_path) == []
