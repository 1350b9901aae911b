"""What an update makes of the stored policy, and how a policy's file is read."""

import json
import re

import pytest

from seatrial_common.contract.inbound import InvalidInputError, parse
from seatrial_common.contract.policy import PolicyState, PolicyUpdate, changes_between
from seatrial_common.errors import SubmissionError
from seatrial_common.queries.policy import in_force, variables_of
from seatrial_common.userfiles.policy import read_policy_file
from seatrial_deployment_manager.settings import ManagerSettings
from seatrial_gateway.policy.revisions import revised
from tests.support.pages import HOW_TO

SECRET = "whsec_" + "c2VhdHJpYWw" * 4
HOOK = {"url": "https://example.com/hook/token", "secret": SECRET}
STORED = PolicyState(revision=2, floors={"score_floor": 0.2}, retirement={"keep_best": 3})


def updated(document, stored=STORED, **variables):
    current = in_force(stored, variables_of("manager", ManagerSettings(**variables)).parts)
    return revised(stored, current, parse(PolicyUpdate, document))


def changes(document, **variables):
    return {each.path: each.after for each in changes_between(STORED, updated(document, **variables))}


def test_what_an_update_leaves_out_goes_back_to_its_default_unless_a_variable_sets_it():
    assert changes({"suites": None}) == {"floors.score_floor": None, "retirement.keep_best": None}
    assert changes({}, score_floor=0.5) == {"retirement.keep_best": None}
    assert changes(STORED.model_dump(mode="json")) == {}


@pytest.mark.parametrize(
    ("document", "variables"),
    [
        ({"floors": {"score_floor": 0.2}}, {"score_floor": 0.5}),
        ({"floors": {"score_floor": None}}, {"score_floor": 0.5}),
        ({"retirement": {"rating_floor": 0}}, {"rating_floor": 950}),
        ({"suites": {"quiz": "/quiz.csv"}}, {"suites": {}}),
        ({"webhooks": {}}, {"webhooks": {"hook": HOOK}}),
        ({"webhooks": {"hook": HOOK | {"url": "https://example.org"}}}, {"webhooks": {"hook": HOOK}}),
    ],
)
def test_a_part_that_a_variable_sets_cannot_be_changed(document, variables):
    with pytest.raises(SubmissionError, match=f"SEATRIAL_{min(variables).upper()}, which wins"):
        updated(document, **variables)


def test_a_variables_value_can_be_stored_but_a_receiver_only_with_its_secrets():
    assert updated({"floors": {"score_floor": 0.5}}, score_floor=0.5).floors.score_floor == 0.5
    assert list(updated({"webhooks": {"hook": HOOK}}, webhooks={"hook": HOOK}).webhooks) == ["hook"]
    assert updated({"webhooks": {"hook": {}}}, webhooks={"hook": HOOK}).webhooks == {}


def test_a_receiver_keeps_its_secrets_only_if_those_are_stored():
    stored = PolicyState(**vars(updated({"webhooks": {"hook": HOOK}})))
    kept = updated({"webhooks": {"hook": {"events": ["alias"]}}}, stored).webhooks["hook"]
    assert (kept.events, kept.fingerprint) == (["alias"], stored.webhooks["hook"].fingerprint)
    for webhooks in ({"other": {}}, {"hook": {"fingerprint": "earlier"}}, {"hook": {"url": HOOK["url"]}}):
        with pytest.raises(InvalidInputError, match="url and secret"):
            updated({"webhooks": webhooks}, stored)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_manuals_example_reads_the_same_as_yaml_and_as_json(tmp_path, monkeypatch, encoding):
    monkeypatch.setenv("DEPLOYS_URL", HOOK["url"])
    monkeypatch.setenv("DEPLOYS_SECRET", SECRET)
    pages = [(HOW_TO / name).read_text(encoding="utf-8") for name in ("policy.md", "webhooks.md")]
    example = "".join(re.search(r"```yaml\n(.*?)```", page, re.S)[1] for page in pages)
    (path := tmp_path / "policy").write_text(example, encoding, newline="\r\n")
    update = parse(PolicyUpdate, document := read_policy_file(path))
    assert (update.suites["support"].floor, update.retirement.max_deployed) == (0.9, 20)
    assert update.webhooks["deploys"].url.get_secret_value() == HOOK["url"]
    path.write_text(json.dumps(document, indent="\t"), encoding)
    assert parse(PolicyUpdate, read_policy_file(path)) == update


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("# nothing yet\n", "it is empty"),
        ("floors: {}\n---\nsuites: {}", "one object"),
        ("floors: {score_floor: 0.9}\nfloors: {}", "floors stands twice"),
        ("revision:\xa01\nfloors: {}", "it has a no-break space"),
        ('{\n// Ours\n"floors": {}}', "JSON has no comments"),
        ("floor: {score_floor: 0.9}", "floor: unknown key"),
        ("floors:\nscore_floor: 0.9", "score_floor: unknown key"),
        ("floors:\n  score_floor: 90", "floors.score_floor: should be less than or equal to 1"),
        ("retirement:\n  rating_floor:", "retirement.rating_floor: should be a valid number"),
        ("suites:\n  quiz: {file: a.csv, flor: 1}", "suites.quiz.flor: unknown key"),
        ("webhooks:\n  hook:\n    url: ${NO_SUCH_URL}", "webhooks.hook.url: the variable NO_SUCH_URL is not set"),
    ],
)
def test_a_faulty_file_is_refused_with_the_cause(tmp_path, text, cause):
    (path := tmp_path / "policy.yaml").write_text(text, "utf-8")
    with pytest.raises(InvalidInputError, match=cause):
        parse(PolicyUpdate, read_policy_file(path))
