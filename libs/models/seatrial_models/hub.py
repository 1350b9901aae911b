"""A Hub repo at a pinned commit, read by ranges. Importing this loads no torch."""

import random
import threading
import time
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TypeVar

import httpx2
import huggingface_hub
from huggingface_hub import HfFileMetadata
from huggingface_hub.errors import HfHubHTTPError, RevisionResolutionError
from huggingface_hub.utils import build_hf_headers  # type: ignore[attr-defined]

from seatrial_common.errors import PlatformError, SubmissionError
from seatrial_models.files import Files, folders_with_config
from seatrial_models.hub_errors import HubAwayError, asked_wait, hub_errors, rate_limited
from seatrial_models.ranges import get_range

T = TypeVar("T")

TRIES = 8
"""Failures in a row, with no byte gained, after which the Hub counts as away. The waits add up to half a minute."""

_SILENCE_SECONDS = 30
_LONGEST_WAIT = 300
_LONGEST_BRIEF_WAIT = 2
"""The Hub counts as away too if it asks for more seconds than this. A caller with few tries waits only briefly."""
_REDIRECT = {"Accept": "*/*"}
"""The client's own header asks for Xet's file info, and then the answer has no signed link to keep."""

_limited_until: dict[str, float] = {}
"""By endpoint, on the monotonic clock. A rate limit is the account's, so it holds for every repo and thread."""


class HubRepo(Files):
    def __init__(self, repo: str, revision: str | None, tries: int = TRIES, subfolder: str | None = None) -> None:
        self.repo = repo
        self.subfolder = subfolder or None
        self._tries = tries
        self._longest_wait = _LONGEST_WAIT if tries >= TRIES else _LONGEST_BRIEF_WAIT
        self._closed = threading.Event()
        self._known: dict[str, HfFileMetadata] = {}
        self._resolving = defaultdict[str, threading.Lock](threading.Lock)
        api = huggingface_hub.HfApi()
        info = self._patiently(
            lambda: self._ask(lambda: api.model_info(repo, revision=revision, timeout=_SILENCE_SECONDS)), revision
        )
        if info.sha is None:
            raise SubmissionError("repo_empty", f"{repo} has no commit.", "Upload the model, then submit again.")
        self.commit = info.sha
        self.private = bool(info.private)
        prefix = f"{subfolder}/" if subfolder else ""
        paths = [file.rfilename for file in info.siblings or ()]
        self._paths = [path.removeprefix(prefix) for path in paths if path.startswith(prefix)]
        self.names = frozenset(path for path in self._paths if "/" not in path)

    def model_folders(self) -> list[str]:
        return folders_with_config(self._paths)

    def size(self, name: str) -> int:
        size = self._patiently(lambda: self._metadata(name)).size
        if size is None:
            raise PlatformError("hub_refused", f"The Hub gives no size for {name}.", "Check HF_ENDPOINT.")
        return size

    def read(self, name: str, start: int, stop: int) -> bytearray:
        data = memoryview(whole := bytearray(stop - start))
        filled = 0

        def fetch() -> None:
            """Returns after any gain, so that only failures in a row are counted."""
            nonlocal filled
            before = filled
            location = (known := self._metadata(name)).location
            direct = httpx2.URL(location).netloc == httpx2.URL(self._url(name)).netloc
            headers = build_hf_headers(token=None if direct else False)  # The token is for the Hub alone.
            try:
                for chunk in get_range(location, headers, start + filled, stop, _SILENCE_SECONDS):
                    data[filled : filled + len(chunk)] = chunk
                    filled += len(chunk)
                    if self._closed.is_set():
                        break
            except HfHubHTTPError as error:
                if (status := error.response.status_code) >= 429:
                    raise
                with self._resolving[name]:  # If the repo itself is gone, asking for a new link says so.
                    if self._known.get(name) is known:
                        del self._known[name]
                raise HubAwayError(f"HTTP {status} for a signed link, which may have expired", url=location) from None
            except httpx2.TransportError:
                if filled == before:
                    raise
            if filled == before or self._closed.is_set():
                raise HubAwayError(f"{name} ended early", url=location)

        while filled < len(data):
            self._patiently(fetch)
        return whole

    def close(self) -> None:
        self._closed.set()

    def _url(self, name: str) -> str:
        return huggingface_hub.hf_hub_url(self.repo, name, subfolder=self.subfolder, revision=self.commit)

    def _metadata(self, name: str) -> HfFileMetadata:
        """Kept, since the Hub limits how often it is asked where a file is, and its CDN does not."""
        with self._resolving[name]:
            if name not in self._known:
                resolve = partial(huggingface_hub.get_hf_file_metadata, timeout=_SILENCE_SECONDS, headers=_REDIRECT)
                self._known[name] = self._ask(partial(resolve, self._url(name)))
            return self._known[name]

    def _ask(self, request: Callable[[], T]) -> T:
        """Sends nothing to a Hub that has asked for a pause."""
        endpoint = huggingface_hub.constants.ENDPOINT
        if (left := _limited_until.get(endpoint, 0) - time.monotonic()) > 0:
            raise HubAwayError(rate_limited(left), left)
        try:
            return request()
        except HfHubHTTPError as error:
            if error.response.status_code == 429:
                _limited_until[endpoint] = time.monotonic() + asked_wait(error.response)
            raise

    def _patiently(self, call: Callable[[], T], revision: str | None = None) -> T:
        failures = 0
        singled_out = False
        while True:
            try:
                with hub_errors(self.repo, revision):
                    return call()
            except HubAwayError as away:
                failures += 1
                wait = max(away.retry_after, 2 ** (failures - 2) * random.uniform(0.25, 0.75))
                if failures >= self._tries or wait > self._longest_wait:
                    if self._closed.is_set() or not away.is_only_for(self.repo):
                        raise
                    if singled_out:
                        raise away.of_repo(self.repo) from None
                    singled_out = True  # Or the Hub has just come back, which one more try shows.
                elif self._closed.wait(wait):
                    raise


def pin(repo: str, revision: str | None = None) -> str | None:
    """The commit to load a model's several files from. While the Hub is away it is the one that is cached."""
    if Path(repo).is_dir():
        return None
    try:
        return huggingface_hub.resolve_revision(repo, revision=revision).resolved
    except RevisionResolutionError as error:
        with hub_errors(repo, revision):  # Its cause says which request failed.
            if isinstance(error.__cause__, HfHubHTTPError | httpx2.TransportError):
                raise error.__cause__ from None
        raise HubAwayError(error) from None
    except HfHubHTTPError:  # Some mirrors serve a repo's files but not its listing. Loading names any other cause.
        return revision
