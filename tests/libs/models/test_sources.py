import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from seatrial_common.errors import OutageError, PlatformError, SubmissionError
from seatrial_models.classifier import Classifier
from seatrial_models.sources import resolve
from tests.support.hub import COMMIT


def test_files_come_from_the_commit_that_was_listed(hub, models):
    hub.repos["org/tiny"] = models / "tiny"
    source = resolve("org/tiny")
    assert source.read_file("config.json") == (models / "tiny" / "config.json").read_bytes()
    assert source.commit == COMMIT
    assert hub.requests[-1] == f"/org/tiny/resolve/{COMMIT}/config.json"


@pytest.mark.parametrize(
    ("repo", "revision", "code"),
    [("org/none", None, "repo_not_found"), ("org/tiny", "v9", "revision_not_found"), ("/none", None, "repo_not_found")],
)
def test_what_does_not_exist_is_the_submissions_fault(hub, models, repo, revision, code):
    hub.repos["org/tiny"] = models / "tiny"
    with pytest.raises(SubmissionError) as refusal:
        resolve(repo, revision)
    assert refusal.value.code == code


def resolves(hub):
    return [path for path in hub.requests if "/resolve/" in path]


def read_at_once(source):
    with ThreadPoolExecutor(8) as pool:
        return b"".join(pool.map(lambda at: source.peek("model.safetensors", at, at + 100), range(0, 6400, 100)))


def test_a_file_is_resolved_once_and_again_only_when_its_link_expires(hub, models):
    hub.repos["org/tiny"] = models / "tiny"
    source, wanted = resolve("org/tiny"), (models / "tiny" / "model.safetensors").read_bytes()[:6400]
    assert (read_at_once(source), len(resolves(hub))) == (wanted, 1)
    hub.signature += 1
    assert (read_at_once(source), len(resolves(hub))) == (wanted, 2)


def test_a_repo_that_turns_private_is_told_from_a_link_that_expires(hub, models):
    hub.repos["org/tiny"] = models / "tiny"
    (source := resolve("org/tiny")).size("model.safetensors")
    hub.signature, hub.tokens["org/tiny"] = 1, "another's"
    with pytest.raises(SubmissionError, match="or is private"):
        source.read("model.safetensors", 0, 8)


def test_a_rate_limit_is_met_once_and_waited_out(hub, models):
    hub.repos["org/tiny"] = models / "tiny"
    source = resolve("org/tiny")
    hub.limited_until = time.monotonic() + 2
    assert (len(read_at_once(source)), len(resolves(hub))) == (6400, 2)


def test_while_a_rate_limit_holds_no_repo_is_asked_for(hub):
    hub.limited_until = time.monotonic() + 200
    for repo in ("org/one", "org/other"):
        with pytest.raises(OutageError, match=r"rate limit holds for another \d{3} s"):
            resolve(repo, tries=3)
    assert hub.requests == ["/api/models/org/one"]


def test_a_limit_that_is_not_spent_delays_no_retry(hub):
    hub.broken = {"/api/"}
    with pytest.raises(OutageError) as away:
        resolve("org/tiny", tries=1)
    assert away.value.retry_after == 0


def test_a_hub_that_errs_is_an_outage(hub):
    hub.down = True
    with pytest.raises(OutageError):
        resolve("org/tiny", tries=2)
    assert hub.requests == ["/api/models/org/tiny"] * 2 + ["/api/models/seatrial/no-such-model"]


@pytest.mark.parametrize(
    ("broken", "error"),
    [
        ("org/tiny", PlatformError),
        ("/org/tiny/resolve/", PlatformError),
        ("/signed/org/tiny/", PlatformError),
        ("/resolve/", OutageError),
        ("/signed/", OutageError),
    ],
)
def test_one_repos_trouble_is_told_from_the_hubs(hub, models, broken, error):
    hub.repos["org/tiny"], hub.broken = models / "tiny", {broken}
    with pytest.raises(error):
        resolve("org/tiny", tries=1).read("model.safetensors", 0, 8)
    assert hub.tokens_at_cdn == []


def test_a_classifiers_repo_that_fails_alone_is_no_outage(hub, monkeypatch):
    monkeypatch.setattr("huggingface_hub.utils._http.time.sleep", lambda _: None)  # Its retries take 23 s.
    hub.broken = {"org/judge"}
    with pytest.raises(PlatformError, match="answers for other repos"):
        Classifier("org/judge")


def test_a_link_cannot_lead_out_of_the_roots(tmp_path):
    (tmp_path / "private").write_text("secret")
    (tmp_path / "root" / "model").mkdir(parents=True)
    (tmp_path / "root" / "model" / "vocab.txt").symlink_to(tmp_path / "private")
    with pytest.raises(SubmissionError, match="leads outside"):
        resolve(str(tmp_path / "root" / "model"), roots=[tmp_path / "root"])
