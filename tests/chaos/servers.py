"""A nats-server that can be clustered. The replicas of 2.9, which Debian 12 has, drift apart under these faults."""

import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

from seatrial_cli.stack import installer
from seatrial_cli.stack.member import Member
from seatrial_cli.stack.nats import version_of
from seatrial_common.process.ports import free_port

KEYRING = Path("/usr/share/keyrings/debian-archive-keyring.gpg")


def nats_cluster(home, program, count):
    """Its servers, which are not started, and their URLs as one setting."""
    ports, routes = ([free_port() for _ in range(count)] for _ in range(2))
    peers, servers = ", ".join(f'"nats://127.0.0.1:{route}"' for route in routes), []
    for index, (port, route) in enumerate(zip(ports, routes, strict=True)):
        name, monitor = f"nats-{index}", free_port()
        cluster = f"cluster {{ name: chaos, listen: 127.0.0.1:{route}, routes: [{peers}] }}" * (count > 1)
        (config := home / f"{name}.conf").write_text(
            f"server_name: {name}\nlisten: 127.0.0.1:{port}\nhttp: 127.0.0.1:{monitor}\n"
            f'jetstream {{ store_dir: "data" }}\n{cluster}\n'
        )
        servers.append(Member(home, name, [program, "-c", config], os.environ, f"http://127.0.0.1:{monitor}/healthz"))
    return servers, ",".join(f"nats://127.0.0.1:{port}" for port in ports)


def clustering_nats():
    """The usual one if it is new enough, or else Debian 13's, from the machine's own mirror. None if there is none."""
    if version_of(usual := installer.ensure_installed(installer.NATS)) >= (2, 10):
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
