"""`seatrial up` as a user runs it."""

import json
import os
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
from yarl import URL

from seatrial import connect
from seatrial_cli.stack.ports import Ports
from seatrial_common.messaging.bus import Bus
from seatrial_common.process.ports import free_port
from seatrial_common.settings import BusSettings
from tests.support import forks
from tests.support.services import SMALL_CHECKS

SEATRIAL = str(Path(sys.executable).with_name("seatrial"))


def seatrial(*arguments, env=None, check=True, **options):
    """Run the command line. It starts as a fork, unless there are options that only `subprocess` has."""
    command, env = [SEATRIAL, *map(str, arguments)], {**os.environ, **(env or {})}
    if options.keys() <= {"cwd", "input"}:
        done = forks.run(command, env, **options)
    else:
        done = subprocess.run(command, env=env, capture_output=True, text=True, **options)
    assert not check or done.returncode == 0, done.stdout + done.stderr
    assert "Traceback" not in done.stderr, done.stderr
    return done


def processes_in(folder, leaders=False):
    """Every process of a stack works in a folder of its home. `leaders` leaves out the children of those it began."""
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error, ProcessLookupError):
            inside = process.cwd().startswith(str(Path(folder).resolve()))
            if inside and not (leaders and os.getsid(process.pid) != process.pid):
                found.append(process.cmdline())
    return found


def listener_at(endpoint):
    port = URL(endpoint).port
    return psutil.Process(
        next(it.pid for it in psutil.net_connections() if it.status == "LISTEN" and it.laddr.port == port)
    )


class Stack:
    def __init__(self, home, models, *options, **env):
        self.home = home
        self.options = options
        self.env = {
            "SEATRIAL_HOME": str(home),
            "SEATRIAL_MODEL_ROOTS": str(models),
            "SEATRIAL_JUDGE_REPO": str(models / "judge"),
            "SEATRIAL_HARDWARE_PROFILES": json.dumps({"cpu": SMALL_CHECKS}),
            "SEATRIAL_GRACE_PERIOD": "1",
            "SEATRIAL_RECONCILE_INTERVAL": "0.5",
            **env,
        }

    def __enter__(self):
        if not (self.home / "ports.json").exists():
            # Another test's stack could take the usual ports while this one restarts.
            Ports(**{name: free_port() for name in Ports.model_fields}).save(self.home)
        before = self.description if (self.home / "stack.json").exists() else None
        self.process = subprocess.Popen([SEATRIAL, "up", *self.options], env={**os.environ, **self.env})
        while self._described() in (None, before):
            assert self.process.poll() is None, "seatrial up ended"
            time.sleep(0.05)
        return self

    def __exit__(self, *_):
        self.process.terminate()
        self.process.wait()

    @property
    def description(self):
        return json.loads((self.home / "stack.json").read_text())

    @property
    def headers(self):
        """The headers with which an admin calls the gateway."""
        return {"Authorization": f"Bearer {self.description['admin_key']}"}

    def connect(self):
        return Bus.connect(BusSettings(nats_url=self.description["nats_url"]), "tests")

    def client(self, place="nats_url"):
        """The Python client as an admin, over NATS or with `gateway_url` over HTTP."""
        return connect(self.description[place], key=self.description["admin_key"])

    def cli(self, *arguments, **options):
        return seatrial(*arguments, env=self.env, **options)

    def json(self, *arguments, **options):
        return json.loads(self.cli(*arguments, "--json", **options).stdout)

    def _described(self):
        with suppress(FileNotFoundError):
            return self.description
        return None
