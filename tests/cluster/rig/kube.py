"""A small blocking client of the Kubernetes API, which shares no code with the adapter under test."""

import json
import ssl
import threading
import traceback

import httpx2

VERSIONS = {
    "Deployment": "apps/v1",
    "ReplicaSet": "apps/v1",
    "InferenceService": "serving.kserve.io/v1beta1",
    "Job": "batch/v1",
    "EndpointSlice": "discovery.k8s.io/v1",
    "Ingress": "networking.k8s.io/v1",
    "RuntimeClass": "node.k8s.io/v1",
    "ScaledObject": "keda.sh/v1alpha1",
    "ClusterStorageContainer": "serving.kserve.io/v1alpha1",
    "ValidatingAdmissionPolicy": "admissionregistration.k8s.io/v1",
    "ValidatingAdmissionPolicyBinding": "admissionregistration.k8s.io/v1",
    "CustomResourceDefinition": "apiextensions.k8s.io/v1",
    "PriorityClass": "scheduling.k8s.io/v1",
    "SubjectAccessReview": "authorization.k8s.io/v1",
}


class Kube:
    def __init__(self, url, certificate, token):
        self.url, self._certificate = url, certificate
        trust = ssl.create_default_context(cafile=certificate)
        headers = {"Authorization": f"Bearer {token}"}
        self.http = httpx2.Client(base_url=url, verify=trust, headers=headers, timeout=60, trust_env=False)

    def call(self, method, kind, namespace=None, name="", body=None, content="application/json", **query):
        """None for what is absent."""
        version = VERSIONS.get(kind, "v1")
        root = "/api/v1" if version == "v1" else f"/apis/{version}"
        plural = (kind.lower() + ("es" if kind.endswith("s") else "s")).replace("ys", "ies")
        path = f"{root}{f'/namespaces/{namespace}' if namespace else ''}/{plural}/{name}".rstrip("/")
        data = None if body is None else json.dumps(body)
        answer = self.http.request(method, path, content=data, params=query, headers={"Content-Type": content})
        if answer.status_code == 404:
            return None
        assert answer.is_success, answer.text
        return answer.json()

    def get(self, kind, namespace, name):
        return self.call("GET", kind, namespace, name)

    def all(self, kind, namespace=None, **query):
        return self.call("GET", kind, namespace, **query)["items"]

    def apply(self, kind, namespace, name, metadata=None, **fields):
        body = {"apiVersion": VERSIONS.get(kind, "v1"), "kind": kind, **fields}
        body["metadata"] = {**(metadata or {}), "name": name}
        options = {"fieldManager": "tests", "fieldValidation": "Strict", "force": "true"}
        return self.call("PATCH", kind, namespace, name, body, "application/apply-patch+yaml", **options)

    def serve(self, kind, scope):
        """Defines a kind of another project's, with no schema."""
        group, version = VERSIONS[kind].split("/")
        anything = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
        served = {"name": version, "served": True, "storage": True, "schema": anything}
        names = {"kind": kind, "plural": f"{kind.lower()}s"}
        spec = {"group": group, "scope": scope, "names": names, "versions": [served]}
        self.apply("CustomResourceDefinition", None, f"{names['plural']}.{group}", spec=spec)

    def set_status(self, kind, found, status):
        metadata, body = found["metadata"], {"status": status}
        content = f"application/{'strategic-' if kind == 'Pod' else ''}merge-patch+json"
        self.call("PATCH", kind, metadata.get("namespace"), f"{metadata['name']}/status", body, content)

    def delete(self, kind, namespace, name, **options):
        self.call("DELETE", kind, namespace, name, options)

    def token_of(self, namespace, account):
        request = {"apiVersion": "authentication.k8s.io/v1", "kind": "TokenRequest", "spec": {}}
        return self.call("POST", "ServiceAccount", namespace, f"{account}/token", request)["status"]["token"]

    def write_config(self, path, token):
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "it", "cluster": {"server": self.url, "certificate-authority": self._certificate}}],
            "users": [{"name": "it", "user": {"token": token}}],
            "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it"}}],
            "current-context": "it",
        }
        path.write_text(json.dumps(config))
        path.chmod(0o600)
        return str(path)


class Controller:
    """Calls `reconcile` again and again on a thread, through any absence of the API server."""

    def __enter__(self):
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._loop, daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._stopping.set()
        self._thread.join()

    def _loop(self):
        while not self._stopping.wait(0.15):
            try:
                self.reconcile()
            except httpx2.TransportError:
                pass
            except Exception:
                traceback.print_exc()
