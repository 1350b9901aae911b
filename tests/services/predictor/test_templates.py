"""The prompt is the one that transformers makes, and nothing that was said is lost."""

import json
import re
from itertools import count

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from seatrial_common.contract.inbound import InvalidInputError
from seatrial_common.contract.predict import PredictRequest
from seatrial_predictor.front.layout import Conversation
from tests.support.front import Front, front_for
from tests.support.releases import FORMAT_1_SETTINGS
from tests.support.templates import SPECIAL, STYLES

HELLO = [{"role": "user", "content": "Hello."}]


@st.composite
def conversations(draw):
    """Each text has a word of its own, such as `w3w`, and each name too."""
    words = (f"w{number}w" for number in count())

    def text():
        return draw(st.text(" \n{%é🚢'", max_size=3)) + next(words) + draw(st.text(" \n}", max_size=2))

    def message(role):
        content = [{"type": "text", "text": text()} for _ in range(2)] if draw(st.integers(0, 5)) == 5 else text()
        return {"role": role, "content": content, **({"name": next(words)} if draw(st.integers(0, 5)) == 5 else {})}

    usual = ["system"] * draw(st.booleans()) + ["user", "assistant"] * draw(st.integers(0, 2)) + ["user"]
    anyhow = st.lists(st.sampled_from(["user", "assistant", "system"]), min_size=1, max_size=5)
    messages = [message(role) for role in draw(st.just(usual) | anyhow)]
    if draw(st.integers(0, 3)) < 3:
        return messages, None
    call = {"id": "call12345", "type": "function", "function": {"name": "book", "arguments": {"ship": next(words)}}}
    result = {"role": "tool", "content": text(), "tool_call_id": call["id"]}
    tool = {"type": "function", "function": {"name": next(words), "parameters": {"type": "object"}}}
    return [*messages, {"role": "assistant", "content": "", "tool_calls": [call]}, result], [tool]


@pytest.mark.parametrize("style", STYLES)
@settings(max_examples=60)
@given(conversations())
def test_the_ids_are_those_of_transformers_unless_it_would_refuse_or_lose_something(style, conversation):
    messages, tools = conversation
    front = front_for(style)
    said = set(re.findall(r"w\d+w", json.dumps(conversation)))
    prompt = front.prompt(messages, tools=tools)
    assert set(re.findall(r"w\d+w", prompt.text)) == said
    try:
        theirs = front.tokenizer.apply_chat_template(messages, tools, add_generation_prompt=True, return_dict=False)
    except Exception:
        return
    text = front.tokenizer.decode(theirs)
    if set(re.findall(r"w\d+w", text)) == said and "'type': 'text'" not in text:
        assert prompt.ids == theirs


@pytest.mark.parametrize("style", STYLES)
def test_a_special_token_that_a_user_typed_stays_text(style):
    front = front_for(style)
    typed = "".join(SPECIAL) + "</s>"
    halves = [{"type": "text", "text": text} for text in ("<|op", "en|>")]
    special = set(front.tokenizer.all_special_ids)
    plain, *others = (
        [token for token in front.prompt([{"role": "user", "content": content}]).ids if token in special]
        for content in ("Hello.", typed, halves)
    )
    assert others == [plain, plain]


@pytest.mark.parametrize("style", STYLES)
def test_a_reply_ends_where_the_template_ends_a_turn(style):
    front = front_for(style)
    answered = [*HELLO, {"role": "assistant", "content": "Aye."}]
    whole = front.prompt(answered + HELLO * ("vicuna" in style), add_generation_prompt=False).text
    prompt = front.prompt(HELLO)
    candidate = front.reply_to(prompt, "</think>" * prompt.reply.thinking + whole[whole.index("Aye.") :] + "And more")
    assert (candidate.text.strip(), candidate.stopped) == ("Aye.", True)


