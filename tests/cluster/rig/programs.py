"""The programs and the CRD that the cluster tests need, found or fetched."""

import gzip
import hashlib
import os
import subprocess
import urllib.request
from pathlib import Path

import yaml

from seatrial_cli.stack.installer import Program, cache_folder, ensure_installed
from seatrial_runtimes.local.files import write_private

KUBERNETES = "1.34"
PROGRAMS = {
    "etcd": Program("etcd", "etcd", "a release from etcd.io"),
    "kube-apiserver": Program("kube-apiserver", f"kubernetes-server={KUBERNETES}", "the server binaries of Kubernetes"),
    "kubectl": Program("kubectl", f"kubernetes-client={KUBERNETES}", "a release from kubernetes.io"),
    "helm": Program("helm", "kubernetes-helm>=3.14", "a release from helm.sh"),
    "docker-compose": Program("docker-compose", "docker-compose>=2", "a release of Docker Compose"),
    "promtool": Program("promtool", "prometheus", "a release from prometheus.io", debian="promtool"),
}
CRD_URL = (
    "https://raw.githubusercontent.com/kserve/kserve/v0.20.0/config/crd/full/serving.kserve.io_inferenceservices.yaml"
)
CRD_SHA256 = "57c3bf13f77de94678bf2ae3748056ec071ad2b9e88d6a28f44fb4710758fcff"


def program(name):
    if name in PROGRAMS:
        return ensure_installed(PROGRAMS[name])
    return program("kube-apiserver").resolve().with_name(name)


def run(name, *arguments, **options):
    done = subprocess.run([program(name), *map(str, arguments)], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def kserve_crd():
    """KSERVE_CRD is a YAML file, gzipped or not, or a folder that holds one."""
    path = Path(os.getenv("KSERVE_CRD") or download(CRD_URL, CRD_SHA256, cache_folder() / "kserve"))
    data = (next(path.glob("*inferenceservices*.yaml*")) if path.is_dir() else path).read_bytes()
    return yaml.load(gzip.decompress(data) if data[:2] == b"\x1f\x8b" else data, yaml.CSafeLoader)


def download(url, sha256, folder):
    path = folder / f"{sha256}.yaml"
    if not path.exists():
        data = urllib.request.urlopen(url, timeout=60).read()
        assert hashlib.sha256(data).hexdigest() == sha256, f"{url} does not have its checksum"
        write_private(path, data.decode())
    return path
