"""Repos behind a mirror that serves files by commit, and lists only branches or nothing."""

import shutil

import pytest

from seatrial_common.errors import PlatformError, SubmissionError
from seatrial_common.records.listings import Listing, pinned
from seatrial_models.classifier import Classifier
from seatrial_models.downloads import download_model
from seatrial_models.sources import resolve
from tests.support import tiny
from tests.support.hub import COMMIT

LATER = "1" * 40


@pytest.fixture(params=["branches", "nothing"])
def mirror(request, hub, tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "cache"))
    hub.act_as_mirror(lists=request.param)
    return hub


@pytest.fixture(scope="module")
def sharded(tmp_path_factory):
    return tiny.causal_lm(tmp_path_factory.mktemp("sharded"), max_shard_size="200KB")


def names_in(folder):
    return {path.name for path in folder.iterdir()}


@pytest.mark.parametrize("revision", [None, "main", COMMIT, pinned(COMMIT)])
def test_a_repo_is_found_by_any_revision(mirror, sharded, revision):
    mirror.repos["org/model"] = sharded
    source = resolve("org/model", revision)
    assert (source.commit, source.names, source.private) == (COMMIT, names_in(sharded), False)


def test_a_short_commit_is_found_at_the_head_of_the_default_branch(hub, sharded):
    hub.act_as_mirror()
    hub.repos["org/model"] = sharded
    assert resolve("org/model", COMMIT[:7]).commit == COMMIT


@pytest.mark.parametrize("revision", [COMMIT, pinned(COMMIT)])
def test_an_earlier_commit_has_its_own_files_and_not_the_branchs(mirror, models, sharded, revision):
    mirror.repos["org/model"], mirror.older["org/model"], mirror.commit = models / "tiny", sharded, LATER
    source = resolve("org/model", revision)
    assert (source.commit, source.names) == (COMMIT, names_in(sharded))


def test_a_subfolder_of_an_earlier_commit_is_found(mirror, sharded, tmp_path):
    shutil.copytree(sharded, tmp_path / "repo" / "run" / "final")
    mirror.repos["org/model"], mirror.commit = tmp_path / "repo", LATER
    assert resolve("org/model", COMMIT, subfolder="run/final").names == names_in(sharded)


def test_a_listing_that_is_passed_on_costs_no_request(mirror, sharded):
    mirror.repos["org/model"] = sharded
    listing = resolve("org/model").listing
    mirror.requests.clear()
    assert (resolve("org/model", listing).names, mirror.requests) == (names_in(sharded), [])


def test_a_stored_listing_is_small_however_many_files_the_repo_has():
    samples = [f"samples/{number}.png" for number in range(10_000)]
    listing = Listing(commit=COMMIT, paths=["tokenizer.json", "final/config.json", *samples])
    assert listing.for_folder("final").paths == ["tokenizer.json", "final/config.json"]
    assert listing.for_folder("samples") == Listing(commit=COMMIT)


def test_only_a_revision_that_was_named_is_the_submitters_fault(mirror, models):
    mirror.repos["org/model"], gone = models / "tiny", "2" * 40
    for open_repo in (resolve, download_model):
        with pytest.raises(SubmissionError, match=f"has no revision {gone}"):
            open_repo("org/model", gone)
        with pytest.raises(PlatformError, match="the commit that Seatrial pinned"):
            open_repo("org/model", pinned(gone))
        with pytest.raises(SubmissionError, match="does not exist"):
            open_repo("org/typo", None)
    with pytest.raises(PlatformError, match="the commit that Seatrial pinned"):
        resolve("org/model", Listing(commit=gone, paths=["config.json"])).read_file("config.json")


@pytest.mark.parametrize("revision", [None, COMMIT, pinned(COMMIT)])
def test_a_classifier_loads_with_no_listing(mirror, models, revision):
    mirror.repos["org/judge"] = models / "judge"
    judge = Classifier("org/judge", revision)
    assert judge.probabilities("Hello") == Classifier(str(models / "judge")).probabilities("Hello")
    assert (judge.version, mirror.listings()) == (COMMIT[:12], [])


def test_a_sharded_model_is_downloaded_whole_and_stays_usable_while_the_hub_is_away(mirror, sharded, monkeypatch):
    monkeypatch.setattr("huggingface_hub.utils._http.time.sleep", lambda _: None)  # Its retries take 23 s.
    mirror.repos["org/model"] = sharded
    assert names_in(folder := download_model("org/model")) == names_in(sharded)
    mirror.down = True
    assert download_model("org/model") == download_model("org/model", COMMIT) == folder
