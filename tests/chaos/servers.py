"""A nats-server that can be clustered. The replicas of 2.9, which Debian 12 has, drift apart under these faults."""

import re
import shutil
import subprocess
import tempfile
from pathlib import Path

from seatrial_cli.stack import installer
from seatrial_cli.stack.nats import version_of

KEYRING = Path("/usr/share/keyrings/debian-archive-keyring.gpg")


def clustering_nats():
    """The usual one if it is new enough, or else Debian 13's, from the machine's own mirror. None if there is none."""
    if version_of(usual := installer.provide(installer.NATS)) >= (2, 10):
        return usual
    program = installer.cache_folder() / "programs" / "nats-server-trixie" / "nats-server"
    if not program.exists() and KEYRING.exists():
        with tempfile.TemporaryDirectory() as scratch:
            if found := _from_trixie(Path(scratch)):
                program.parent.mkdir(parents=True, exist_ok=True)
                Path(shutil.copy(found, program.with_suffix(".part"))).rename(program)
    return program if program.exists() else None


def _from_trixie(scratch):
    def run(*command):
        return subprocess.run(command, cwd=scratch, capture_output=True, text=True).stdout

    mirror = re.search(r"'(\S+)/dists/bookworm/InRelease'", run("apt-get", "update", "--print-uris"))
    if not mirror:
        return None
    (scratch / "lists" / "partial").mkdir(parents=True)
    (scratch / "sources.list").write_text(f"deb [signed-by={KEYRING}] {mirror[1]} trixie main\n")
    places = {
        "Etc::SourceList": "sources.list",
        "Etc::SourceParts": "none",
        "State::Lists": "lists",
        "Cache": "",
    }
    apt = ["apt-get", *(f"-oDir::{key}={scratch / place}" for key, place in places.items())]
    run(*apt, "update")
    run(*apt, "download", "nats-server")
    for package in scratch.glob("*.deb"):
        run("dpkg", "-x", package, "files")
    return next(scratch.glob("files/usr/*bin/nats-server"), None)
