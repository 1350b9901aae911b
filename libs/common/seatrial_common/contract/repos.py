"""What people type for a model: a Hub id, a Hub URL, a folder or an `s3://` prefix."""

import posixpath
import re
from urllib.parse import unquote

_PART = r"[A-Za-z0-9_](?:[A-Za-z0-9_.-]{0,94}[A-Za-z0-9_])?"
_HUB_ID = re.compile(rf"(?:{_PART}/)?{_PART}")
_HUB_URL = re.compile(r"(?:https?://)?(?:www\.)?(?:huggingface\.co|hf\.co)/([^?#]*).*", re.IGNORECASE)
_PAGE = re.compile(r"(.+?)/(?:tree|blob|resolve|commit)/(refs/pr/\d+|[^/]+)(?:/.*)?")
_TREE = re.compile(r".+?/tree/(?:refs/pr/\d+|[^/]+)/(.+)")
_BUCKET = re.compile(r"[a-z0-9][a-z0-9.-]{1,61}[a-z0-9]")
_MAX_PATH = 1024


def is_folder(repo: str) -> bool:
    return repo.startswith("/")


def is_s3(location: str) -> bool:
    return location.startswith("s3://")


def is_on_the_hub(repo: str) -> bool:
    return not (is_folder(repo) or is_s3(repo))


def tidy_subfolder(typed: str) -> str:
    """Without the slashes at its ends. It is empty for the top."""
    parts = [part for part in map(str.strip, typed.replace("\\", "/").split("/")) if part not in ("", ".")]
    _check_path(typed, parts)
    return "/".join(parts)


def subfolder_in(typed: str) -> str | None:
    """The one that the URL of a repo's page shows."""
    url = _HUB_URL.fullmatch(typed.strip())
    tree = _TREE.fullmatch(url[1].rstrip("/")) if url else None
    return unquote(tree[1]) if tree else None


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
        _check_path(repo, [])
        return posixpath.normpath("/" + repo.lstrip("/")), None
    if is_s3(repo.lower()):
        bucket, *parts = repo[len("s3://") :].rstrip("/").split("/")
        _check_path(repo, parts)
        if not _BUCKET.fullmatch(bucket):
            raise ValueError("should name a bucket after s3://")
        return "s3://" + "/".join([bucket, *parts]), None
    if url := _HUB_URL.fullmatch(repo):
        repo = url[1]
        if page := _PAGE.fullmatch(repo):
            repo = page[1]
            revision = unquote(page[2])
    repo = repo.rstrip("/").removesuffix(".git")
    if not _HUB_ID.fullmatch(repo) or ".." in repo or "--" in repo:
        raise ValueError(
            "should be a Hub id such as org/model, its huggingface.co URL, a folder's absolute path, or s3://"
        )
    return repo, revision


def _check_path(typed: str, parts: list[str]) -> None:
    if len(typed) > _MAX_PATH or re.search(r"[\x00-\x1f\x7f]", typed.strip()):
        raise ValueError(f"a folder's path holds no control characters and at most {_MAX_PATH} characters")
    if {"", ".", ".."} & set(parts):
        raise ValueError("no part of the path may be empty, . or ..")
