from pathlib import Path

import pytest

from seatrial_common.errors import FinalError
from seatrial_common.settings import RootsSettings, ServiceSettings, load
from seatrial_common.variables import misspelt_variables


@pytest.mark.parametrize("typed", ["/a:/b c", " /a : /b c :", '["/a", "/b c"]'])
def test_model_roots_are_a_path_list_or_json(monkeypatch, typed):
    monkeypatch.setenv("SEATRIAL_MODEL_ROOTS", typed)
    assert load(RootsSettings).model_roots == [Path("/a"), Path("/b c")]


def test_every_wrong_variable_is_named(monkeypatch):
    monkeypatch.setenv("SEATRIAL_ACK_WAIT", "soon")
    monkeypatch.setenv("SEATRIAL_LOG_LEVEL", "loud")
    with pytest.raises(FinalError, match=r"log_level: .*ack_wait: "):
        load(ServiceSettings)


def test_an_operators_profile_changes_only_what_it_names(monkeypatch):
    monkeypatch.setenv("SEATRIAL_HARDWARE_PROFILES", '{"h100": {"stress": {"timeout": 3}}}')
    profile = load(ServiceSettings).profile("h100")
    assert (profile.stress.timeout, profile.stress.requests, profile.platform) == (3, 5, "nvidia")


def test_a_built_in_profile_is_changed_in_any_case(monkeypatch):
    monkeypatch.setenv("SEATRIAL_HARDWARE_PROFILES", '{"CPU": {"memory": "8Gi"}}')
    profile = load(ServiceSettings).profile("cpu")
    assert (profile.memory, profile.num_gpus) == ("8Gi", 0)


@pytest.mark.parametrize(
    ("profiles", "named"), [('{"gpu": {"stres": {}}}', "in gpu, stres: unknown key"), ("{gpu", "should be JSON")]
)
def test_a_mistake_in_a_profile_is_named(monkeypatch, profiles, named):
    monkeypatch.setenv("SEATRIAL_HARDWARE_PROFILES", profiles)
    with pytest.raises(FinalError, match=named):
        load(ServiceSettings)


@pytest.mark.parametrize(
    ("name", "advice"),
    [
        ("SEATRIAL_SCORE_FLOR", "Did you mean SEATRIAL_SCORE_FLOOR?"),
        *((f"SEATRIAL_{name}", "It is ignored.") for name in ("TEARDOWN_SLOTS", "JOB_TTL", "CLUSTER_PATIENCE")),
    ],
)
def test_an_unknown_variable_is_matched_only_with_a_name_that_is_close(monkeypatch, name, advice):
    monkeypatch.setenv(name, "1")
    assert f"{name} is not a setting of Seatrial. {advice}" in misspelt_variables()
