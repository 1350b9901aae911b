"""Runs a pod's container as a process, with its own command and environment, as a kubelet would prepare them.

Pulls follow pkg/kubelet/images/image_manager.go, and probes pkg/kubelet/prober/worker.go, of Kubernetes 1.34.
"""

import base64
import os
import re
import signal
import subprocess
import sys
import time
import urllib.request
from contextlib import suppress
from pathlib import Path

import psutil

from tests.support import forks

IMAGE = {
    "PATH": f"{Path(sys.executable).parent}:/usr/bin:/bin",
    "PYTHONPATH": str(Path(__file__).parents[3]),
    "AWS_EC2_METADATA_DISABLED": "true",
}
DNS = Path(__file__).parent / "dns"
_BYTES = {"Mi": 2**20, "Gi": 2**30}
_TERMINATED_SECONDS, _BACK_OFF_SECONDS, _PROBE_SECONDS = 1, 5, 2


class MissingError(Exception):
    pass


def timestamp():
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())


class Container:
    def __init__(self, kube, pod, spec, folder, port, restarts, services):
        self._kube, self._namespace, self._pod, self.spec = kube, pod["metadata"]["namespace"], pod["spec"], spec
        self._folder, self._port, self._restarts = folder, port, restarts
        self.log, self._last_words = folder / f"{spec['name']}.log", folder / f"{spec['name']}.last"
        self.process, self.ending, self._waiting = None, None, {"reason": "ContainerCreating"}
        self._ready, self._starts, self._ended_at, self._oom = False, 0, 0, False
        self._started_at, self._probed_at, self._failures = None, 0, 0
        self._dns = {
            "CLUSTER_SERVICES": str(services),
            "PYTHONPATH": f"{IMAGE['PYTHONPATH']}:{DNS}",
        }
        self._created_at, self._hook = time.monotonic(), None

    @property
    def succeeded(self):
        return bool(self.ending) and self.ending["exitCode"] == 0

    def advance(self, stopping):
        if self.process:
            self._tend(stopping)
        elif stopping:
            self._restarts = False
        elif not self.ending or (self._loops and time.monotonic() > self._ended_at + _BACK_OFF_SECONDS):
            self._start()

    def kill(self, number=signal.SIGKILL):
        if self._hook:
            self._hook.kill()
        if self.process:
            with suppress(ProcessLookupError):
                os.killpg(self.process.pid, number)

    def status(self):
        state, last = {"waiting": self._waiting}, {}
        if self.process:
            state = {"running": {"startedAt": self._started_at}}
        elif self._loops and time.monotonic() > self._ended_at + _TERMINATED_SECONDS:
            state, last = {"waiting": {"reason": "CrashLoopBackOff"}}, {"terminated": self.ending}
        elif self.ending:
            state = {"terminated": self.ending}
        known = {"name": self.spec["name"], "image": self.spec["image"], "imageID": ""}
        return {
            **known,
            "state": state,
            "lastState": last,
            "ready": self._ready,
            "restartCount": max(0, self._starts - 1),
        }

    @property
    def _loops(self):
        return self._restarts and self.ending and not (self.succeeded and self.spec not in self._pod["containers"])

    def _start(self):
        if trouble := self._pull():
            self._waiting = trouble
            return
        try:
            env, places = self._environment(), self._places()
        except MissingError as error:
            self._waiting = {"reason": "CreateContainerConfigError", "message": str(error)}
            return

        def here(text):
            """There is no namespace for files or ports, so the container's own are exchanged for ones on this host."""
            for inside in (path for path in places if path.count("/") > 1):
                text = text.replace(inside, places[inside])
            return places.get(text, text)

        command = [here(expand(word, env)) for word in (*self.spec["command"], *self.spec.get("args", []))]
        env = {**IMAGE, **self._dns, **self._cluster_access(), **{name: here(value) for name, value in env.items()}}
        self._last_words.write_text("")
        with self.log.open("wb") as log:
            self.process = forks.start(command, env, self._folder, log, log)
        self._starts, self._oom, self._asked, self.ending = self._starts + 1, False, False, None
        self._started_at, self._began = timestamp(), time.monotonic()
        self._has_started, self._deaths, self._checked_at = "startupProbe" not in self.spec, 0, time.monotonic()

    def _pull(self):
        """The image's name says how the registry behaves."""
        image, waited = self.spec["image"], time.monotonic() - self._created_at
        if image.startswith("missing"):
            cause = f'rpc error: code = NotFound desc = failed to pull and unpack image "{image}": not found'
        elif image.startswith("unreachable") or (image.startswith("flaky") and waited < 5):
            cause = f'failed to pull and unpack image "{image}": 503 Service Unavailable'
        else:
            return None
        if waited < 1:
            return {"reason": "ErrImagePull", "message": cause}
        return {"reason": "ImagePullBackOff", "message": f'Back-off pulling image "{image}": ErrImagePull: {cause}'}

    def _tend(self, stopping):
        if (code := self.process.poll()) is not None:
            self.kill()
            code = 128 - code if code < 0 else code
            message = self._last_words.read_text()[:4096]
            if code and not message and self.spec["terminationMessagePolicy"] == "FallbackToLogsOnError":
                message = self.log.read_text()[-2048:]
            reason = "OOMKilled" if self._oom else "Error" if code else "Completed"
            self.ending = {"exitCode": code, "reason": reason, "message": message}
            self.process, self._ready, self._ended_at = None, False, time.monotonic()
            self._restarts &= not stopping
            return
        if stopping and not self._asked:
            hook = self.spec.get("lifecycle", {}).get("preStop")
            self._asked = True
            self._hook = subprocess.Popen(hook["exec"]["command"] if hook else ["true"])
        if self._hook and self._hook.poll() is not None:
            self._hook = None
            self.kill(signal.SIGTERM)
        if not stopping and self._is_dead():
            self.kill()
        if limit := self.spec["resources"].get("limits", {}).get("memory"):
            with suppress(psutil.Error):
                if psutil.Process(self.process.pid).memory_info().rss > int(limit[:-2]) * _BYTES[limit[-2:]]:
                    self._oom = True
                    self.kill()
        self._ready = not stopping and self._passes_probes()

    def _is_dead(self):
        """Only a predictor's liveness is looked at, and its grace period is not waited out."""
        probe = self.spec.get("livenessProbe")
        self._has_started |= self._ready
        if not (probe and self._has_started and self.spec["name"] == "kserve-container"):
            return False
        due = max(self._began + probe.get("initialDelaySeconds", 0), self._checked_at + probe["periodSeconds"])
        if time.monotonic() >= due:
            self._checked_at = time.monotonic()
            self._deaths = 0 if self._answers(probe) else self._deaths + 1
        return self._deaths >= probe["failureThreshold"]

    def _passes_probes(self):
        """A ready container is unready after three failures in a row."""
        if self._ready and time.monotonic() < self._probed_at + _PROBE_SECONDS:
            return True
        self._failures = 0 if self._answers(self.spec.get("readinessProbe", {})) else self._failures + 1
        self._probed_at = time.monotonic()
        return self._failures < (3 if self._ready else 1)

    def _answers(self, probe):
        if "tcpSocket" in probe:  # The gateway's, which here is any free one.
            with suppress(psutil.Error):
                sockets = psutil.Process(self.process.pid).net_connections()
                return any(each.status == "LISTEN" and each.laddr.port != self._port for each in sockets)
            return False
        if probe:
            try:
                urllib.request.urlopen(f"http://127.0.0.1:{self._port}{probe['httpGet']['path']}", timeout=2).close()
            except OSError:
                return False
        return True

    def _environment(self):
        env = {}
        for source in self.spec.get("envFrom", []):
            env.update(self._data("ConfigMap", source["configMapRef"]["name"]))
        for variable in self.spec.get("env", []):
            if reference := variable.get("valueFrom", {}).get("secretKeyRef"):
                data = self._data("Secret", reference["name"])
                if reference["key"] in data or not reference.get("optional"):
                    env[variable["name"]] = data[reference["key"]]
            elif reference := variable.get("valueFrom", {}).get("resourceFieldRef"):
                bound, resource = reference["resource"].split(".")
                env[variable["name"]] = self.spec["resources"][bound][resource]
            else:
                env[variable["name"]] = expand(variable.get("value", ""), env)
        return env

    def _places(self):
        places = {"0.0.0.0": "127.0.0.1", self.spec["terminationMessagePath"]: str(self._last_words)}
        places.update({str(each["containerPort"]): str(self._port) for each in self.spec.get("ports", [])[:1]})
        for mount in self.spec.get("volumeMounts", []):
            (folder := self._folder / mount["name"]).mkdir(exist_ok=True)
            places[mount["mountPath"]] = str(folder)
            (volume,) = (each for each in self._pod["volumes"] if each["name"] == mount["name"])
            for item in volume.get("secret", {}).get("items", []):
                (folder / item["path"]).write_text(self._data("Secret", volume["secret"]["secretName"])[item["key"]])
        return places

    def _cluster_access(self):
        """The token that the API server has mounted, as a kubeconfig, since the mount's path cannot be had."""
        if not any(mount["name"].startswith("kube-api-access") for mount in self.spec.get("volumeMounts", [])):
            return {}
        token = self._kube.token_of(self._namespace, self._pod["serviceAccountName"])
        return {"KUBECONFIG": self._kube.write_config(self._folder / "kubeconfig", token)}

    def _data(self, kind, name):
        if (found := self._kube.get(kind, self._namespace, name)) is None:
            raise MissingError(f'{kind.lower()} "{name}" not found')
        decode = (lambda text: base64.b64decode(text).decode()) if kind == "Secret" else str
        return {key: decode(value) for key, value in found["data"].items()}


def expand(text, env):
    """The kubelet's `$(NAME)` and `$$`."""
    return re.sub(r"\$\$|\$\((\w+)\)", lambda found: env.get(found[1], found[0]) if found[1] else "$", text)
