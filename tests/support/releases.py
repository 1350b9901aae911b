"""The first release's own code, out of the git history."""

import io
import os
import subprocess
import tarfile
from pathlib import Path

FORMAT_1 = "9eae7c7"
ROOT = Path(__file__).parents[2]


def unpack_first_release(folder):
    """Its PYTHONPATH, or None if this checkout's history lacks it."""
    archive = subprocess.run(["git", "archive", FORMAT_1], cwd=ROOT, capture_output=True)
    if archive.returncode:
        return None
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(folder, filter="data")
    return os.pathsep.join(map(str, [*folder.glob("libs/*"), *folder.glob("services/*")]))
