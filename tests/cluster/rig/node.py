"""A stand-in for a node: it registers itself, runs the pods that the scheduler gives it, and serves their logs."""

import json
import ssl
import threading
from collections import defaultdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from ipaddress import ip_network
from urllib.parse import parse_qs, urlsplit

import psutil

from seatrial_common.process.ports import free_port
from tests.cluster.rig.containers import Container, timestamp
from tests.cluster.rig.kube import Controller

NAME, GPU_TYPE, GPUS = "stand-in", "NVIDIA-L40S", 4
SERVICE_LABEL = "serving.kserve.io/inferenceservice"


class Node(Controller):
    def __init__(self, plane):
        self._kube, self._folder = plane.kube, plane.folder / "pods"
        self.pods = {}
        self.ports = defaultdict(free_port)
        """By namespace and name. An InferenceService's pods have its port, as they would have its Service."""
        self.services = plane.folder / "services.json"
        self._addresses = map(str, ip_network("10.244.0.0/16").hosts())
        self._server = self._serve_logs(plane)
        node = self._kube.apply("Node", None, NAME, {"labels": {"nvidia.com/gpu.product": GPU_TYPE, "pool": "gpus"}})
        room = {"cpu": "64", "memory": "512Gi", "ephemeral-storage": "1Ti", "pods": "110", "nvidia.com/gpu": str(GPUS)}
        status = {
            "capacity": room,
            "allocatable": room,
            "conditions": [{"type": "Ready", "status": "True"}],
            "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": self._server.server_port}},
        }
        self._kube.set_status("Node", node, status)

    def __exit__(self, *_):
        super().__exit__()
        self._server.shutdown()
        for pod in self.pods.values():
            pod.kill()

    def reconcile(self):
        given = {each["metadata"]["uid"]: each for each in self._kube.all("Pod", fieldSelector=f"spec.nodeName={NAME}")}
        for uid in self.pods.keys() - given.keys():
            self.pods.pop(uid).kill()
        # A pod and its replacement have one port here, so the replacement waits until the first has ended.
        draining = {self._port_of(each) for each in given.values() if "deletionTimestamp" in each["metadata"]}
        for uid, found in given.items():
            metadata = found["metadata"]
            if uid not in self.pods:
                if self._port_of(found) in draining and "deletionTimestamp" not in metadata:
                    continue
                folder = self._folder / metadata["namespace"] / metadata["name"]
                self.pods[uid] = _Pod(
                    self._kube, found, folder, self._port_of(found), next(self._addresses), self.services
                )
            self.pods[uid].advance(found)
        self._route(given)

    def process_of(self, pod):
        """Return the process of a pod's only container."""
        (container,) = self.pods[pod["metadata"]["uid"]].containers
        return psutil.Process(container.process.pid)

    def _port_of(self, pod):
        metadata = pod["metadata"]
        server = metadata["labels"].get(SERVICE_LABEL) or metadata["labels"].get("seatrial/deployment")
        return self.ports[metadata["namespace"], server or metadata["name"]]

    def _route(self, pods):
        routes = {}
        for each in self._kube.all("EndpointSlice", labelSelector="seatrial/name"):
            namespace, name = each["metadata"]["namespace"], each["metadata"]["labels"]["kubernetes.io/service-name"]
            service = self._kube.get("Service", namespace, name)
            for endpoint in each.get("endpoints") or []:
                if service and endpoint["conditions"]["ready"] and (pod := pods.get(endpoint["targetRef"]["uid"])):
                    listening = [port["containerPort"] for port in pod["spec"]["containers"][0]["ports"]]
                    for port in (port for port in service["spec"]["ports"] if port["targetPort"] in listening):
                        routes[f"{name}.{namespace}.svc:{port['port']}"] = self._port_of(pod)
        (draft := self.services.with_suffix(".new")).write_text(json.dumps(routes))
        draft.replace(self.services)

    def _serve_logs(self, plane):
        folder = self._folder

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                url = urlsplit(self.path)
                log = folder / f"{url.path.removeprefix('/containerLogs/')}.log"
                lines = log.read_bytes().splitlines(keepends=True) if log.exists() else []
                self.send_response(200)
                self.end_headers()
                self.wfile.writelines(lines[-int(parse_qs(url.query).get("tailLines", [0])[0]) :])

            def log_message(self, *_):
                pass

        server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(plane.certificate, plane.key)
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        return server


class _Pod:
    def __init__(self, kube, found, folder, port, address, services):
        folder.mkdir(parents=True, exist_ok=True)
        self._kube, self._reported, spec = kube, None, found["spec"]
        self._readiness, self._address = {}, address
        self._restarts = spec["restartPolicy"] == "Always"
        self._first, self.containers = (
            [Container(kube, found, each, folder, port, self._restarts, services) for each in spec.get(key, [])]
            for key in ("initContainers", "containers")
        )

    def kill(self):
        for container in (*self._first, *self.containers):
            container.kill()

    def advance(self, found):
        metadata = found["metadata"]
        stopping = "deletionTimestamp" in metadata
        active = [each for each in self._first if not each.succeeded][:1] or self.containers
        for container in active:
            container.advance(stopping)
        running = any(each.process for each in active)
        ended = not running and (stopping or (not self._restarts and all(each.ending for each in active)))
        if ended:
            phase = "Succeeded" if all(each.succeeded for each in self.containers) else "Failed"
        else:
            phase = "Running" if any(each.process or each.ending for each in self.containers) else "Pending"
        statuses = [each.status() for each in self.containers]
        if (ready := str(all(each["ready"] for each in statuses))) != self._readiness.get("status"):
            self._readiness = {"status": ready, "lastTransitionTime": timestamp()}
        status = {
            "phase": phase,
            "podIP": self._address,
            "podIPs": [{"ip": self._address}],
            "conditions": [{"type": kind, **self._readiness} for kind in ("Ready", "ContainersReady")],
            "initContainerStatuses": [each.status() for each in self._first],
            "containerStatuses": statuses,
        }
        if status != self._reported:
            self._kube.set_status("Pod", found, status)
            self._reported = status
        if stopping and ended:
            self._kube.delete("Pod", metadata["namespace"], metadata["name"], gracePeriodSeconds=0)
