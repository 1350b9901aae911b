"""Supervises a process through files in a folder, so that it can be found again after its parent has ended."""

import fcntl
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from seatrial_runtimes.local.forking import fork_from

# The child records its own id, so no death of the parent can leave it running unrecorded.
_LAUNCH = ("/bin/sh", "-c", 'echo $$ > "$0" && exec "$@"')


class Process:
    """A process that is identified by its folder.

    It holds a lock on a file for as long as it lives, which neither a zombie nor a reused id can fake.
    """

    def __init__(self, folder: Path, output: Path | None = None) -> None:
        self.folder = folder
        self.output = output or folder / "output.log"
        self._lock = folder / "alive"
        self._pid = folder / "pid"

    @property
    def alive(self) -> bool:
        try:
            with self._lock.open() as file:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        except FileNotFoundError:
            pass
        return False

    @property
    def pid(self) -> int | None:
        with suppress(FileNotFoundError, ValueError):
            return int(self._pid.read_text())
        return None

    def start(self, command: Sequence[str | Path], env: Mapping[str, str]) -> int:
        """Start the process in a session of its own, with its output appended to a file, and return its id."""
        with self._starting() as (lock, output):
            return self._spawn(command, env, lock, output)

    def start_module(self, arguments: Sequence[str], env: Mapping[str, str], launcher: Path) -> None:
        """Start `python -m`, as a fork of the launcher in that folder if there is one, which is faster."""
        with self._starting() as (lock, output):
            if not fork_from(launcher, arguments, env, self._pid, lock, output):
                self._spawn([sys.executable, "-m", *arguments], env, lock, output)

    def send(self, number: signal.Signals) -> None:
        """Send a signal to the process and its children, if it lives."""
        while self.alive:
            if pid := self.pid:  # One that has just been started has not recorded it yet.
                return _signal_group(pid, number)
            time.sleep(0.02)
        return None

    def stop(self, grace: float = 10) -> None:
        """Send the process SIGTERM, and kill it after `grace` seconds. Return when it is gone.

        As in a container, its children get no SIGTERM, since it may need them to finish its work. They die with it.
        """
        deadline = time.monotonic() + grace
        pid = None
        while self.alive:
            if pid is None and (pid := self.pid):
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGTERM)
                _signal_group(pid, signal.SIGCONT)  # A stopped process hears nothing else.
            if pid and time.monotonic() > deadline:
                _signal_group(pid, signal.SIGKILL)
            time.sleep(0.02)
        if pid:
            _signal_group(pid, signal.SIGKILL)

    @contextmanager
    def _starting(self) -> Iterator[tuple[int, int]]:
        """Take the process's lock, and yield the descriptors of that lock and of the output file."""
        self.folder.mkdir(parents=True, exist_ok=True)
        self._pid.unlink(missing_ok=True)
        with self._lock.open("a") as lock, self.output.open("ab") as output:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield lock.fileno(), output.fileno()

    def _spawn(self, command: Sequence[str | Path], env: Mapping[str, str], lock: int, output: int) -> int:
        child = subprocess.Popen(
            [*_LAUNCH, self._pid, *command],
            cwd=self.folder,
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            pass_fds=[lock],
            start_new_session=True,
        )
        threading.Thread(target=self._reap, args=[child], daemon=True).start()
        return child.pid

    @staticmethod
    def _reap(child: subprocess.Popen[bytes]) -> None:
        child.wait()
        _signal_group(child.pid, signal.SIGKILL)  # Its children must not outlive it.


def _signal_group(pid: int, number: signal.Signals) -> None:
    with suppress(ProcessLookupError, PermissionError):  # macOS answers the latter for a group of zombies.
        os.killpg(pid, number)
