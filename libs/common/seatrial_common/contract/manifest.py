"""`manifest.json`: written last, so that its presence means the artifact is whole."""

from typing import Annotated

from pydantic import Field, StringConstraints

from seatrial_common.contract.base import FORMAT_VERSION, Record
from seatrial_common.contract.profiles import Profile

MANIFEST_NAME = "manifest.json"
FIDELITY_NAME = "fidelity.json"
"""What `seatrial quantize` measured. It is about the artifact, and so not in the manifest."""

ADAPTER_CONFIG = "adapter_config.json"
ADAPTER_WEIGHTS = "adapter_model.safetensors"

FileName = Annotated[str, StringConstraints(pattern=r"^\w[\w.-]*$")]
"""An artifact is flat, so no name can lead out of its folder."""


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
    """These two are set if the source is an adapter."""
    profile: Profile
    group_size: int | None
    calibrated: bool = False
    files: dict[FileName, FileEntry]
