"""The cluster checks of `seatrial doctor`. They store nothing, since whatever they create is a dry run."""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from functools import partial

from seatrial_common.contract.events import StageName
from seatrial_common.contract.hardware import HardwareProfile
from seatrial_common.contract.predict import PredictorConfig
from seatrial_common.errors import FinalError, PlatformError, SeatrialError
from seatrial_common.records.workloads import Owner
from seatrial_runtimes.kubernetes import manifests
from seatrial_runtimes.kubernetes.api import Api
from seatrial_runtimes.kubernetes.inventory import KnativeService, Namespace, Node, StorageContainer, VolumeClaim
from seatrial_runtimes.kubernetes.modes import check_kserve_mode, scaling_error
from seatrial_runtimes.kubernetes.nodes import gpu_memory_advice, require_node
from seatrial_runtimes.kubernetes.objects import Deployment, InferenceService, Pod, ScaledObject, Secret
from seatrial_runtimes.kubernetes.pods import Json
from seatrial_runtimes.port import JobSpec, ServiceSpec
from seatrial_runtimes.settings import RuntimeSettings

Check = Callable[[Api], Awaitable[str]]

_NAME = "seatrial-doctor-v1"
_S3_ANNOTATION = "serving.kserve.io/s3-endpoint"


class ClusterChecks:
    """Checks that a cluster can run the hardware profiles in use. Each check returns a summary or raises."""

    def __init__(self, settings: RuntimeSettings) -> None:
        self._settings = settings
        in_use = dict.fromkeys([settings.hardware, *map(str.lower, settings.hardware_profiles)])
        self._profiles = {name: settings.profiles[name] for name in in_use}
        self._has_initializer = any(each.download == "storage-initializer" for each in self._profiles.values())

    def by_name(self) -> dict[str, Check]:
        checks: dict[str, Check] = {"serving": self._serving, "scaling": self._scaling, "secrets": self._secrets}
        checks |= {"pods": self._pods, "nodes": self._nodes}
        checks |= {"storage": self._initializer} if self._has_initializer else {}
        return {name: partial(_run_if_permitted, check) for name, check in checks.items()}

    async def _serving(self, api: Api) -> str:
        check_kserve_mode(settings := self._settings)
        for name, hardware in self._profiles.items():
            with _errors_for_profile(name):
                kind = Deployment if settings.kserve_mode == "None" else InferenceService
                await api.create(kind, manifests.server(_sample_service(hardware), settings), dry_run=True)
        if settings.kserve_mode == "Knative":
            await api.get(KnativeService, _NAME)
        return (
            f"{settings.namespace} takes the predictors of {', '.join(self._profiles)} in mode {settings.kserve_mode}"
        )

    async def _scaling(self, api: Api) -> str:
        if error := scaling_error(settings := self._settings):
            raise error
        if all(each.max_replicas == each.min_replicas for each in self._profiles.values()):
            return "Each model has a fixed number of replicas"
        if settings.kserve_mode == "Knative" or not settings.prometheus_url:
            return "Knative counts open requests" if settings.kserve_mode == "Knative" else "By the use of the CPU"
        await api.get(ScaledObject, _NAME)
        return f"KEDA is there, to read the load at {settings.prometheus_url}"

    async def _secrets(self, api: Api) -> str:
        settings = self._settings
        wanted = {settings.s3_secret_name: ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"]}
        for name, keys in {**wanted, settings.hub_secret_name: ["token"]}.items():
            found = await api.get(Secret, name) if name else None
            if name and not (found and found.data.keys() >= set(keys)):
                raise FinalError(
                    "secret_missing", f"There is no Secret {name} with {' and '.join(keys)}.", "Create it."
                )
        return "Workloads reach S3 with " + (settings.s3_secret_name or "their service account's identity")

    async def _pods(self, api: Api) -> str:
        """Check that pods are admitted, which covers the security standard, quota, classes and service account."""
        for name, hardware in self._profiles.items():
            job = manifests.job(_sample_job(hardware), self._settings)["spec"]["template"]["spec"]
            for pod in (job, manifests.predictor_pod(_sample_service(hardware), self._settings)):
                with _errors_for_profile(name):
                    manifest = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": _NAME}, "spec": pod}
                    await api.create(Pod, manifest, dry_run=True)
                    await _require_volume_claims(api, pod)
        return "Those of Jobs and predictors are admitted"

    async def _nodes(self, api: Api) -> str:
        nodes = await api.find(Node, {})
        notes = []
        for name, hardware in self._profiles.items():
            try:
                with _errors_for_profile(name):
                    for wanted in (hardware, hardware.job):
                        require_node(hardware, wanted, nodes, self._settings)
            except FinalError as error:
                if not (self._settings.node_autoscaling and error.code == "no_such_node"):
                    raise
                notes.append(f"{name} has to wait for a new one")
            if advice := gpu_memory_advice(hardware, nodes, self._settings):
                notes.append(f"for {name}, {advice}")
        return "; ".join([f"{len(nodes)} were looked at", *notes])

    async def _initializer(self, api: Api) -> str:
        """Check that KServe's storage initializer can find S3, and that the namespace admits it."""
        settings = self._settings
        secret = await api.get(Secret, settings.s3_secret_name) if settings.s3_secret_name else None
        if (
            settings.s3_endpoint
            and secret
            and not (_S3_ANNOTATION in secret.metadata.annotations or "S3_ENDPOINT" in secret.data)
        ):
            message = f"The Secret {secret.metadata.name} does not tell KServe's storage initializer where S3 is."
            raise FinalError("secret_incomplete", message, f"Annotate it with {_S3_ANNOTATION}={settings.s3_endpoint}.")
        namespace = await api.get(Namespace, settings.namespace)
        if namespace and namespace.metadata.labels.get("pod-security.kubernetes.io/enforce") == "restricted":
            await self._require_confined_initializer(api)
        return "KServe's storage initializer knows where S3 is, and is admitted"

    async def _require_confined_initializer(self, api: Api) -> None:
        """Check that the storage initializer meets the `restricted` security standard.

        It gets a seccomp profile from the pod, and the rest only from KServe's own template.
        """
        message = "The namespace is `restricted`, and KServe's storage initializer is not."
        if self._settings.kserve_mode == "Knative" and "securitycontext" not in self._settings.knative_features:
            raise FinalError("pod_refused", message, "Enable Knative's feature securitycontext, or use `download: s3`.")
        for template in await api.find(StorageContainer, {}):
            context = template.spec.get("container", {}).get("securityContext", {})
            drops_all = "ALL" in context.get("capabilities", {}).get("drop", [])
            if "s3://" in str(template.spec) and drops_all and context.get("allowPrivilegeEscalation") is False:
                return
        remedy = "In its ClusterStorageContainer, drop ALL capabilities and set allowPrivilegeEscalation to false."
        raise FinalError("pod_refused", message, f"{remedy} Or use `download: s3`.")


async def _run_if_permitted(check: Check, api: Api) -> str:
    """Run a check, or say that RBAC forbids it. A service's account, as in `helm test`, reads no node or Secret."""
    try:
        return await check(api)
    except PlatformError as error:
        if error.code != "cluster_refused" or " cannot " not in error.message:
            raise
        return f"Not checked, since this account cannot {error.message.rpartition(' cannot ')[2]}"


async def _require_volume_claims(api: Api, pod: Json) -> None:
    for volume in pod["volumes"]:
        claim = volume.get("persistentVolumeClaim", {}).get("claimName")
        if claim and not await api.get(VolumeClaim, claim):
            raise FinalError("claim_missing", f"There is no PersistentVolumeClaim {claim}.", "Create it.")


@contextmanager
def _errors_for_profile(profile: str) -> Iterator[None]:
    """Name the hardware profile in any error, and drop the advice to redeploy, since nothing was deployed."""
    try:
        yield
    except SeatrialError as error:
        remedy = error.remedy.replace(", then redeploy", "").replace(" Then redeploy.", "")
        raise type(error)(error.code, f"Hardware profile {profile}: {error.message}", remedy) from None


def _sample_service(hardware: HardwareProfile) -> ServiceSpec:
    owner = Owner(submission_id="seatrial-doctor_v1", uid="none", run=1, stage=StageName.DEPLOY)
    return ServiceSpec(name=_NAME, owner=owner, hardware=hardware, config=PredictorConfig(artifact="s3://none/none/"))


def _sample_job(hardware: HardwareProfile) -> JobSpec:
    service = _sample_service(hardware)
    return JobSpec(name=_NAME, owner=service.owner, hardware=hardware, module="none", input=service.config)
