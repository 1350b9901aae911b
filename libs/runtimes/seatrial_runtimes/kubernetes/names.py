"""The names and labels of the Kubernetes objects that Seatrial creates."""

import hashlib
import string
from collections.abc import Mapping

from pydantic import ValidationError

from seatrial_common.contract.names import profiler_name
from seatrial_common.records.workloads import Owner
from seatrial_runtimes.port import Kind, Workload
from seatrial_runtimes.settings import RuntimeSettings

_DNS_LABEL = 63
_DIGEST = 8
_PROFILER = profiler_name("")
_OWNER_LABELS = {f"seatrial/{field.replace('_', '-')}": field for field in Owner.model_fields}
_NAME_LABEL = "seatrial/name"

LONGEST_NAMESPACE = _DNS_LABEL - len("-predictor-") - _DIGEST
"""In Standard mode a host's first label is `<name>-predictor-<namespace>`."""


def object_name(kind: Kind, name: str, settings: RuntimeSettings) -> str:
    """Return a workload's name if KServe accepts it, or else its beginning with a digest of the whole.

    A run's name ends in a number, before any `-profiler`, and a shared server's in 12 hexadecimal digits. A digest is 8
    letters, so a shortened name is never another workload's own.
    """
    # One rule for both modes wherever it can hold, so that a change of mode loses track of nothing.
    limit = _DNS_LABEL - len(f"-predictor-{settings.namespace}")
    if limit < _DIGEST:
        limit = _DNS_LABEL - len("-predictor-00001")
    if kind == "job" or (len(name) <= limit and name[0].isalpha()):
        return name
    digest = "".join(string.ascii_lowercase[byte % 26] for byte in hashlib.sha256(name.encode()).digest()[:_DIGEST])
    role = _PROFILER if name.endswith(_PROFILER) and limit >= _DIGEST + len(_PROFILER) else ""
    stem = ("" if name[0].isalpha() else "m") + name.removesuffix(_PROFILER)
    stem = stem[: max(0, limit - len(f"-{digest}{role}"))].rstrip("-")
    return f"{stem}-{digest}{role}".lstrip("-")


def secret_name(name: str, settings: RuntimeSettings) -> str:
    """Return the name of a token's Secret. The prefix keeps a submission from naming any other Secret."""
    return f"{settings.installation}.token.{name}"


def installation_labels(settings: RuntimeSettings) -> dict[str, str]:
    return {"app.kubernetes.io/managed-by": "seatrial", "seatrial/installation": settings.installation}


def owner_labels(name: str, owner: Owner, settings: RuntimeSettings) -> dict[str, str]:
    owned = {
        label: str(value) for label, field in _OWNER_LABELS.items() if (value := getattr(owner, field)) is not None
    }
    return {**installation_labels(settings), _NAME_LABEL: name, **owned}


def workload_from(kind: Kind, labels: Mapping[str, str]) -> Workload | None:
    """Return the workload that an object's labels describe, or None if they are not Seatrial's."""
    try:
        owner = Owner.model_validate({field: labels.get(label) for label, field in _OWNER_LABELS.items()})
        return Workload(kind=kind, name=labels[_NAME_LABEL], owner=owner)
    except (KeyError, ValidationError):
        return None
