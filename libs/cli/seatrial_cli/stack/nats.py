"""NATS with JetStream, on loopback."""

import os
import re
import subprocess
from pathlib import Path

from seatrial_cli.stack.member import Member, answers_ok
from seatrial_common.errors import FinalError
from seatrial_common.process.ports import free_port
from seatrial_runtimes.local.files import write_private

_NO_LIMIT = 2**50


class Nats(Member):
    def __init__(self, home: Path, program: Path, port: int | None = None) -> None:
        port = free_port(port)
        monitor = free_port()
        self.url = f"nats://127.0.0.1:{port}"
        super().__init__(home, "nats", [program, "-c", "nats.conf"], os.environ, f"http://127.0.0.1:{monitor}/healthz")
        # Left to itself the server syncs every two minutes, and a power cut loses what it has acknowledged.
        sync = ", sync_interval: always" if version_of(program) >= (2, 10) else ""
        # It would also take three quarters of what is free at its start as its limit, and keep that once more is free.
        jetstream = f'store_dir: "data", max_file_store: {_NO_LIMIT}{sync}'
        config = f"listen: 127.0.0.1:{port}\nhttp: 127.0.0.1:{monitor}\njetstream {{ {jetstream} }}\n"
        write_private(self.process.folder / "nats.conf", config)
        self._accounts_url = f"http://127.0.0.1:{monitor}/jsz"

    async def responds(self) -> bool:
        """Return whether JetStream answers.

        A write to a full disk shuts JetStream down. In 2.9 it deadlocks it instead, which only `/jsz` shows.
        """
        return await answers_ok(self._accounts_url) and await super().responds()


def version_of(program: Path) -> tuple[int, int]:
    """Return the major and minor version of a nats-server, and refuse one that is too old."""
    output = subprocess.run([program, "--version"], capture_output=True, text=True).stdout
    found = re.search(r"(\d+)\.(\d+)", output)
    version = (int(found[1]), int(found[2])) if found else (0, 0)
    if version < (2, 9):
        raise FinalError(
            "program_too_old",
            f"{program} is {output.strip() or 'of no known version'}; Seatrial needs 2.9 or later.",
            "Upgrade it, or take it off PATH so that Seatrial installs its own.",
        )
    return version
