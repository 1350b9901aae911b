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
_CLUSTER_WIDE_FAULT = re.compile(r"dial tcp|no endpoints|deadline exceeded|x509|etcdserver: (?!request is too large)")
"""Matches a fault of etcd or an unreachable webhook. Every write then fails, though reads go on."""


class _NotFoundError(Exception):
    """The object does not exist, or another has taken its name."""


class _ServerError(OutageError):
    """An HTTP 500 from the API server, which may concern only the object that was asked for."""

    def __init__(self, cause: str) -> None:
        outage = _unreachable(cause)
        super().__init__(outage.code, outage.message, outage.remedy)
        self.cause = cause


class Api:
    """An async client for the objects of one namespace."""

    def __init__(self, client: ApiClient, namespace: str) -> None:
        self._client: Any = client
        self._namespace = namespace

    @classmethod
    @asynccontextmanager
    async def connect(cls, namespace: str) -> AsyncIterator[Self]:
        """Connect with KUBECONFIG if it is set, else with the pod's service account, else with ~/.kube/config."""
        configuration = Configuration()
        try:
            if "KUBERNETES_SERVICE_HOST" in os.environ and not os.getenv("KUBECONFIG"):
                config.load_incluster_config(client_configuration=configuration)
            else:
                await config.load_kube_config(os.getenv("KUBECONFIG"), client_configuration=configuration)
        except config.ConfigException as error:
            raise FinalError("no_cluster", f"No cluster is configured: {error}", "Set KUBECONFIG.") from None
        async with ApiClient(configuration) as client:
            yield cls(client, namespace)

    async def get(self, kind: type[T], name: str) -> T | None:
        with suppress(_NotFoundError):
            return kind.model_validate_json(await self._call("GET", kind, name))
        return None

    async def find(self, kind: type[T], labels: Mapping[str, str], fields: Mapping[str, str] | None = None) -> list[T]:
        """List the objects that match a label selector and a field selector."""
        query = {"labelSelector": _selector(labels), "fieldSelector": _selector(fields or {})}
        return [kind.model_validate(item) for item in json.loads(await self._call("GET", kind, query=query))["items"]]

    async def apply(self, kind: type[T], manifest: Json) -> T:
        """Create or update an object by server-side apply."""
        query = {"fieldManager": "seatrial", "fieldValidation": "Strict"}
        return kind.model_validate_json(await self._call("PATCH", kind, manifest["metadata"]["name"], query, manifest))

    async def delete(self, target: Object) -> None:
        """Delete an object, unless another has taken its name since it was read."""
        options = {"propagationPolicy": "Background", "preconditions": {"uid": target.metadata.uid}}
        with suppress(_NotFoundError):
            await self._call("DELETE", type(target), target.metadata.name, body=options)

    async def create(self, kind: type[T], manifest: Json, *, dry_run: bool = False) -> T:
        """Create an object. A dry run passes the schema, webhooks and admission rules, and stores nothing."""
        query = {"fieldValidation": "Strict", "dryRun": "All" if dry_run else ""}
        return kind.model_validate_json(await self._call("POST", kind, query=query, body=manifest))

    async def delete_named(self, kind: type[Object], name: str) -> None:
        with suppress(_NotFoundError):
            await self._call("DELETE", kind, name)

    async def logs(self, pod: Pod, container: str) -> str:
        """Return the last lines of a container's log, or an empty string if its node cannot supply them."""
        with suppress(SeatrialError, _NotFoundError):
            query = {"container": container, "tailLines": "50"}
            return (await self._call("GET", Pod, f"{pod.metadata.name}/log", query)).decode(errors="replace")
        return ""

    @asynccontextmanager
    async def watching(
        self, labels: Mapping[str, str], *kinds: type[Object]
    ) -> AsyncIterator[Callable[[float], Awaitable[bool]]]:
        """Watch the labelled objects, and yield a function that waits up to some seconds for a possible change.

        A watch is only a wake-up, and the caller reads the state afresh. So it starts from the present each time, there
        is no resource version to expire, and a break loses nothing.
        """
        changed = asyncio.Event()

        async def wait_for_change(seconds: float) -> bool:
            with suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    await changed.wait()
            happened = changed.is_set()
            changed.clear()
            return happened

        watches = [asyncio.create_task(self._watch(kind, labels, changed)) for kind in kinds]
        try:
            yield wait_for_change
        finally:
            for watch in watches:
                watch.cancel()
            await asyncio.gather(*watches, return_exceptions=True)

    async def _watch(self, kind: type[Object], labels: Mapping[str, str], changed: asyncio.Event) -> None:
        query = {"watch": "true", "labelSelector": _selector(labels), "timeoutSeconds": str(_WATCH_SECONDS)}
        while True:
            with suppress(SeatrialError, _NotFoundError):
                async with self._open("GET", kind, "", query, None, _WATCH_SECONDS + _CALL_SECONDS) as response:
                    changed.set()
                    async for _ in response.content.iter_any():
                        changed.set()
            await asyncio.sleep(1)

    async def _call(
        self, method: str, kind: type[Object], name: str = "", query: Json | None = None, body: Json | None = None
    ) -> bytes:
        """Make one request and return its body, telling a fault of one object from an outage of the cluster."""
        try:
            async with self._open(method, kind, name, query or {}, body, _CALL_SECONDS) as response:
                return await response.read()
        except _NotFoundError:
            if method in ("PATCH", "POST"):  # Both create the object, so what is absent is its namespace.
                raise FinalError("no_namespace", f"There is no namespace {self._namespace}.", "Create it.") from None
            raise
        except _ServerError as error:
            if not await self._works_for_other_objects(kind):
                raise
            message = f"The cluster answers for other objects, but not for {name or 'this one'}: {error.cause}"
            raise PlatformError("object_unavailable", message, "See the API server's log, then redeploy.") from None

    async def _works_for_other_objects(self, kind: type[Object]) -> bool:
        """Return whether the API server works for another name. Even its 404 needs etcd."""
        try:
            async with self._open("GET", kind, "seatrial-no-such-object", {}, None, _CALL_SECONDS):
                return True
        except (SeatrialError, _NotFoundError) as error:
            return not isinstance(error, OutageError)

    @asynccontextmanager
    async def _open(
        self, method: str, kind: type[Object], name: str, query: Json, body: Json | None, seconds: float
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        path = f"{kind.PATH.format(namespace=self._namespace)}/{name}".rstrip("/")
        content = "application/apply-patch+yaml" if method == "PATCH" else "application/json"
        try:
            response: aiohttp.ClientResponse = await self._client.call_api(
                path,
                method,
                query_params=[(key, value) for key, value in query.items() if value],
                header_params={"Accept": "application/json, */*", "Content-Type": content},
                body=body,
                auth_settings=["BearerToken"],
                _preload_content=False,
                _request_timeout=aiohttp.ClientTimeout(total=seconds, sock_connect=5),
            )
            async with response:
                if not response.ok:
                    raise _error_from_response(response.status, await response.text(errors="replace"), method, path)
                yield response
        except (aiohttp.ClientError, OSError) as error:
            raise _unreachable(str(error) or type(error).__name__) from None


def _selector(pairs: Mapping[str, str]) -> str:
    return ",".join(f"{key}={value}" for key, value in pairs.items())


def _error_from_response(code: int, text: str, method: str, path: str) -> Exception:
    """Turn an error response of the API server into a typed error."""
    status: Json = {}
    with suppress(ValueError):
        status = dict(json.loads(text))
    message = status.get("message", text.strip()[:500])
    if code == 404 and not status.get("details", {}).get("name"):
        return _missing_api(path)
    if code == 404 or (code, method) == (409, "DELETE"):
        return _NotFoundError()
    if "exceeded quota" in message or (code == 403 and path.endswith("/pods") and "cannot " not in message):
        return pod_refused(message)
    # A field that the schema lacks is answered with a 500, although no retry can fix it.
    if code in (400, 422) or "typed patch" in message or "denied the request" in message:
        remedy = "Correct the hardware profile, or install a version of KServe that Seatrial supports."
        return FinalError("manifest_refused", f"The cluster refused the manifest: {message}", remedy)
    if code == 500 and not _CLUSTER_WIDE_FAULT.search(message):
        return _ServerError(f"HTTP {code}: {message}")
    if code >= 500 or code == 429:
        return _unreachable(f"HTTP {code}: {message}")
    return PlatformError("cluster_refused", f"The cluster answered {code}: {message}", "Check the service's RBAC.")


def _missing_api(path: str) -> PlatformError:
    if "/keda.sh/" in path:
        remedy = "Install KEDA, or set max_replicas to min_replicas."
        return PlatformError("keda_missing", "The cluster does not serve KEDA's ScaledObjects.", remedy)
    if "/serving.knative.dev/" in path:
        return PlatformError(
            "knative_missing", "The cluster has no Knative Serving.", "Install it, or change the mode."
        )
    remedy = "Install KServe, or set SEATRIAL_KSERVE_MODE=None to do without it."
    return PlatformError("kserve_missing", "The cluster does not serve KServe's objects.", remedy)


def _unreachable(cause: str) -> OutageError:
    return OutageError("cluster_unreachable", f"The Kubernetes API is not answering: {cause}", "Check the cluster.")
