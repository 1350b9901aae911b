"""Tells what is wrong with a repo from the Hub being away."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

import httpx2
from huggingface_hub.errors import GatedRepoError, HfHubHTTPError, LocalEntryNotFoundError, RevisionNotFoundError

from seatrial_common.errors import OutageError, PlatformError, SeatrialError, SubmissionError


class HubAwayError(OutageError):
    def __init__(self, cause: object, retry_after: float = 0) -> None:
        super().__init__("hub_unreachable", f"The Hub is not answering: {cause}", "Check the network and HF_ENDPOINT.")
        self.retry_after = retry_after


@contextmanager
def hub_errors(repo: str, revision: str | None = None) -> Iterator[None]:
    """Finds the cause through any library's wrapping."""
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
                raise HubAwayError(str(cause) or type(cause).__name__) from None
            cause = cause.__cause__
        raise


def _refusal(error: HfHubHTTPError, repo: str, revision: str | None) -> SeatrialError:
    status = error.response.status_code
    token = "give a token that can read it: HF_TOKEN, or a secret named in hf_token_secret"
    if status >= 500 or status in (408, 429):
        return HubAwayError(f"HTTP {status}", _asked_wait(error.response))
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


def _asked_wait(response: httpx2.Response) -> float:
    """The Hub's own limiter sends `RateLimit: "api";r=0;t=55`, and a proxy `Retry-After: 55`."""
    found = re.search(
        r"^(\d+)$|\bt=(\d+)", response.headers.get("Retry-After") or response.headers.get("RateLimit", "")
    )
    return float(found[1] or found[2]) if found else 0
