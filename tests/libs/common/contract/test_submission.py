"""A body that is taken once is taken again, and means the same."""

import json

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from seatrial_common.contract.blends import BlendCreated
from seatrial_common.contract.events import Reason
from seatrial_common.contract.inbound import InvalidInputError, load_object, parse
from seatrial_common.contract.remedies import with_usable_remedy
from seatrial_common.contract.submission import Created, Submission
from tests.support.services import submission

PIECES = ["org", "a", "-", ".git", "/", " ", ".", "..", "hf.co/", "https://", "/tree/", "v1", "%20", "?", "\u3000", "İ"]
REPOS = st.lists(st.sampled_from(PIECES), min_size=1, max_size=7).map("".join)
WORDS = st.tuples(
    *(st.sampled_from(each) for each in (["", " "], ["", "Q4", "CPU", "İ", "v1", "名"], ["", "\n", "\x1c"]))
).map("".join)
PARAMS = st.fixed_dictionaries(
    {}, optional={"top_k": st.sampled_from([1, "2", 3.0]), "stopping_words": st.lists(WORDS)}
)
NAMED = dict.fromkeys(("request_id", "model_name", "developer_uid"), WORDS)
OPTIONAL = {
    **NAMED,
    **dict.fromkeys(("revision", "hardware", "hf_token_secret", "system_prompt"), WORDS),
    "profile": st.sampled_from([" Q4", "s0", "Auto "]),
    "suites": WORDS | st.lists(WORDS, max_size=2),
    "visibility": st.sampled_from([None, "", " Team", "private"]),
    "as_admin": st.booleans(),
    "reward_repo": REPOS,
    **dict.fromkeys(("subfolder", "base_repo"), REPOS),
    "base_revision": WORDS,
    "chat_template_kwargs": st.dictionaries(WORDS, WORDS, max_size=1),
    "generation_params": PARAMS,
    **dict.fromkeys(("calibrate", "fidelity", "merge_adapter", "dedicated"), st.sampled_from([None, True, "no", 0])),
    **dict.fromkeys(
        ("formatter", "reward_formatter"), st.just("chat_template") | st.fixed_dictionaries({"bot_template": WORDS})
    ),
    "labels": st.dictionaries(WORDS, WORDS, max_size=2),
    "max_cached_responses": st.sampled_from([0, "7"]),
}
MEMBER = st.fixed_dictionaries({"submission_id": WORDS}, optional={"weight": st.just("2"), "generation_params": PARAMS})


def normalised(kind, body):
    try:
        return parse(kind, load_object(json.dumps(body).encode()))
    except InvalidInputError:
        return None


def test_the_properties_cover_every_field():
    assert {"model_repo", "provider", "model", *OPTIONAL} == set(Created.model_fields)


def test_a_hosted_model_has_a_provider_and_a_model_in_place_of_a_repo():
    created = parse(Created, {"provider": " OpenAI", "model": "ft:gpt-4o/x ", "model_repo": "", "profile": "s0"})
    accepted = created.accepted("a_v1", "uid", "cpu", 1)
    assert (accepted.provider, accepted.model, accepted.model_repo) == ("openai", "ft:gpt-4o/x", "openai:ft:gpt-4o/x")
    assert Submission.model_validate_json(accepted.model_dump_json()) == accepted


@pytest.mark.parametrize(
    ("body", "fault"),
    [
        ({}, "model_repo: required"),
        ({"provider": "a"}, "model: required with provider"),
        ({"model": "m"}, "model_repo: give this and no model, or else provider and model"),
        ({"provider": "a", "model": "m", "model_repo": "a/b"}, "model_repo: should be left out"),
        ({"provider": "https://a/v1", "model": "m"}, "provider: String should match"),
        ({"provider": "a", "model": "m", "url": "https://a/v1"}, "url: unknown key"),
        ({"provider": "a", "model": "m", "profile": "q4"}, "profile: does not apply to a hosted model"),
        ({"provider": "a", "model": "m", "generation_params": {"best_of": 2}}, "generation_params.best_of: does not"),
    ],
)
def test_a_submission_names_one_source_and_only_what_applies_to_it(body, fault):
    with pytest.raises(InvalidInputError, match=f"^{fault}"):
        parse(Created, body)


@settings(max_examples=1000)
@given(
    st.fixed_dictionaries({"model_repo": REPOS})
    | st.fixed_dictionaries({"model_repo": st.just("a/b")}, optional=OPTIONAL)
)
@example({"model_repo": "org/a-.git.git"})
@example({"model_repo": "hf.co/hf.co/a"})
@example({"model_repo": "/a /"})
@example({"model_repo": "a/b", "subfolder": "/"})
@example({"model_repo": "a/b", "subfolder": "org /"})
def test_normalising_a_submission_is_idempotent(body):
    if once := normalised(Created, body):
        assert normalised(Created, once.model_dump(mode="json")) == once
        fields = once.model_dump(exclude={"hardware"})
        stored = Submission.model_validate_json(submission(**fields).model_dump_json())
        assert stored.model_dump(include=set(fields)) == fields


@given(st.fixed_dictionaries({"members": st.lists(MEMBER | WORDS, min_size=1, max_size=2)}, optional=NAMED))
def test_normalising_a_blend_is_idempotent(body):
    if once := normalised(BlendCreated, body):
        assert normalised(BlendCreated, once.model_dump(mode="json")) == once


def test_a_blank_revision_leaves_the_urls():
    assert parse(Created, {"model_repo": "hf.co/a/b/tree/v2", "revision": " "}).revision == "v2"


def test_a_record_of_format_1_opens_though_its_name_is_refused_today():
    assert normalised(Created, {"model_repo": "org/a-.git"}) is None
    stored = submission().model_dump(mode="json") | {"model_repo": "org/a-.git"}
    assert Submission.model_validate(stored).model_repo == "org/a-.git"


@pytest.mark.parametrize(
    ("stage", "secret", "stays_live", "expected"),
    [
        ("deploy", "mine", False, "Redeploy, or wait and redeploy."),
        ("mirror", None, True, "Deactivate and redeploy, or wait and deactivate and redeploy."),
        (
            "score",
            "upload-" + "1" * 32,
            True,
            "Run `seatrial rerun model_v1 score`, or wait and run `seatrial rerun model_v1 score`.",
        ),
        (
            "quantize",
            "upload-" + "1" * 32,
            False,
            "Submit it again with its Hub token, or wait and submit it again with its Hub token.",
        ),
    ],
)
def test_a_remedy_names_an_action_that_the_run_allows(stage, secret, stays_live, expected):
    reason = Reason(code="c", message="m", remedy="Redeploy, or wait and redeploy.", stage=stage)
    usable = with_usable_remedy(reason, submission(hf_token_secret=secret), stays_live, repeatable=stage == "score")
    assert usable.remedy == expected


@pytest.mark.parametrize("tail", ["tree/v2", "tree/main/best"])
def test_a_reward_models_url_may_not_name_what_would_be_dropped(tail):
    with pytest.raises(InvalidInputError, match="reward_repo: should name a repo"):
        parse(Created, {"model_repo": "a/b", "reward_repo": f"https://huggingface.co/a/reward/{tail}"})
