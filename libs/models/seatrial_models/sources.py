"""Where a model's files come from: a Hub repo at a pinned commit, or a folder. Importing this loads no torch."""

from collections.abc import Sequence
from pathlib import Path

from seatrial_common.contract.repos import is_folder
from seatrial_common.errors import SubmissionError
from seatrial_common.storage.folders import is_under
from seatrial_models.files import Files, Folder, unreadable
from seatrial_models.hub import TRIES, HubRepo


def resolve(repo: str, revision: str | None = None, roots: Sequence[Path] | None = None, tries: int = TRIES) -> Files:
    """Pins a repo and lists it. With `roots`, a folder and its files must lie under one of them."""
    return _folder(Path(repo), roots) if is_folder(repo) else HubRepo(repo, revision, tries)


def _folder(path: Path, roots: Sequence[Path] | None) -> Folder:
    if not path.is_dir():
        raise SubmissionError("repo_not_found", f"{path} is not a folder.", "Check the path, and submit again.")
    try:
        folder = Folder(path)
    except PermissionError:
        raise unreadable(path) from None
    # A snapshot in the Hub's cache holds only links, to the blobs beside it.
    blobs = [path.parent.parent / "blobs"] if path.parent.name == "snapshots" else []
    for each in [path, *(path / name for name in sorted(folder.names))]:
        if roots is not None and not is_under(each, [*roots, *(blob for blob in blobs if not blob.is_symlink())]):
            raise SubmissionError(
                "outside_roots", f"{each} leads outside SEATRIAL_MODEL_ROOTS.", "Copy the files into the folder."
            )
    return folder
