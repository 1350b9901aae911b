"""The Kubernetes API of one namespace, with typed errors."""

import asyncio
import json
import os
import re
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from typing import Any, Self, TypeVar

import aiohttp
from kubernetes_asyncio import config
from kubernetes_asyncio.client import ApiClient, Configuration

from seatrial_common.errors import FinalError, OutageError, PlatformError, SeatrialError
from seatrial_runtimes.kubernetes.diagnosis import pod_refused
from seatrial_runtimes.kubernetes.objects import Object, Pod
from seatrial_runtimes.kubernetes.pods import Json

T = TypeVar("T", bound=Object)

_CALL_SECONDS = 30
_WATCH_SECONDS = 300
_SHARED_TROUBLE = re.compile(r"dial tcp|no endpoints|deadline exceeded|x509|etcdserver: (?!request is too large)")
"""A webhook that cannot be reached, or etcd: every write then fails, though reads go on."""


class _AbsentError(Exception):
    pass


class _ServerError(OutageError):
    """An answer of the API server's that may concern the one object."""

    def __init__(self, cause: str) -> None:
        away = _away(cause)
        super().__init__(away.code, away.message, away.remedy)
        self.cause = cause


class Api:
    def __init__(self, client: ApiClient, namespace: str) -> None:
        self._client: Any = client
        self._namespace = namespace

    @classmethod
    @asynccontextmanager
    async def connect(cls, namespace: str) -> AsyncIterator[Self]:
        """As KUBECONFIG says if it is set, else as the pod's service account, else as ~/.kube/config says."""
        access = Configuration()
        try:
            if "KUBERNETES_SERVICE_HOST" in os.environ and not os.getenv("KUBECONFIG"):
                config.load_incluster_config(client_configuration=access)
            else:
                await config.load_kube_config(os.getenv("KUBECONFIG"), client_configuration=access)
        except config.ConfigException as error:
            raise FinalError("no_cluster", f"No cluster is configured: {error}", "Set KUBECONFIG.") from None
        async with ApiClient(access) as client:
            yield cls(client, namespace)

    async def get(self, kind: type[T], name: str) -> T | None:
        with suppress(_AbsentError):
            return kind.model_validate_json(await self._call("GET", kind, name))
        return None

    async def find(self, kind: type[T], labels: Mapping[str, str], fields: Mapping[str, str] | None = None) -> list[T]:
        query = {"labelSelector": _selector(labels), "fieldSelector": _selector(fields or {})}
        return [kind.model_validate(item) for item in json.loads(await self._call("GET", kind, query=query))["items"]]

    async def apply(self, kind: type[T], manifest: Json) -> T:
        query = {"fieldManager": "seatrial", "fieldValidation": "Strict"}
        return kind.model_validate_json(await self._call("PATCH", kind, manifest["metadata"]["name"], query, manifest))

    async def delete(self, target: Object) -> None:
        """Only that very object, and not another that has taken its name."""
        options = {"propagationPolicy": "Background", "preconditions": {"uid": target.metadata.uid}}
        with suppress(_AbsentError):
            await self._call("DELETE", type(target), target.metadata.name, body=options)

    async def create(self, kind: type[T], manifest: Json, *, dry_run: bool = False) -> T:
        """A dry run passes through the schema, the webhooks and every admission rule, and stores nothing."""
        query = {"fieldValidation": "Strict", "dryRun": "All" if dry_run else ""}
        return kind.model_validate_json(await self._call("POST", kind, query=query, body=manifest))

    async def delete_named(self, kind: type[Object], name: str) -> None:
        with suppress(_AbsentError):
            await self._call("DELETE", kind, name)

    async def logs(self, pod: Pod, container: str) -> str:
        """The last lines, or nothing: the node that holds them may be away."""
        with suppress(SeatrialError, _AbsentError):
            query = {"container": container, "tailLines": "50"}
            return (await self._call("GET", Pod, f"{pod.metadata.name}/log", query)).decode(errors="replace")
        return ""

    @asynccontextmanager
    async def watching(
        self, labels: Mapping[str, str], *kinds: type[Object]
    ) -> AsyncIterator[Callable[[float], Awaitable[bool]]]:
        """Yields a function that waits some seconds for a change, and says whether there may have been one.

        A watch is only a wake-up, and the caller reads the state afresh. So it starts from the present each time,
        there is no resource version to expire, and a break loses nothing.
        """
        changed = asyncio.Event()

        async def change(seconds: float) -> bool:
            with suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    await changed.wait()
            happened = changed.is_set()
            changed.clear()
            return happened

        watches = [asyncio.create_task(self._watch(kind, labels, changed)) for kind in kinds]
        try:
            yield change
        finally:
            for watch in watches:
                watch.cancel()
            await asyncio.gather(*watches, return_exceptions=True)

    async def _watch(self, kind: type[Object], labels: Mapping[str, str], changed: asyncio.Event) -> None:
        query = {"watch": "true", "labelSelector": _selector(labels), "timeoutSeconds": str(_WATCH_SECONDS)}
        while True:
            with suppress(SeatrialError, _AbsentError):
                async with self._open("GET", kind, "", query, None, _WATCH_SECONDS + _CALL_SECONDS) as answer:
                    changed.set()
                    async for _ in answer.content.iter_any():
                        changed.set()
            await asyncio.sleep(1)

    async def _call(
        self, method: str, kind: type[Object], name: str = "", query: Json | None = None, body: Json | None = None
    ) -> bytes:
        try:
            async with self._open(method, kind, name, query or {}, body, _CALL_SECONDS) as answer:
                return await answer.read()
        except _AbsentError:
            if method in ("PATCH", "POST"):  # Both create the object, so what is absent is its namespace.
                raise FinalError("no_namespace", f"There is no namespace {self._namespace}.", "Create it.") from None
            raise
        except _ServerError as error:
            if not await self._answers_for_others(kind):
                raise
            message = f"The cluster answers for other objects, but not for {name or 'this one'}: {error.cause}"
            raise PlatformError("object_unavailable", message, "See the API server's log, then redeploy.") from None

    async def _answers_for_others(self, kind: type[Object]) -> bool:
        """It takes etcd to know that an object does not exist."""
        try:
            async with self._open("GET", kind, "seatrial-no-such-object", {}, None, _CALL_SECONDS):
                return True
        except (SeatrialError, _AbsentError) as error:
            return not isinstance(error, OutageError)

    @asynccontextmanager
    async def _open(
        self, method: str, kind: type[Object], name: str, query: Json, body: Json | None, seconds: float
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        path = f"{kind.PATH.format(namespace=self._namespace)}/{name}".rstrip("/")
        content = "application/apply-patch+yaml" if method == "PATCH" else "application/json"
        try:
            answer: aiohttp.ClientResponse = await self._client.call_api(
                path,
                method,
                query_params=[(key, value) for key, value in query.items() if value],
                header_params={"Accept": "application/json, */*", "Content-Type": content},
                body=body,
                auth_settings=["BearerToken"],
                _preload_content=False,
                _request_timeout=aiohttp.ClientTimeout(total=seconds, sock_connect=5),
            )
            async with answer:
                if not answer.ok:
                    raise _refusal(answer.status, await answer.text(errors="replace"), method, path)
                yield answer
        except (aiohttp.ClientError, OSError) as error:
            raise _away(str(error) or type(error).__name__) from None


def _selector(pairs: Mapping[str, str]) -> str:
    return ",".join(f"{key}={value}" for key, value in pairs.items())


def _refusal(code: int, text: str, method: str, path: str) -> Exception:
    status: Json = {}
    with suppress(ValueError):
        status = dict(json.loads(text))
    message = status.get("message", text.strip()[:500])
    if code == 404 and not status.get("details", {}).get("name"):
        return _not_served(path)
    if code == 404 or (code, method) == (409, "DELETE"):
        return _AbsentError()
    if "exceeded quota" in message or (code == 403 and path.endswith("/pods") and "cannot " not in message):
        return pod_refused(message)
    # A field that the schema lacks is answered with a 500, although no retry can mend it.
    if code in (400, 422) or "typed patch" in message or "denied the request" in message:
        remedy = "Correct the hardware profile, or install a version of KServe that Seatrial supports."
        return FinalError("manifest_refused", f"The cluster refused the manifest: {message}", remedy)
    if code == 500 and not _SHARED_TROUBLE.search(message):
        return _ServerError(f"HTTP {code}: {message}")
    if code >= 500 or code == 429:
        return _away(f"HTTP {code}: {message}")
    return PlatformError("cluster_refused", f"The cluster answered {code}: {message}", "Check the service's RBAC.")


def _not_served(path: str) -> PlatformError:
    if "/keda.sh/" in path:
        remedy = "Install KEDA, or set max_replicas to min_replicas."
        return PlatformError("keda_missing", "The cluster does not serve KEDA's ScaledObjects.", remedy)
    if "/serving.knative.dev/" in path:
        return PlatformError(
            "knative_missing", "The cluster has no Knative Serving.", "Install it, or change the mode."
        )
    remedy = "Install KServe, or set SEATRIAL_KSERVE_MODE=None to do without it."
    return PlatformError("kserve_missing", "The cluster does not serve KServe's objects.", remedy)


def _away(cause: str) -> OutageError:
    return OutageError("cluster_unreachable", f"The Kubernetes API is not answering: {cause}", "Check the cluster.")
