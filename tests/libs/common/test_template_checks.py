import pytest

from seatrial_common.contract.inbound import InvalidInputError, parse
from seatrial_common.contract.submission import Created, Submission


@pytest.mark.parametrize("which", ["formatter", "reward_formatter"])
@pytest.mark.parametrize(
    ("template", "text", "fault"),
    [
        ("user_template", "{user_name}: {mesage}\n", "has {mesage}, which is not filled in. Its fields are {message}"),
        ("user_template", "{Message}", "has {Message}"),
        ("user_template", "{ message }", "has { message }"),
        ("user_template", "{message", "should have {message}"),
        ("bot_template", "", "should have {message}"),
        ("bot_template", "{botname}: {message}", "has {botname}"),
        ("memory_template", "{prompt}", "has {prompt}"),
        ("prompt_template", "{promt}", "has {promt}"),
        ("response_template", "{bot_name}: {message}", "has {message}"),
    ],
)
def test_a_template_that_would_lose_text_is_refused_by_its_name(which, template, text, fault):
    with pytest.raises(InvalidInputError) as refusal:
        parse(Created, {"model_repo": "a/b", which: {template: text}})
    assert str(refusal.value).startswith(f"{which}.{template}: {fault}")


def test_other_braces_are_text_and_a_persona_may_be_left_out():
    formatter = {"memory_template": "", "user_template": '{"text": "{message}", "by": "{user_name}"} {} {0}'}
    created = parse(Created, {"model_repo": "a/b", "formatter": formatter})
    assert created.formatter.model_dump(exclude_unset=True) == formatter


def test_a_stored_submission_opens_whatever_its_templates():
    stored = parse(Created, {"model_repo": "a/b"}).accepted("a-b_v1", "uid", "cpu", 1).model_dump_json()
    opened = Submission.model_validate_json(stored.replace("{message}", "{mesage}"))
    assert opened.formatter.user_template == "{user_name}: {mesage}\n"
