from hypothesis import given
from hypothesis import strategies as st

from seatrial_common.contract.generation import Formatter
from seatrial_common.contract.predict import PredictRequest
from seatrial_predictor.prompts import build_prompt


def conversation(*messages, memory="Kind."):
    history = [{"sender": "user" if turn % 2 else "Ada", "message": text} for turn, text in enumerate(messages)]
    return PredictRequest(memory=memory, prompt="A quay.", chat_history=history, bot_name="Ada", user_name="You")


def test_the_default_format_is_chaiverses():
    prompt = build_prompt(conversation("Hello.", "Hi."), Formatter(), len, 1000)
    assert prompt == "Ada's Persona: Kind.\n####\nA quay.\n<START>\nAda: Hello.\nYou: Hi.\nAda:"


def test_braces_stay_text():
    formatter = Formatter(memory_template="{memory.__class__} {0} {", prompt_template="", response_template="")
    assert build_prompt(conversation("{bot_name}"), formatter, len, 1000) == "{memory.__class__} {0} {Ada: {bot_name}\n"


def test_the_oldest_history_goes_first():
    request, head = conversation("first words", "second", "third"), "Ada's Persona: Kind.\n####\nA quay.\n<START>\n"
    budget = len(head) + 30
    assert build_prompt(request, Formatter(), len, budget) == head + "ds\nYou: second\nAda: third\nAda:"
    whole = build_prompt(request, Formatter(truncate_by_message=True), len, budget)
    assert whole == head + "You: second\nAda: third\nAda:"


@given(st.lists(st.text(max_size=60), max_size=6), st.text(max_size=200), st.integers(16, 200), st.booleans())
def test_a_prompt_always_fits_and_ends_with_its_cue(messages, memory, budget, whole):
    prompt = build_prompt(conversation(*messages, memory=memory), Formatter(truncate_by_message=whole), len, budget)
    assert len(prompt) <= budget
    assert prompt.endswith("Ada:")
