"""Builds the environment of a local workload, without the credentials of the service that starts it."""

import os
from collections.abc import Mapping
from pathlib import Path

from seatrial_common.process.threads import LOW_SPIN_ENV
from seatrial_runtimes.port import (
    JobSpec,
    ServiceSpec,
    environment,
    secret_missing,
)

_CACHE_SIZE = "20GiB"
_NOT_FOR_WORKLOADS = (
    "OTEL_SERVICE_NAME",
    "SEATRIAL_NATS_",
    "SEATRIAL_CREDENTIALS_DIR",
    "SEATRIAL_API_KEY",
    "SEATRIAL_ADMIN_KEY",
    "SEATRIAL_SERVER_KEY",
    "SEATRIAL_WEBHOOKS",
    "SEATRIAL_PROVIDERS",
    "SEATRIAL_JUDGE_",
    "SEATRIAL_RUBRIC_",
)


def for_workloads(env: Mapping[str, str]) -> dict[str, str]:
    """Return a service's environment without its access to the bus, the gateway, the judges and other services."""
    return {**LOW_SPIN_ENV, **{name: value for name, value in env.items() if not name.startswith(_NOT_FOR_WORKLOADS)}}


def workload_environment(spec: JobSpec | ServiceSpec, cache: Path, secrets: Path) -> dict[str, str]:
    """Return a workload's variables: the service's own, the secrets that its spec names, and its input."""
    env = {"SEATRIAL_ARTIFACT_CACHE": str(cache), "SEATRIAL_ARTIFACT_CACHE_SIZE": _CACHE_SIZE}
    env |= for_workloads(os.environ)
    for variable, name in spec.secrets.items():
        try:
            env[variable] = (secrets / name).read_text(encoding="utf-8")
        except FileNotFoundError:
            raise secret_missing(name) from None
    return env | environment(spec)
