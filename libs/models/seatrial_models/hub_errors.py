"""Translates the Hub's errors, and tells a fault of one repo from an outage of the Hub."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

import httpx2
from huggingface_hub import constants, get_session
from huggingface_hub.errors import (
    GatedRepoError,
    HfHubHTTPError,
    LocalEntryNotFoundError,
    RepositoryNotFoundError,
    RevisionNotFoundError,
)
from huggingface_hub.utils import build_hf_headers, parse_ratelimit_headers  # type: ignore[attr-defined]

from seatrial_common.errors import OutageError, PlatformError, SeatrialError, SubmissionError
from seatrial_common.records.listings import Listing, Revision

_NO_SUCH_REPO = "seatrial/no-such-model"
_PROBE_SECONDS = 10


class HubUnavailableError(OutageError):
    """The Hub did not answer, failed, or asked for a pause."""

    def __init__(self, cause: object, retry_after: float = 0, url: object = None) -> None:
        """Pass the `url` that failed if the trouble could be limited to that address."""
        super().__init__("hub_unreachable", f"The Hub is not answering: {cause}", "Check the network and HF_ENDPOINT.")
        self.cause = cause
        self.retry_after = retry_after
        self.url = str(url) if url else None

    def affects_only(self, repo: str) -> bool:
        """Return whether the host still works for other repos.

        It repeats the request for a repo that does not exist, which a working host refuses promptly.
        """
        if self.url is None:
            return False
        failed = httpx2.URL(self.url)
        path = f"/{_NO_SUCH_REPO}".join(failed.path.rsplit(f"/{repo}", 1)) if f"/{repo}" in failed.path else "/"
        at_the_hub = failed.netloc == httpx2.URL(constants.ENDPOINT).netloc
        headers = build_hf_headers(token=None if at_the_hub else False)
        try:
            answer = get_session().head(
                failed.copy_with(path=path, query=None), headers=headers, timeout=_PROBE_SECONDS
            )
        except httpx2.HTTPError:
            return False
        return answer.status_code < 500 and answer.status_code != 429

    def as_repo_error(self, repo: str) -> PlatformError:
        message = f"The Hub answers for other repos, but not for {repo}: {self.cause}"
        return PlatformError("repo_unavailable", message, "Once its files can be downloaded from the Hub, redeploy.")


@contextmanager
def repo_errors(repo: str, revision: Revision = None) -> Iterator[None]:
    """Translate errors as `hub_errors` does, for work that is not retried. A failure of one repo alone is no outage."""
    try:
        with hub_errors(repo, revision):
            yield
    except HubUnavailableError as outage:
        raise (outage.as_repo_error(repo) if outage.affects_only(repo) else outage) from None


@contextmanager
def hub_errors(repo: str, revision: Revision) -> Iterator[None]:
    """Translate the Hub's errors into Seatrial's, however a library has wrapped them."""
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
                raise HubUnavailableError(str(cause) or type(cause).__name__, url=_url_if_connected(cause)) from None
            cause = cause.__cause__
        raise


def is_missing(error: BaseException | None) -> bool:
    """Return whether the Hub lacks the file, revision or listing. A mirror may not say which, or may answer 403."""
    if not isinstance(error, HfHubHTTPError) or isinstance(error, RepositoryNotFoundError | GatedRepoError):
        return False
    return error.response.status_code == 404 or (
        error.response.status_code == 403 and "/api/" in error.response.url.path
    )


def _url_if_connected(error: BaseException) -> httpx2.URL | None:
    """Return the URL of a request that failed after the host had accepted the connection."""
    if isinstance(error, httpx2.TransportError) and not isinstance(error, httpx2.ConnectError | httpx2.ConnectTimeout):
        with suppress(RuntimeError):  # It has no request.
            return error.request.url
    return None


def _refusal(error: HfHubHTTPError, repo: str, revision: Revision) -> SeatrialError:
    status = error.response.status_code
    token = (
        "submit it with a token that can read it, in hf_auth_token over HTTP or as a secret named in hf_token_secret"
    )
    wait = retry_after_seconds(error.response)
    if status == 429:  # The limit is the account's, whichever repo met it.
        return HubUnavailableError(rate_limited(wait), wait)
    if status >= 500 or status == 408:
        return HubUnavailableError(f"HTTP {status}", wait, error.response.url)
    if isinstance(error, GatedRepoError):
        return SubmissionError("repo_gated", f"{repo} is gated.", f"Accept its terms on the Hub, and {token}.")
    if isinstance(revision, Listing) and is_missing(error):
        return PlatformError(
            "commit_unavailable",
            f"The Hub no longer serves the files of {repo} at {revision.commit}, the commit that Seatrial pinned.",
            "Check HF_ENDPOINT. If the repo's history was rewritten, submit the model again.",
        )
    if isinstance(revision, str) and (
        isinstance(error, RevisionNotFoundError) or (status == 404 and "X-Error-Code" not in error.response.headers)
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


def retry_after_seconds(response: httpx2.Response) -> float:
    """Return the seconds that a response asks the client to wait.

    A proxy sends `Retry-After`. The Hub sends `RateLimit` with every answer, also while there are requests left.
    """
    after = response.headers.get("Retry-After", "")
    limit = parse_ratelimit_headers(response.headers)
    spent = limit.reset_in_seconds if limit and limit.remaining == 0 else 0
    return max(spent, int(after) if after.isdecimal() else 0)


def rate_limited(seconds: float) -> str:
    return f"its rate limit holds for another {seconds:.0f} s" if seconds else "HTTP 429"
