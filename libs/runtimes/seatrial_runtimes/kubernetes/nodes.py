"""Checks whether any node could ever take a hardware profile's pods. Nothing here does I/O."""

import re
from collections.abc import Sequence

from pydantic import ByteSize, TypeAdapter

from seatrial_common.contract.placement import Placement, Resources, in_bytes, in_cores
from seatrial_common.errors import FinalError
from seatrial_runtimes.gpus import gpu_memory
from seatrial_runtimes.kubernetes.inventory import Node
from seatrial_runtimes.kubernetes.pods import GPU
from seatrial_runtimes.settings import RuntimeSettings

MIN_DRIVER = 580
"""The oldest NVIDIA driver that runs the CUDA 13 of vLLM's image."""
_DRIVER_LABELS = ("nvidia.com/cuda.driver-version.major", "nvidia.com/cuda.driver.major")
_MEMORY_LABEL = "nvidia.com/gpu.memory"


def require_node(hardware: Placement, wanted: Resources, nodes: Sequence[Node], settings: RuntimeSettings) -> None:
    """Filter the nodes by each of a pod's requirements, and raise an error that names the first to leave none."""
    nodes = [node for node in nodes if hardware.node_selector.items() <= node.metadata.labels.items()]
    _require(nodes, f"No node has the labels {hardware.node_selector}.", "Correct node_selector.")
    if wanted.num_gpus:
        nodes = _with_gpus(hardware, wanted.num_gpus, nodes, settings.gpu_type_label)
    tolerant = [node for node in nodes if not _barring_taint(node, hardware, wanted)]
    _require(
        tolerant, f"Its nodes have the taint {_barring_taint(nodes[0], hardware, wanted)}.", "Add it to tolerations."
    )
    fitting = [node for node in tolerant if _has_room(node, wanted)]
    sizes = f"{wanted.cpus} CPUs, {wanted.memory} of memory" + (f", {wanted.disk} of disk" if wanted.disk else "")
    _require(fitting, f"None of its nodes can give one pod {sizes}.", "Ask for less, or add a larger node.")
    if wanted.num_gpus and not hardware.image and (old := [node for node in fitting if _driver(node) < MIN_DRIVER]):
        message = f"{old[0].metadata.name} has NVIDIA's driver {_driver(old[0])}, and the image needs {MIN_DRIVER}."
        raise FinalError("driver_too_old", message, "Upgrade it, or build the image on a vLLM for an older CUDA.")


def gpu_memory_advice(hardware: Placement, nodes: Sequence[Node], settings: RuntimeSettings) -> str | None:
    """Advise setting `gpu_memory`, if the profile has GPUs whose memory is unknown."""
    if not hardware.num_gpus or gpu_memory(hardware, settings):
        return None
    seen = sorted({f"{size}Mi" for node in nodes if (size := node.metadata.labels.get(_MEMORY_LABEL))})
    return f"set gpu_memory{f' (the nodes have {seen})' if seen else ''}, or the preflight cannot say what fits"


def _with_gpus(hardware: Placement, count: int, nodes: Sequence[Node], label: str) -> list[Node]:
    found = [node for node in nodes if int(node.status.allocatable.get(GPU, 0)) >= count]
    _require(found, f"No node offers {count} of {GPU}.", "Install NVIDIA's device plugin, or lower num_gpus.")
    if not hardware.gpu_type:
        return found
    types = sorted({node.metadata.labels[label] for node in found if label in node.metadata.labels})
    _require(types, f"No node has the label {label}, which gpu_type needs.", "Install GPU Feature Discovery.")
    found = [node for node in found if node.metadata.labels.get(label) == hardware.gpu_type]
    _require(found, f"No node has GPU type {hardware.gpu_type}. There is {', '.join(types)}.", "Correct gpu_type.")
    return found


def _barring_taint(node: Node, hardware: Placement, wanted: Resources) -> str | None:
    """Return the key of a taint that keeps the pod off this node, if there is one."""
    for taint in node.spec.taints:
        # Managed clusters let a pod that asks for a GPU onto its nodes. Kubernetes's own taints come and go.
        passes = (taint.key == GPU and wanted.num_gpus) or taint.key.startswith("node.kubernetes.io/")
        if not (passes or taint.effect == "PreferNoSchedule" or any(map(taint.is_tolerated_by, hardware.tolerations))):
            return taint.key
    return None


def _has_room(node: Node, wanted: Resources) -> bool:
    allocatable = node.status.allocatable
    sizes = {"memory": wanted.memory, "ephemeral-storage": wanted.disk}
    fits = (in_bytes(size) <= _bytes(allocatable.get(key, "0")) for key, size in sizes.items() if size)
    return in_cores(wanted.cpus) <= in_cores(allocatable.get("cpu", "0")) and all(fits)


def _bytes(quantity: str) -> float:
    """Parse a quantity of bytes. A kubelet that reserves a share of its memory may report thousandths of a byte."""
    return (
        int(quantity[:-1]) / 1000 if quantity.endswith("m") else TypeAdapter(ByteSize).validate_python(f"{quantity}B")
    )


def _driver(node: Node) -> int:
    """Return the major version of a node's NVIDIA driver. A node without the label is taken to be new enough."""
    versions = "".join(node.metadata.labels.get(label, "") + " " for label in _DRIVER_LABELS)
    return int(found[0]) if (found := re.search(r"\d+", versions)) else MIN_DRIVER


def _require(found: Sequence[object], message: str, remedy: str) -> None:
    if not found:
        raise FinalError("no_such_node", message, remedy)
