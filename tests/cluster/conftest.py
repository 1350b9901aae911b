import uuid
from contextlib import AsyncExitStack

import pytest

from seatrial_quantizer.job import quantize_repo
from seatrial_quantizer.request import QuantizeRequest
from seatrial_runtimes.factory import open_runtime
from seatrial_runtimes.settings import RuntimeSettings
from tests.cluster.rig.control_plane import ControlPlane
from tests.cluster.rig.dns import sitecustomize
from tests.cluster.rig.kserve import KServe, install_webhook
from tests.cluster.rig.node import Node
from tests.support.waiting import eventually


@pytest.fixture(autouse=True)
def no_other_cluster(monkeypatch, tmp_path):
    """Neither helm nor the adapter may find the developer's own."""
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "none"))


@pytest.fixture(scope="session")
def plane(tmp_path_factory):
    plane = ControlPlane(tmp_path_factory.mktemp("cluster"))
    try:
        plane.start()
        yield plane
    finally:
        plane.stop()


@pytest.fixture(scope="session")
def node(plane):
    install_webhook(plane.kube)
    with Node(plane) as node, KServe(plane.kube, node):
        yield node


@pytest.fixture
def kube(plane, node, no_other_cluster, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", plane.kubeconfig)
    monkeypatch.setenv("CLUSTER_SERVICES", str(node.services))
    monkeypatch.setattr("aiohttp.resolver.ThreadedResolver.resolve", sitecustomize.resolve)
    return plane.kube


@pytest.fixture
async def namespace(kube):
    """It admits only pods that meet the strictest Pod Security Standard."""
    name = f"t{uuid.uuid4().hex[:8]}"
    kube.apply("Namespace", None, name, {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}})
    await eventually(lambda: kube.get("ServiceAccount", name, "default"))
    yield name
    for kind in ("InferenceService", "Deployment", "Job"):
        kube.delete(kind, name, "", propagationPolicy="Background")
    kube.delete("Namespace", None, name)


@pytest.fixture
async def open_with(kube, namespace, garage, store):
    """Opens the adapter in the test's namespace, with more settings."""
    access = garage.access
    notes = {"endpoint": access.endpoint.removeprefix("http://"), "usehttps": "0", "region": access.region}
    keys = {"AWS_ACCESS_KEY_ID": access.access_key, "AWS_SECRET_ACCESS_KEY": access.secret_key}
    annotations = {f"serving.kserve.io/s3-{key}": value for key, value in notes.items()}
    kube.apply("Secret", namespace, "s3", {"annotations": annotations}, stringData=keys)
    async with AsyncExitStack() as opened:
        usual = {"runtime": "kubernetes", "namespace": namespace, "s3_secret_name": "s3", "drain_seconds": 0}
        yield lambda **settings: opened.enter_async_context(open_runtime(RuntimeSettings(**{**usual, **settings})))


@pytest.fixture
async def runtime(open_with):
    return await open_with()


@pytest.fixture
def artifact(store, models):
    order = QuantizeRequest(source=str(models / "tiny"), destination=store.uri("model-v1/"), profile="s0")
    return quantize_repo(order, lambda *_: None).artifact_uri
