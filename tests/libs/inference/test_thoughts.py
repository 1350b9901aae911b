import pytest

from seatrial_inference.thoughts import read_message


@pytest.mark.parametrize(
    "content",
    [
        "<think>Bergen?</think>\n\nOslo",
        "Bergen?\n</think>\n\nOslo",
        "Bergen? </think> No.</think>Oslo",
        "<think>Bergen?</think><think>No.</think>Oslo<think>Or",
        "<Thinking>I write `</thinking>` last.</Thinking>Oslo",
        "[THINK]Bergen?[/THINK]Oslo",
        "<seed:think>Bergen?</seed:think>Oslo",
        "◁think▷Bergen?◁/think▷Oslo",
        "<|channel>thought\nBergen?<channel|>Oslo",
        "<|channel|>analysis<|message|>Bergen?<|end|><|start|>assistant<|channel|>final<|message|>Oslo<|return|>",
        "analysisBergen?assistantfinalOslo",
        "<|START_THINKING|>Bergen?<|END_THINKING|><|START_RESPONSE|>Oslo<|END_RESPONSE|>",
        "Here is my thought process:\nBergen?\nHere is my response:\nOslo",
        [{"type": "thinking", "thinking": [{"type": "text", "text": "Bergen?"}]}, {"type": "text", "text": "Oslo"}],
    ],
)
def test_a_thought_is_no_part_of_the_answer(content):
    reply = read_message({"content": content})
    assert (reply.answer.strip(), reply.has_thought) == ("Oslo", True)


@pytest.mark.parametrize("message", [{"content": "<think>Oslo? Or"}, {"content": None, "reasoning": "Oslo? Or"}])
def test_a_thought_that_never_ends_leaves_no_answer(message):
    assert read_message(message)[:2] == ("", True)


@pytest.mark.parametrize(
    "content",
    ["Models write `</think>` last.", "Use the <think> and </think> tags.", '{"tag": "<think>"}', "Analysis: Oslo"],
)
def test_an_answer_may_speak_of_the_marks(content):
    assert read_message({"content": content})[:2] == (content, False)
