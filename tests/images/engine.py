"""The machine's container engine: Docker if its daemon answers, or else podman."""

import os
import shutil
import subprocess
import threading
import time
from contextlib import contextmanager

from tests.cluster.rig.programs import program

# What podman needs on a machine without systemd, and with limits that it may not raise.
_WITHOUT_SYSTEMD = """
[containers]
default_ulimits = []
log_driver = "k8s-file"
[engine]
cgroup_manager = "cgroupfs"
events_logger = "file"
"""


class Engine:
    def __init__(self, name, env):
        self.name, self._env = name, env

    def __call__(self, *arguments, **options):
        return self._run(self.name, *arguments, **options)

    def compose(self, *arguments, **options):
        return self._run(program("docker-compose"), *arguments, **options)

    def has(self, image):
        return bool(self("images", "--quiet", image).strip())

    def build(self, tag, context, *options, folders=(), **options_of_run):
        """Only podman can lend a build this machine's `folders`."""
        lent = [f"--volume={each}:{each}:ro" for each in folders if self.name == "podman"]
        self("build", "--network=host", "--tag", tag, *lent, *options, context, **options_of_run)
        return tag

    def _run(self, *command, check=True, env=None, **options):
        done = subprocess.run(
            [*map(str, command)], env={**self._env, **(env or {})}, capture_output=True, text=True, **options
        )
        assert not check or done.returncode == 0, (done.stdout + done.stderr)[-8000:]
        return done.stdout


@contextmanager
def open_engine(folder):
    if shutil.which("docker") and subprocess.run(["docker", "info"], capture_output=True).returncode == 0:
        yield Engine("docker", dict(os.environ))
        return
    assert shutil.which("podman"), "This needs Docker, or podman with runc, netavark, aardvark-dns and catatonit."
    env = {**os.environ, "DOCKER_HOST": f"unix://{folder}/podman.sock"}
    if not (has_systemd := os.path.isdir("/run/systemd/system")):  # noqa: PTH112
        (folder / "containers.conf").write_text(_WITHOUT_SYSTEMD)
        env["CONTAINERS_CONF"] = str(folder / "containers.conf")
    engine, stopping = Engine("podman", env), threading.Event()

    def check_health():
        """podman leaves that to systemd's timers."""
        while not (has_systemd or stopping.wait(2)):
            starting = engine("ps", "--quiet", "--filter=health=starting", "--filter=name=seatrial-images", check=False)
            for container in starting.split():
                engine("healthcheck", "run", container, check=False)

    with subprocess.Popen(["podman", "system", "service", "--time=0", env["DOCKER_HOST"]], env=env) as service:
        (checks := threading.Thread(target=check_health)).start()
        try:
            while service.poll() is None and not (folder / "podman.sock").exists():
                time.sleep(0.1)
            yield engine
        finally:
            stopping.set()
            checks.join()
            service.terminate()
