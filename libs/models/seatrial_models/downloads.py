"""Downloads a whole model into the Hub's cache. It asks for files by name, so a mirror need not list the repo."""

from pathlib import Path

from huggingface_hub import _CACHED_NO_EXIST, hf_hub_download, try_to_load_from_cache
from huggingface_hub.errors import HfHubHTTPError, LocalEntryNotFoundError

from seatrial_common.errors import OutageError, PlatformError
from seatrial_common.records.listings import Listing, Revision
from seatrial_models.configs import shards_in_index
from seatrial_models.hub_errors import is_missing, repo_errors
from seatrial_models.layout import COMPANIONS, CONFIG, VOCABULARIES, WEIGHTS


def download_model(repo: str, revision: Revision = None) -> Path:
    """Return a folder with the config, tokenizer and weights of one commit. A local folder is returned as it is.

    While the Hub is unavailable, a model that is in the cache is still returned.
    """
    if Path(repo).is_dir():
        return Path(repo)
    with repo_errors(repo, revision):
        name = revision.commit if isinstance(revision, Listing) else revision
        snapshot = Path(hf_hub_download(repo, CONFIG, revision=name)).parent
    try:
        with repo_errors(repo, Listing(commit=snapshot.name)):
            _download_rest(repo, snapshot)
    except (OutageError, PlatformError):
        if not _is_complete(snapshot):
            raise
    return snapshot


def _download_rest(repo: str, snapshot: Path) -> None:
    """Download the weights last, so that a snapshot which has them has the tokenizer's files too."""
    for name in COMPANIONS:
        _download_if_present(repo, snapshot, name)
    if any(_download_if_present(repo, snapshot, name) for name in WEIGHTS):
        for name in _weights_in(snapshot):
            hf_hub_download(repo, name, revision=snapshot.name)


def _download_if_present(repo: str, snapshot: Path, name: str) -> bool:
    if try_to_load_from_cache(repo, name, revision=snapshot.name) is _CACHED_NO_EXIST:
        return False
    try:
        hf_hub_download(repo, name, revision=snapshot.name)
    except (HfHubHTTPError, LocalEntryNotFoundError) as error:
        if is_missing(error) or is_missing(error.__cause__):
            return False
        raise
    return True


def _weights_in(snapshot: Path) -> list[str]:
    """Return the files of weights that transformers will open, going by what the snapshot has so far."""
    for name in (name for name in WEIGHTS if (snapshot / name).exists()):
        return shards_in_index(name, (snapshot / name).read_bytes()) if name.endswith(".json") else [name]
    return []


def _is_complete(snapshot: Path) -> bool:
    weights = [(snapshot / name).exists() for name in _weights_in(snapshot)]
    return bool(weights) and all(weights) and any((snapshot / name).exists() for name in VOCABULARIES)
