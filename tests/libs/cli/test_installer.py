import subprocess
import sys

import pytest

from seatrial_cli.stack import installer
from seatrial_common.errors import FinalError


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


def test_a_program_on_path_is_preferred(tmp_path, monkeypatch):
    (tmp_path / "garage").touch(mode=0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert installer.ensure_installed(installer.GARAGE) == tmp_path / "garage"


def test_a_program_is_installed_once_for_the_user(tmp_path, monkeypatch):
    monkeypatch.setattr("shutil.which", lambda *_, **__: None)
    said = []
    first, second = (installer.ensure_installed(installer.NATS, said.append) for _ in range(2))
    assert first == second
    assert first.is_relative_to(tmp_path / "cache")
    assert len(said) == 1
    assert subprocess.check_output([first, "--version"], text=True).startswith("nats-server")


def test_what_cannot_be_installed_is_named_with_what_to_do(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(sys, "executable", "/usr/bin/false")
    with pytest.raises(FinalError, match=r"conda-forge: .*apt-get is not installed") as missing:
        installer.ensure_installed(installer.Program("rare-server", "rare", "`brew install rare`", debian="rare"))
    assert missing.value.remedy == "Put rare-server on PATH: `brew install rare`."
