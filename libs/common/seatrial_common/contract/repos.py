"""What people type for a model: a Hub id, a Hub URL or a folder."""

import posixpath
import re
from urllib.parse import unquote

_PART = r"[A-Za-z0-9_](?:[A-Za-z0-9_.-]{0,94}[A-Za-z0-9_])?"
_HUB_ID = re.compile(rf"(?:{_PART}/)?{_PART}")
_HUB_URL = re.compile(r"(?:https?://)?(?:www\.)?(?:huggingface\.co|hf\.co)/([^?#]*).*", re.IGNORECASE)
_PAGE = re.compile(r"(.+?)/(?:tree|blob|resolve|commit)/(refs/pr/\d+|[^/]+)(?:/.*)?")
_MAX_PATH = 1024


def is_folder(repo: str) -> bool:
    return repo.startswith("/")


def split_repo(typed: str) -> tuple[str, str | None]:
    """The repo in its plain form, and the revision if a URL names one. A plain form is its own plain form."""
    repo, revision = _simplify(typed)
    while (plainer := _simplify(repo)[0]) != repo:
        repo = plainer
    return repo, revision


def _simplify(typed: str) -> tuple[str, str | None]:
    repo = typed.strip()
    revision = None
    if is_folder(repo):
        if len(repo) > _MAX_PATH or re.search(r"[\x00-\x1f\x7f]", repo):
            raise ValueError(f"a folder's path holds no control characters and at most {_MAX_PATH} characters")
        return posixpath.normpath("/" + repo.lstrip("/")), None
    if url := _HUB_URL.fullmatch(repo):
        repo = url[1]
        if page := _PAGE.fullmatch(repo):
            repo = page[1]
            revision = unquote(page[2])
    repo = repo.rstrip("/").removesuffix(".git")
    if not _HUB_ID.fullmatch(repo) or ".." in repo or "--" in repo:
        raise ValueError("should be a Hub id such as org/model, its huggingface.co URL, or a folder's absolute path")
    return repo, revision
