"""Real etcd, kube-apiserver, controller manager and scheduler."""

import secrets
import subprocess
import time
from contextlib import suppress

import httpx2

from seatrial_common.process.ports import free_port
from seatrial_runtimes.local.process import Process
from tests.cluster.rig.kube import Kube
from tests.cluster.rig.programs import kserve_crd, program

_DISCOVERY = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList, */*"


class ControlPlane:
    def __init__(self, folder):
        self.folder = folder
        self.certificate, self.key = str(folder / "tls.crt"), str(folder / "tls.key")
        names = ("-subj", "/CN=tests", "-addext", "subjectAltName=IP:127.0.0.1")
        files = ("-keyout", self.key, "-out", self.certificate)
        command = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", *names, *files]
        subprocess.run(command, check=True, capture_output=True)
        token = secrets.token_hex()
        (folder / "tokens.csv").write_text(f"{token},admin,admin,system:masters\n")
        self._port, self._etcd = free_port(), f"http://127.0.0.1:{free_port()}"
        self.kube = Kube(f"https://127.0.0.1:{self._port}", self.certificate, token)
        self.kubeconfig = self.kube.write_config(folder / "kubeconfig", token)

    def start(self):
        crd, peer = kserve_crd(), f"http://127.0.0.1:{free_port()}"
        urls = {"listen_client_urls": self._etcd, "advertise_client_urls": self._etcd, "listen_peer_urls": peer}
        self._run("etcd", **urls, initial_advertise_peer_urls=peer, initial_cluster=f"default={peer}")
        self.start_api_server()
        # The garbage collector learns of new kinds only every 30 seconds.
        self.kube.apply("CustomResourceDefinition", None, crd["metadata"]["name"], spec=crd["spec"])
        self.kube.serve("ScaledObject", "Namespaced")
        self.kube.serve("ClusterStorageContainer", "Cluster")
        for plural in ("inferenceservices", "scaledobjects", "clusterstoragecontainers"):
            self._until("kube-apiserver", "/apis", plural)
        common = {"kubeconfig": self.kubeconfig, "leader_elect": "false", "secure_port": 0}
        # The stand-in node sends no heartbeats.
        self._run("kube-controller-manager", **common, controllers="*,-node-lifecycle-controller", kube_api_qps=200)
        self._run("kube-scheduler", **common)
        self._until("kube-controller-manager", "/api/v1/namespaces/default/serviceaccounts/default")

    def stop(self):
        for name in ("kube-scheduler", "kube-controller-manager", "kube-apiserver", "etcd"):
            self.kill(name)

    def kill(self, name):
        Process(self.folder / name).stop(grace=0)

    def start_api_server(self):
        self._run(
            "kube-apiserver",
            etcd_servers=self._etcd,
            bind_address="127.0.0.1",
            advertise_address="127.0.0.1",
            endpoint_reconciler_type="none",
            secure_port=self._port,
            tls_cert_file=self.certificate,
            tls_private_key_file=self.key,
            token_auth_file=self.folder / "tokens.csv",
            authorization_mode="RBAC",
            service_account_issuer="https://127.0.0.1",
            service_account_key_file=self.key,
            service_account_signing_key_file=self.key,
            service_cluster_ip_range="10.96.0.0/16",
            kubelet_preferred_address_types="InternalIP",
            disable_admission_plugins="TaintNodesByCondition",
        )
        self._until("kube-apiserver", "/readyz")

    def _run(self, name, **flags):
        arguments = [f"--{flag.replace('_', '-')}={value}" for flag, value in flags.items()]
        Process(self.folder / name).start([program(name), *arguments], {})

    def _until(self, name, path, words=""):
        process, give_up = Process(self.folder / name), time.monotonic() + 120
        while process.alive and time.monotonic() < give_up:
            with suppress(httpx2.TransportError):
                answer = self.kube.http.get(path, headers={"Accept": _DISCOVERY})
                if answer.is_success and words in answer.text:
                    return
            time.sleep(0.1)
        raise AssertionError(f"{name} did not start: {process.output.read_text()[-3000:]}")
