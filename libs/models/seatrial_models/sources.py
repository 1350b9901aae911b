"""Where a model's files come from: a Hub repo at a pinned commit, or a folder. Importing this loads no torch."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import httpx2
import huggingface_hub
from huggingface_hub.errors import (
    GatedRepoError,
    HfHubHTTPError,
    LocalEntryNotFoundError,
    RevisionNotFoundError,
    RevisionResolutionError,
)

from seatrial_common.contract.repos import is_folder
from seatrial_common.errors import OutageError, PlatformError, SeatrialError, SubmissionError
from seatrial_common.folders import is_under

_LISTING_SECONDS = 30


@dataclass(frozen=True)
class Source:
    repo: str
    commit: str | None
    """None for a folder."""
    files: frozenset[str]
    """The files at its top level."""

    def fetch(self, name: str, scratch: Path) -> Path:
        """A local path of one of `files`. A Hub file is downloaded into `scratch`."""
        if self.commit is None:
            return Path(self.repo, name)
        with hub_errors(self.repo):
            return Path(huggingface_hub.hf_hub_download(self.repo, name, revision=self.commit, local_dir=scratch))


def resolve(repo: str, revision: str | None = None, roots: Sequence[Path] | None = None) -> Source:
    """Pins a repo and lists it. With `roots`, a folder and its files must lie under one of them."""
    if is_folder(repo):
        return _folder(Path(repo), roots)
    with hub_errors(repo, revision):
        info = huggingface_hub.HfApi().model_info(repo, revision=revision, timeout=_LISTING_SECONDS)
    if info.sha is None:
        raise SubmissionError("repo_empty", f"{repo} has no commit.", "Upload the model, then submit again.")
    return Source(
        repo, info.sha, frozenset(file.rfilename for file in info.siblings or () if "/" not in file.rfilename)
    )


def pin(repo: str, revision: str | None = None) -> str | None:
    """The commit to load a model's several files from. While the Hub is away it is the one that is cached."""
    if Path(repo).is_dir():
        return None
    try:
        return huggingface_hub.resolve_revision(repo, revision=revision).resolved
    except RevisionResolutionError as error:
        raise _away(error) from None
    except HfHubHTTPError:  # Some mirrors serve a repo's files but not its listing. Loading names any other cause.
        return revision


def _folder(folder: Path, roots: Sequence[Path] | None) -> Source:
    if not folder.is_dir():
        raise SubmissionError("repo_not_found", f"{folder} is not a folder.", "Check the path, and submit again.")
    try:
        files = [path for path in folder.iterdir() if path.is_file()]
    except PermissionError:
        raise SubmissionError("repo_unreadable", f"{folder} cannot be read.", "Correct its permissions.") from None
    # A snapshot in the Hub's cache holds only links, to the blobs beside it.
    blobs = [folder.parent.parent / "blobs"] if folder.parent.name == "snapshots" else []
    for path in [folder, *files]:
        if roots is not None and not is_under(path, [*roots, *(each for each in blobs if not each.is_symlink())]):
            raise SubmissionError(
                "outside_roots", f"{path} leads outside SEATRIAL_MODEL_ROOTS.", "Copy the files into the folder."
            )
    return Source(str(folder), None, frozenset(path.name for path in files))


@contextmanager
def hub_errors(repo: str, revision: str | None = None) -> Iterator[None]:
    """Tells what is wrong with a repo from the Hub being away, through any library's wrapping."""
    try:
        yield
    except (OSError, httpx2.HTTPError) as error:
        cause: BaseException | None = error
        while cause is not None:
            if isinstance(cause, HfHubHTTPError):
                raise _refusal(cause, repo, revision) from None
            if isinstance(cause, httpx2.TransportError) or (
                isinstance(cause, LocalEntryNotFoundError) and cause.__cause__ is None
            ):
                raise _away(cause) from None
            cause = cause.__cause__
        raise


def _refusal(error: HfHubHTTPError, repo: str, revision: str | None) -> SeatrialError:
    status = error.response.status_code
    token = "give a token that can read it: HF_TOKEN, or a secret named in hf_token_secret"
    if status >= 500 or status in (408, 429):
        return _away(f"HTTP {status}")
    if isinstance(error, GatedRepoError):
        return SubmissionError("repo_gated", f"{repo} is gated.", f"Accept its terms on the Hub, and {token}.")
    if isinstance(error, RevisionNotFoundError) or (
        status == 404 and revision and "X-Error-Code" not in error.response.headers
    ):
        return SubmissionError(
            "revision_not_found", f"{repo} has no revision {revision}.", "Name an existing branch, tag or commit."
        )
    if status in (401, 403, 404):  # The Hub does not tell a stranger whether a private repo exists.
        return SubmissionError(
            "repo_not_found",
            f"{repo} does not exist on the Hub, or is private.",
            f"Check the spelling. If it is private, {token}.",
        )
    return PlatformError(
        "hub_refused", f"The Hub answered HTTP {status} for {repo}.", "Check HF_ENDPOINT and HF_TOKEN."
    )


def _away(cause: object) -> OutageError:
    return OutageError("hub_unreachable", f"The Hub is not answering: {cause}", "Check the network and HF_ENDPOINT.")
