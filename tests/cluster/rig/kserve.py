"""A stand-in for KServe's controller: a Deployment for each InferenceService, and its status as KServe reports it."""

import copy

from tests.cluster.rig.kube import Controller
from tests.cluster.rig.node import SERVICE_LABEL

_SCALING = ("minReplicas", "maxReplicas", "containerConcurrency", "deploymentStrategy", "autoScaling")
_MODELS = {"name": "kserve-provision-location", "mountPath": "/mnt/models"}


class KServe(Controller):
    def __init__(self, kube, node):
        self._kube, self._node, self._applied = kube, node, set()

    def reconcile(self):
        for service in self._kube.all("InferenceService"):
            metadata = service["metadata"]
            namespace, name = metadata["namespace"], f"{metadata['name']}-predictor"
            if "deletionTimestamp" in metadata or len(f"{name}-{namespace}") > 63:
                continue
            if (version := (metadata["uid"], metadata["generation"])) not in self._applied:
                owner = {key: (service | metadata)[key] for key in ("apiVersion", "kind", "name", "uid")}
                owned = {"ownerReferences": [{**owner, "controller": True}]}
                self._kube.apply("Deployment", namespace, name, owned, spec=self._deployment(service))
                self._applied.add(version)
            if deployment := self._kube.get("Deployment", namespace, name):
                status = self._status(metadata, deployment["status"])
                if status != service.get("status"):
                    self._kube.set_status("InferenceService", service, {"address": None, **status})

    def _deployment(self, service):
        metadata, predictor = service["metadata"], copy.deepcopy(service["spec"]["predictor"])
        pod = {key: value for key, value in predictor.items() if key not in _SCALING}
        (container,) = pod["containers"]
        for uri in (each["value"] for each in container["env"] if each["name"] == "STORAGE_URI"):
            pod["volumes"].append({"name": _MODELS["name"], "emptyDir": {}})
            container["volumeMounts"].append(_MODELS)
            pod["initContainers"] = [self._initializer(metadata, uri, container["securityContext"])]
        selector = {SERVICE_LABEL: metadata["name"]}
        return {
            "replicas": max(1, predictor["minReplicas"]),
            "selector": {"matchLabels": selector},
            "template": {"metadata": {"labels": {**metadata["labels"], **selector}}, "spec": pod},
        }

    def _initializer(self, metadata, uri, confinement):
        secret = metadata["annotations"]["serving.kserve.io/storageSecretName"]
        notes = self._kube.get("Secret", metadata["namespace"], secret)["metadata"]["annotations"]
        scheme = "http" if notes.get("serving.kserve.io/s3-usehttps") == "0" else "https"
        where = [f"{scheme}://{notes['serving.kserve.io/s3-endpoint']}", notes["serving.kserve.io/s3-region"]]
        keys = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")
        return {
            "name": "storage-initializer",
            "image": "kserve/storage-initializer",
            "command": ["python", "-m", "tests.cluster.rig.initializer", *where, uri, _MODELS["mountPath"]],
            "env": [{"name": key, "valueFrom": {"secretKeyRef": {"name": secret, "key": key}}} for key in keys],
            "securityContext": confinement,
            "terminationMessagePolicy": "FallbackToLogsOnError",
            "volumeMounts": [_MODELS],
        }

    def _status(self, metadata, deployment):
        where = metadata["namespace"], metadata["name"]
        ready, model = {"status": "Unknown"}, {"transitionStatus": "InProgress"}
        for each in deployment.get("conditions", []):
            if each["type"] == "ReplicaFailure" or each["reason"] == "ProgressDeadlineExceeded":
                ready = {"status": "False", "reason": each["reason"], "message": each["message"]}
        for pod in self._kube.all("Pod", where[0], labelSelector=f"{SERVICE_LABEL}={where[1]}"):
            for each in pod["status"].get("initContainerStatuses", []) + pod["status"].get("containerStatuses", []):
                ending = each["state"].get("terminated") or each["lastState"].get("terminated") or {}
                if ending.get("exitCode"):
                    why = {"reason": "ModelLoadFailed", "message": ending.get("message", "")}
                    model = {"transitionStatus": "BlockedByFailedLoad", "lastFailureInfo": why}
        address = {}
        if deployment.get("availableReplicas"):
            ready, model = {"status": "True"}, {"transitionStatus": "UpToDate"}
            address = {"address": {"url": f"http://127.0.0.1:{self._node.ports[where]}"}}
        conditions = [{"type": kind, **ready} for kind in ("PredictorReady", "Ready")]
        return {"conditions": conditions, "modelStatus": model, **address}
