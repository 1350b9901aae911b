"""Object names and labels."""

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
_OWNER = {f"seatrial/{field.replace('_', '-')}": field for field in Owner.model_fields}
_NAME = "seatrial/name"

LONGEST_NAMESPACE = _DNS_LABEL - len("-predictor-") - _DIGEST
"""In Standard mode a host's first label is `<name>-predictor-<namespace>`."""


def object_name(kind: Kind, name: str, settings: RuntimeSettings) -> str:
    """The workload's own name where KServe takes it, and otherwise its beginning with a digest of the whole.

    A run's name ends in a number, before any `-profiler`, and a shared server's in 12 hexadecimal digits. A digest is
    8 letters, so a shortened name is never another workload's own.
    """
    # One rule for both modes wherever it can hold, so that a change of mode loses track of nothing.
    room = _DNS_LABEL - len(f"-predictor-{settings.namespace}")
    if room < _DIGEST:
        room = _DNS_LABEL - len("-predictor-00001")
    if kind == "job" or (len(name) <= room and name[0].isalpha()):
        return name
    digest = "".join(string.ascii_lowercase[byte % 26] for byte in hashlib.sha256(name.encode()).digest()[:_DIGEST])
    role = _PROFILER if name.endswith(_PROFILER) and room >= _DIGEST + len(_PROFILER) else ""
    stem = ("" if name[0].isalpha() else "m") + name.removesuffix(_PROFILER)
    stem = stem[: max(0, room - len(f"-{digest}{role}"))].rstrip("-")
    return f"{stem}-{digest}{role}".lstrip("-")


def secret_name(name: str, settings: RuntimeSettings) -> str:
    """The prefix keeps a submission from naming any other Secret of the namespace."""
    return f"{settings.installation}.token.{name}"


def installation_labels(settings: RuntimeSettings) -> dict[str, str]:
    return {"app.kubernetes.io/managed-by": "seatrial", "seatrial/installation": settings.installation}


def owner_labels(name: str, owner: Owner, settings: RuntimeSettings) -> dict[str, str]:
    owned = {label: str(value) for label, field in _OWNER.items() if (value := getattr(owner, field)) is not None}
    return {**installation_labels(settings), _NAME: name, **owned}


def workload_from(kind: Kind, labels: Mapping[str, str]) -> Workload | None:
    try:
        owner = Owner.model_validate({field: labels.get(label) for label, field in _OWNER.items()})
        return Workload(kind=kind, name=labels[_NAME], owner=owner)
    except (KeyError, ValidationError):
        return None
