"""Finds a program on PATH, or else installs it for this user."""

import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from seatrial_common.errors import FinalError
from seatrial_runtimes.local.files import locked

_TOOL_SECONDS = 900


@dataclass(frozen=True)
class Program:
    """A server's executable, and where it can be installed from."""

    name: str
    conda: str
    """Its package on conda-forge, with the versions that will do."""
    manual_install: str
    debian: str | None = None


NATS = Program(
    "nats-server",
    "nats-server>=2.9",
    "`apt install nats-server`, `brew install nats-server`, or a release from github.com/nats-io/nats-server",
    debian="nats-server",
)
GARAGE = Program("garage", "garage>=2.2,<3", "`brew install garage`, or version 2 from garagehq.deuxfleurs.fr")
JAEGER = Program("jaeger-all-in-one", "jaeger-all-in-one", "a 1.x release from jaegertracing.io")


class _UnavailableError(Exception):
    """One way of installing did not work."""


def cache_folder() -> Path:
    default = "~/Library/Caches" if sys.platform == "darwin" else "~/.cache"
    return Path(os.getenv("XDG_CACHE_HOME") or default).expanduser().absolute() / "seatrial"


def ensure_installed(program: Program, say: Callable[[str], None] = lambda _: None) -> Path:
    """Return the path of a program, installing it into the user's cache if it is not on PATH."""
    # Debian keeps servers in /usr/sbin, which only root has on PATH.
    if found := shutil.which(program.name, path=os.pathsep.join([*os.get_exec_path(), "/usr/sbin"])):
        return Path(found).absolute()
    prefix = cache_folder() / "programs" / program.name
    executable = prefix / "bin" / program.name
    finished = prefix / ".installed"
    with locked(prefix.parent / f".{program.name}.lock"):
        if not (finished.exists() and executable.exists()):
            say(f"Installing {program.name} into {prefix}")
            _install(program, prefix)
            finished.touch()
    return executable


def _install(program: Program, prefix: Path) -> None:
    sources = {"conda-forge": _from_conda_forge, **({"Debian's package": _from_debian} if program.debian else {})}
    failures = []
    for source, install in sources.items():
        shutil.rmtree(prefix, ignore_errors=True)
        try:
            return install(program, prefix)
        except _UnavailableError as error:
            failures.append(f"{source}: {error}")
    raise FinalError(
        "program_missing",
        f"{program.name} is not on PATH and could not be installed. {' '.join(failures)}",
        f"Put {program.name} on PATH: {program.manual_install}.",
    )


def _from_conda_forge(program: Program, prefix: Path) -> None:
    _run(sys.executable, "-P", "-m", "seatrial_cli.stack.conda", prefix, program.conda)
    if not (prefix / "bin" / program.name).exists():
        raise _UnavailableError(f"its package has no {program.name}.")


def _from_debian(program: Program, prefix: Path) -> None:
    """Extract the executable from Debian's package, which needs no root."""
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        download = ("download", program.debian or program.name)
        try:
            _run("apt-get", *download, cwd=scratch)
        except _UnavailableError:  # The system's package lists are missing or stale, so fetch a set of our own.
            (scratch / "lists" / "partial").mkdir(parents=True)
            private = ("-o", f"Dir::State::Lists={scratch / 'lists'}", "-o", f"Dir::Cache={scratch}")
            _run("apt-get", *private, "update", check=False)  # It fails if any one source does.
            _run("apt-get", *private, *download, cwd=scratch)
        _run("dpkg", "-x", next(scratch.glob("*.deb")), scratch / "files")
        (prefix / "bin").mkdir(parents=True)
        shutil.copy(next(scratch.glob(f"files/usr/*bin/{program.name}")), prefix / "bin")


def _run(*command: str | Path, cwd: Path | None = None, check: bool = True) -> None:
    try:
        done = subprocess.run(command, cwd=cwd, capture_output=True, text=True, timeout=_TOOL_SECONDS)
    except FileNotFoundError:
        raise _UnavailableError(f"{command[0]} is not installed.") from None
    except subprocess.TimeoutExpired:
        raise _UnavailableError(f"no answer within {_TOOL_SECONDS} s.") from None
    if check and done.returncode:
        raise _UnavailableError(" ".join(done.stderr.split())[-300:].rstrip(".") + ".")
