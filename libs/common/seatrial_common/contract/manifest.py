"""An artifact's `manifest.json`. It is written last, so its presence means that the artifact is complete."""

from typing import Annotated

from pydantic import Field, StringConstraints

from seatrial_common.contract.base import FORMAT_VERSION, Record
from seatrial_common.contract.profiles import Profile

MANIFEST_NAME = "manifest.json"
FIDELITY_NAME = "fidelity.json"
"""The file of `seatrial quantize`'s measurements. It is about the artifact, so the manifest omits it."""

ADAPTER_CONFIG = "adapter_config.json"
ADAPTER_WEIGHTS = "adapter_model.safetensors"

FileName = Annotated[str, StringConstraints(pattern=r"^\w[\w.-]*$")]
"""The name of an artifact's file. Artifacts have no subfolders, so no name can lead outside one."""


class FileEntry(Record):
    size: int
    sha256: str


class Manifest(Record):
    format_version: int = Field(default=FORMAT_VERSION, le=FORMAT_VERSION)
    source: str
    commit: str | None
    subfolder: str | None = None
    base_repo: str | None = None
    base_commit: str | None = None
    """The commit of `base_repo`. Both are set only if the source is an adapter."""
    profile: Profile
    group_size: int | None
    calibrated: bool = False
    files: dict[FileName, FileEntry]
