"""A process that is known by a folder, so that it can be found again by whoever comes after its parent."""

import fcntl
import os
import signal
import subprocess
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

# The child records its own id, so no death of the parent can leave it running unrecorded.
_LAUNCH = ("/bin/sh", "-c", 'echo $$ > "$0" && exec "$@"')


class Process:
    """It holds a lock on a file for as long as it lives, which neither a zombie nor a reused id can fake."""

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
        """Starts it in a session of its own, with its output appended to a file. Returns its id."""
        self.folder.mkdir(parents=True, exist_ok=True)
        self._pid.unlink(missing_ok=True)
        with self._lock.open("a") as lock, self.output.open("ab") as output:
            fcntl.flock(lock, fcntl.LOCK_EX)
            child = subprocess.Popen(
                [*_LAUNCH, self._pid, *command],
                cwd=self.folder,
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                pass_fds=[lock.fileno()],
                start_new_session=True,
            )
        threading.Thread(target=self._reap, args=[child], daemon=True).start()
        return child.pid

    def stop(self, grace: float = 10) -> None:
        """SIGTERM to it and its children, then SIGKILL. Returns when it is gone."""
        patience_ends = time.monotonic() + grace
        asked = False
        while self.alive:
            overdue = time.monotonic() > patience_ends
            if (pid := self.pid) and (overdue or not asked):
                asked = True
                _signal_group(pid, signal.SIGKILL if overdue else signal.SIGTERM)
            time.sleep(0.02)

    @staticmethod
    def _reap(child: subprocess.Popen[bytes]) -> None:
        child.wait()
        _signal_group(child.pid, signal.SIGKILL)  # Its children must not outlive it.


def _signal_group(pid: int, number: signal.Signals) -> None:
    with suppress(ProcessLookupError, PermissionError):  # macOS answers the latter for a group of zombies.
        os.killpg(pid, number)
