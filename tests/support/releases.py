"""The code of earlier releases, out of the git history."""

import io
import os
import subprocess
import tarfile
from pathlib import Path

from seatrial_common.contract.predict import PredictorConfig
from seatrial_common.records.converters import read_record

FIRST_RELEASE = "9eae7c7"
SECOND_RELEASE = "b125209"
ROOT = Path(__file__).parents[2]
FORMAT_1_SETTINGS = read_record(PredictorConfig, '{"artifact": ""}').model_dump(include={"explicit", "chat_style"})
"""What a submission of format 1 is converted to."""


def unpack_release(commit, folder):
    """Return its PYTHONPATH, or None if this checkout's history lacks it."""
    archive = subprocess.run(["git", "archive", commit, "libs", "services"], cwd=ROOT, capture_output=True)
    if archive.returncode:
        return None
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(folder, filter="data")
    return os.pathsep.join(map(str, [*folder.glob("libs/*"), *folder.glob("services/*")]))
