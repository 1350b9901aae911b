"""Starts a workload as a fork of the launcher, a process that has imported torch and transformers already.

It is only a short cut: without a launcher that answers and fits, the workload is started afresh. The launcher forks
before it reads a request, so no submission's token or input is in the memory that the next one inherits.
"""

import json
import os
import runpy
import signal
import socket
import struct
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from seatrial_runtimes.local.files import write_private

ADDRESS = "address"
"""A file in the launcher's folder. The socket is abstract, so a home of any length works and can be copied."""

_ANSWER_SECONDS = 2
_READ_ON_IMPORT = ("HF_", "HUGGING", "TRANSFORMERS_", "TORCH", "OMP_", "GOMP_", "KMP_", "MKL_", "PYTHON", "XDG_", "LD_")
_GPU_DRIVERS = ("/dev/nvidiactl", "/dev/dxg", "/dev/kfd")


def launcher_folder(home: Path) -> Path:
    return home / "stack" / "launcher"


def can_fork() -> bool:
    """Return whether workloads may be forked here. Neither macOS's libraries nor a GPU's driver survive a fork."""
    return sys.platform == "linux" and not any(Path(device).exists() for device in _GPU_DRIVERS)


def fork_from(
    launcher: Path, arguments: Sequence[str], env: Mapping[str, str], pid_file: Path, lock: int, output: int
) -> bool:
    """Ask the launcher to run `python -m` with these arguments in the pid file's folder. Return whether it did."""
    with suppress(OSError), socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(_ANSWER_SECONDS)
        connection.connect(bytes.fromhex((launcher / ADDRESS).read_text()))
        # Nothing is sent until a child is there to take it, so one that comes late cannot start a second copy.
        if _is_same_user(connection) and connection.recv(1):
            connection.settimeout(None)
            socket.send_fds(connection, [b"."], [lock, output])
            connection.sendall(json.dumps([sys.executable, arguments, dict(env), str(pid_file)]).encode())
            connection.shutdown(socket.SHUT_WR)
            return bool(connection.recv(1))
    return False


def serve(warm_up: Callable[[], None]) -> NoReturn:
    """Run the launcher, which forks once for each connection. `warm_up` must leave no thread running."""
    launcher_setup = sys.executable, _import_time_variables(os.environ)
    inherited = _inherited_descriptors()
    warm_up()
    signal.signal(signal.SIGCHLD, _reap)
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind("")
        listener.listen()
        write_private(Path(ADDRESS).absolute(), listener.getsockname().hex())
        while True:
            connection, _ = listener.accept()
            with suppress(OSError):  # Such as no memory for a fork.
                if _is_same_user(connection) and os.fork() == 0:
                    break
            connection.close()
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    for descriptor in inherited:  # Among them is the lock which says that the launcher lives.
        os.close(descriptor)
    with connection:
        module = _become_workload(connection, launcher_setup)
    sys.modules.pop(module, None)  # As under `python -m`, it is not imported twice.
    runpy.run_module(module, run_name="__main__", alter_sys=True)
    sys.exit()


def _become_workload(connection: socket.socket, launcher_setup: tuple[str, dict[str, str]]) -> str:
    """Read the request in a forked child, take on its environment and output, and return the module to run."""
    from setproctitle import setproctitle

    try:
        connection.sendall(b".")
        _, (_lock, output), _, _ = socket.recv_fds(connection, 1, 2)  # The lock is held for as long as it is open.
        with connection.makefile("rb") as request:
            python, arguments, env, pid_file = json.load(request)
        if (python, _import_time_variables(env)) != launcher_setup:
            os._exit(1)
        os.setsid()
        os.chdir(Path(pid_file).parent)
        Path(pid_file).write_text(str(os.getpid()))
    except (OSError, ValueError):
        os._exit(1)
    for stream in (sys.stdout, sys.stderr):
        os.dup2(output, stream.fileno())
    os.environ["SPT_NOENV"] = "1"  # Or the title would overwrite what `ps` shows of the environment.
    setproctitle(" ".join(["python", "-m", *arguments]))
    os.environ.clear()
    os.environ.update(env)
    sys.argv = list(arguments)
    tempfile.tempdir = None
    with suppress(OSError):  # A workload outlives the service that asked for it.
        connection.sendall(b".")
    return str(arguments[0])


def _inherited_descriptors() -> list[int]:
    found = []
    for number in (int(path.name) for path in Path("/proc/self/fd").iterdir()):
        with suppress(OSError):  # One was the listing's own.
            found += [number] * (number > 2 and os.get_inheritable(number))
    return found


def _import_time_variables(env: Mapping[str, str]) -> dict[str, str]:
    """Return the variables that libraries read on import, which a fork therefore cannot change."""
    return {name: value for name, value in env.items() if name.startswith(_READ_ON_IMPORT) and name != "HF_TOKEN"}


def _is_same_user(connection: socket.socket) -> bool:
    """Return whether the peer is the same user. Both sides check this, since an abstract socket has no permissions."""
    _, user, _ = struct.unpack("3I", connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
    return bool(user == os.getuid())


def _reap(*_: object) -> None:
    with suppress(ChildProcessError):
        while pid := os.waitpid(-1, os.WNOHANG)[0]:
            with suppress(ProcessLookupError):
                os.killpg(pid, signal.SIGKILL)  # Its children must not outlive it.
