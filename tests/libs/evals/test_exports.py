import itertools
import random

import pytest

from seatrial_common.contract.examples import Example, Format
from seatrial_evals.exports.dataset import as_line, build
from seatrial_evals.suites import parse_suite

WEATHER = {"type": "function", "function": {"name": "weather", "parameters": {"type": "object"}}}
numbers = itertools.count()


def said(text, role="assistant"):
    return {"role": role, "content": text}


def called(arguments, call_id="call_1"):
    call = {"id": call_id, "type": "function", "function": {"name": "weather", "arguments": arguments}}
    return {"role": "assistant", "content": None, "tool_calls": [call]}


def example(prompt, reply, tools=None, **fields):
    messages = [said(prompt, "user")] if isinstance(prompt, str) else prompt
    replies = {"reply": reply} | {name: fields.pop(name) for name in ("correction", "beaten") if name in fields}
    replies = {name: said(each) if isinstance(each, str) else each for name, each in replies.items()}
    return Example(id=f"req_{next(numbers)}", request={"messages": messages, "tools": tools}, **replies, **fields)


def exported(form, *examples, test_share=0, approved=False):
    return build(examples, Format(form), test_share, 0, approved)


def test_sft_imitates_corrections_and_never_a_reply_that_was_disliked_or_cut_off():
    examples = [
        example("Refund?", "shipping"),
        example("Refund? ", "shipping", correction="billing"),
        example("Hello", "Go away"),
        example("Hello", "Go  away", thumbs_up=False),
        example("A story", "Once upon", complete=False),
        example("Thanks", "Any time"),
        example("Thanks", "My pleasure", thumbs_up=True),
        example("Bye", "Goodbye"),
    ]
    found = exported("sft", *examples)
    assert [row["messages"][-1] for row in found.train] == [said("billing"), said("My pleasure"), said("Goodbye")]
    assert found.left_out == {"repeats a prompt": 2, "is disliked, empty or cut off": 3}
    assert len(exported("sft", *examples, approved=True).train) == 2


def test_tool_arguments_become_objects_and_parts_become_text():
    history = [
        said([{"type": "text", "text": "Be brief."}], "developer"),
        said("Oslo?", "user"),
        called('{"city": "Oslo"}'),
        {"role": "tool", "tool_call_id": "call_1", "content": "Rain"},
    ]
    found = exported(
        "sft",
        example("Hi", "Hello"),
        example(history, called(""), [WEATHER]),
        example("Rome?", called('{"city": '), [WEATHER]),
        Example(id="req_plain", request={"prompt": "Once"}, reply=said(" upon")),
    )
    with_tools, without = found.train
    assert with_tools["messages"] == [
        said("Be brief.", "system"),
        history[1],
        called({"city": "Oslo"}) | {"content": ""},
        history[3],
        called({}) | {"content": ""},
    ]
    assert (with_tools["tools"], without["tools"]) == ([WEATHER], None)
    assert found.left_out == {"is disliked, empty or cut off": 1, "not a chat": 1}


def test_pairs_and_labels_come_from_corrections_votes_and_thumbs_and_opposite_ones_cancel():
    examples = [
        example("Refund?", "shipping", correction="billing"),
        example("Refund?", "shipping", correction="billing"),
        example("A joke", "Knock knock", beaten="No"),
        example("Hello", "Hi there", thumbs_up=True),
        example("Hello", "What", thumbs_up=False),
        example("Tea?", "Yes", beaten="No"),
        example("Tea?", "No", beaten="Yes"),
        example("Same", "Same", correction="Same"),
        example("Unrated", "Fine"),
    ]
    pairs = [("billing", "shipping"), ("Knock knock", "No"), ("Hi there", "What")]
    rows = exported("dpo", *examples).train
    assert [(row["chosen"], row["rejected"]) for row in rows] == [([said(a)], [said(b)]) for a, b in pairs]
    assert rows[0]["prompt"] == [said("Refund?", "user")]
    labels = [(row["completion"][0]["content"], row["label"]) for row in exported("kto", *examples).train]
    assert labels == [each for good, bad in pairs for each in ((good, True), (bad, False))]


@pytest.mark.parametrize("form", list(Format))
def test_no_user_and_no_prompt_is_on_both_sides_whatever_the_formats(form):
    chance = random.Random(0)
    examples = []
    for number in range(600):
        user = f"u{chance.randrange(60)}"
        prompt = f"Common {number % 7}" if number % 5 == 0 else f"From {user} {number}"
        examples.append(example(prompt, f"wrong {user}", user=user, correction=f"right {user}"))

    def words(rows, starting):
        texts = [message["content"] for row in rows for key in row if key in MESSAGES for message in row[key]]
        texts += [text for row in rows for text in row.get("exact", [])]
        return {text.split()[1] for text in texts if text.startswith(starting)}

    train, test = exported("sft", *examples, test_share=0.3).train, exported(form, *examples, test_share=0.3).test
    users = ("From", "right", "wrong")
    assert 8 < len(words(test, users)) < 30
    assert not words(train, users) & words(test, users)
    assert not words(train, "Common") & words(test, "Common")
    later = exported(form, *examples[:300], test_share=0.3).test
    assert words(later, "From") <= words(test, "From"), "a user stays on one side in every export"


MESSAGES = ("messages", "prompt", "chosen", "rejected", "completion")


def test_the_turns_of_a_conversation_without_a_user_stay_together():
    examples = []
    for number in range(50):
        first = [said(f"Hello {number}", "user")]
        examples += [example(first, "Hi"), example([*first, said("Hi"), said("More", "user")], "Yes")]
    found = exported("sft", *examples, test_share=0.5)
    train, test = ({row["messages"][0]["content"] for row in rows} for rows in (found.train, found.test))
    assert (len(train) + len(test), len(found.train)) == (50, 2 * len(train))


def test_a_suite_is_read_back_with_a_check_that_suits_each_reply():
    examples = [
        example("Refund?", "billing"),
        example("As JSON", '```json\n{"team": "billing", "note": null}\n```'),
        example("Why?", "Because the card was charged twice."),
        example("Oslo?", called("{}"), [WEATHER]),
    ]
    found = exported("suite", *examples)
    label, document, prose = parse_suite(b"".join(map(as_line, found.train)), "train.jsonl").cases
    assert (label.id, label.exact) == (examples[0].id, ["billing"])
    assert document.json_schema == {"const": {"team": "billing", "note": None}}
    assert prose.rubric.endswith("charged twice.")
    assert found.left_out == {"uses tools, which a suite cannot offer": 1}