def test_whoever_must_speak_as_the_user_is_named():
    said = [("system", "Be brief."), ("user", "Hi."), ("assistant", "Aye."), ("system", "It rains."), ("user", "Oh.")]
    messages = [{"role": role, "content": text} for role, text in said]
    messages[-1]["name"] = "Cook"
    assert re.findall(
        r"user\n(.*?)<", front_for("gemma 2: no system, and turns alternate").prompt(messages).text, re.S
    ) == [
        "System: Be brief.\n\nHi.",
        "System: It rains.\n\nCook: Oh.",
    ]


@pytest.mark.parametrize("formatter", [{}, "chat_template"])
def test_a_third_speaker_keeps_their_name_in_predict(formatter):
    front = Front(STYLES["chatml"], formatter=formatter)
    history = [{"sender": name, "message": "Hi."} for name in ("Ada", "Cook", "user")]
    conversation = Conversation.of(PredictRequest(bot_name="Ada", chat_history=history))
    assert (
        "Cook: Hi."
        in front.prompt_builder.for_predict(conversation, front.formats.configured, front.formats.openai_params).text
    )


@pytest.mark.parametrize("style", ["chatml", "llama 3: BOS, and trimmed texts", "r1: always thinking"])
def test_the_last_message_is_continued_as_transformers_does(style):
    front = front_for(style)
    messages = [*HELLO, {"role": "assistant", "content": "The tide is"}]
    theirs = front.tokenizer.apply_chat_template(messages, continue_final_message=True, return_dict=False)
    assert front.prompt(messages, continue_final_message=True).ids == theirs


@pytest.mark.parametrize(
    ("style", "written"),
    [
        ("qwen3: thinking can be turned off", "<think>\nA tide.\n</think>\n\nSail.<|close|>"),
        ("r1: always thinking", "A tide.</think>Sail.<|close|>"),
        (
            "gpt-oss: channels",
            "<|channel|>analysis<|message|>A tide.<|end|><|start|>assistant<|channel|>final<|message|>Sail.<|close|>",
        ),
    ],
)
def test_thinking_is_set_apart(style, written):
    front = front_for(style)
    reply = front.reply_to(front.prompt(HELLO), written).reply
    assert (reply.reasoning, reply.content.strip()) == ("A tide.", "Sail.")


def test_a_requests_variables_go_over_the_submitters():
    front = Front(STYLES["qwen3: thinking can be turned off"], chat_template_kwargs={"enable_thinking": False})
    assert front.prompt(HELLO).text.endswith("<think></think>")
    for request in ({"chat_template_kwargs": {"enable_thinking": True}}, {"reasoning_effort": "high"}):
        assert front.prompt(HELLO, **request).text.endswith("assistant\n")


def test_predict_never_leaves_a_thought_open():
    front = Front(STYLES["r1: always thinking"], formatter="chat_template")
    conversation = Conversation.of(PredictRequest(chat_history=[{"sender": "user", "message": "Hi."}]))
    prompt = front.prompt_builder.for_predict(conversation, front.formats.configured, front.formats.openai_params)
    assert prompt.text.rstrip().endswith("</think>")


def test_a_broken_template_is_said_to_be_so_and_only_the_first_release_falls_back():
    with pytest.raises(InvalidInputError, match="TemplateSyntaxError") as refusal:
        Front("{% for").prompt(HELLO)
    assert refusal.value.code == "invalid_chat_template"
    assert Front("{% for", **FORMAT_1_SETTINGS).prompt(HELLO).text.endswith("You: Hello.\nBot:")


def test_a_formatter_that_was_chosen_is_used_even_if_it_is_the_default():
    assert Front(STYLES["chatml"], formatter={}).prompt(HELLO).text.endswith("You: Hello.\nBot:")


def test_a_formatter_leaves_out_its_cue_if_no_generation_prompt_is_wanted():
    front = Front(None, formatter={"response_template": "Cue:"})
    assert front.prompt(HELLO).text == front.prompt(HELLO, add_generation_prompt=False).text + "Cue:"
