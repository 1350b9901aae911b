"""What follows the preflight reads the commits that it pinned, also behind a mirror that cannot list them."""

import pytest

from seatrial_common.errors import SubmissionError
from seatrial_common.records.artifacts import PreflightResult
from seatrial_quantizer.adapters.job import store_adapter
from seatrial_quantizer.job import quantize_repo
from seatrial_quantizer.preflight.checks import pin_request, run_preflight
from seatrial_quantizer.request import QuantizeRequest
from tests.support.adapters import save_adapter
from tests.support.artifacts import configure
from tests.support.hub import COMMIT


@pytest.fixture
def quantize_request(hub, models, tmp_path):
    hub.act_as_mirror()
    save_adapter(tmp_path / "adapter", models / "tiny")
    configure(tmp_path / "adapter", "adapter_config.json", base_model_name_or_path="org/base")
    hub.repos |= {"org/adapter": tmp_path / "adapter", "org/base": models / "tiny", "org/reward": models / "reward"}
    return QuantizeRequest(source="org/adapter", reward_repo="org/reward", destination="", profile="s0")


def as_a_job_gets(quantize_request, destination):
    return QuantizeRequest.model_validate_json(
        quantize_request.model_copy(update={"destination": str(destination)}).model_dump_json()
    )


def test_each_repo_is_listed_once(hub, quantize_request, tmp_path):
    found = run_preflight(quantize_request)
    hub.commit = "1" * 40
    pinned = pin_request(quantize_request, found)
    assert run_preflight(pinned) == found
    assert quantize_repo(as_a_job_gets(pinned, tmp_path / "merged"), lambda _: None).commit == COMMIT
    assert store_adapter(as_a_job_gets(pinned, tmp_path / "apart"), lambda _: None).commit == COMMIT
    assert hub.listings() == [f"/api/models/org/{name}" for name in ("adapter", "base", "reward")]


def test_a_preflight_that_was_stored_with_no_listing_still_pins_its_commits(hub, quantize_request):
    found = run_preflight(quantize_request)
    stored = found.model_dump(exclude={"listing": True, "reward_listing": True, "adapter": {"base_listing"}})
    hub.commit = "1" * 40
    again = run_preflight(pin_request(quantize_request, PreflightResult.model_validate(stored)))
    assert (again.identity, again.adapter.base_commit, again.reward_commit) == (found.identity, COMMIT, COMMIT)


def test_a_missing_revision_in_an_adapters_config_is_said_to_be_there(quantize_request, tmp_path):
    configure(tmp_path / "adapter", "adapter_config.json", revision="gone")
    with pytest.raises(SubmissionError, match="org/base has no revision gone") as refusal:
        run_preflight(quantize_request)
    assert "adapter_config.json" in refusal.value.remedy
