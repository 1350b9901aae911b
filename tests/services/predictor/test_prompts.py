import signal
import subprocess
import tracemalloc
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from seatrial_common.contract.generation import Formatter
from seatrial_common.contract.predict import PredictRequest
from seatrial_common.errors import SubmissionError
from seatrial_models.chat import renderer
from seatrial_predictor.front import chat_template, layout
from seatrial_predictor.front.layout import Conversation, fill, lay_out, shorten
from tests.support import tiny

TURNS = "{% for m in messages %}[{{ m.role[0] }}:{{ m.content }}]{% endfor %}{{ '>' if add_generation_prompt }}"
STRICT = """{% for m in messages %}{% if m.role != ['user', 'assistant'][loop.index0 % 2] %}
{{ raise_exception('Roles must alternate') }}{% endif %}{% endfor %}"""


def build_prompt(request, formatter, count, budget):
    return shorten(lay_out(Conversation.of(request), formatter), count, budget)


def templated(template, request, budget=1000):
    tokenizer = tiny.tokenizer()
    tokenizer.chat_template = template
    return shorten(chat_template.ChatTemplate(tokenizer).lay_out(Conversation.of(request)), len, budget)


def conversation(*messages, memory="Kind."):
    history = [{"sender": "user" if turn % 2 else "Ada", "message": text} for turn, text in enumerate(messages)]
    return PredictRequest(memory=memory, prompt="A quay.", chat_history=history, bot_name="Ada", user_name="You")


def test_the_default_format_is_chaiverses():
    prompt = build_prompt(conversation("Hello.", "Hi."), Formatter(), len, 1000)
    assert prompt == "Ada's Persona: Kind.\n####\nA quay.\n<START>\nAda: Hello.\nYou: Hi.\nAda:"


@given(st.lists(st.integers(0, 80), min_size=1, max_size=60), st.integers(2, 70), st.integers(150, 600))
def test_a_step_drops_whole_messages_and_at_most_half_of_those_that_fit(lengths, step, budget):
    request = conversation(*("x" * length for length in lengths))
    fitting, stepped = (
        build_prompt(request, formatter, len, budget).split("\n")[4:]
        for formatter in (Formatter(truncate_by_message=True), Formatter(truncation_step=step))
    )
    assert stepped == fitting[-len(stepped) :]
    assert len(stepped) - 1 >= (len(fitting) - 1) / 2


@pytest.mark.parametrize(("step", "moves"), [(1, 32), (8, 8), (16, 4)])
@pytest.mark.parametrize("length", [60, 200])
def test_with_a_step_the_beginning_stays_for_several_turns(step, moves, length, monkeypatch):
    monkeypatch.setattr(layout, "_LONGEST", 3000)  # So that only the end of the longer one is laid out.
    messages = [f"Message {number:05}." for number in range(length + 64)]
    formatter = Formatter(truncation_step=step)
    made = [build_prompt(conversation(*messages[:end]), formatter, len, 800) for end in range(length, length + 65, 2)]
    assert sum(not after.startswith(before) for before, after in pairwise(made)) == moves


def test_braces_stay_text():
    formatter = Formatter(memory_template="{memory.__class__} {0} {", prompt_template="", response_template="")
    assert build_prompt(conversation("{bot_name}"), formatter, len, 1000) == "{memory.__class__} {0} {Ada: {bot_name}\n"


def test_the_oldest_history_goes_first():
    request, head = conversation("first words", "second", "third"), "Ada's Persona: Kind.\n####\nA quay.\n<START>\n"
    budget = len(head) + 30
    assert build_prompt(request, Formatter(), len, budget) == head + "ds\nYou: second\nAda: third\nAda:"
    whole = build_prompt(request, Formatter(truncate_by_message=True), len, budget)
    assert whole == head + "You: second\nAda: third\nAda:"


@pytest.mark.parametrize(
    ("template", "field", "messages"),
    [
        *((f"{name}_template", "{message}", ["x" * 400_000] * 2) for name in ("bot", "user")),
        ("memory_template", "{memory}", []),
        ("bot_template", "{bot_name}", ["x"] * 20_000),
        ("response_template", "{bot_name}", []),
    ],
    ids=["bot", "user", "memory", "names", "cue"],
)
def test_a_template_that_repeats_a_field_builds_no_huge_text(template, field, messages):
    request = conversation(*messages, memory="m" * 200_000).model_copy(update={"bot_name": "b" * 256})
    tracemalloc.start()
    try:
        prompt = build_prompt(request, Formatter(**{template: field * 6000}), len, 1000)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert (0 < len(prompt) <= 1000, peak < 16 * 2**20) == (True, True)


@given(
    st.lists(st.sampled_from(["{message}", "{bot_name}", "{", "}", "a", "bcd"])).map("".join),
    st.text("xy{}", max_size=30),
)
def test_what_is_built_of_a_template_is_an_end_of_the_whole(template, text):
    whole = fill(template, message=text, bot_name="Ada")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(layout, "_LONGEST", 12)
        as_head = Formatter(memory_template=template.replace("message", "memory"), prompt_template="")
        assert lay_out(Conversation.of(conversation(memory=text)), as_head).head == whole[:12]
        assert lay_out(Conversation.of(conversation(text)), Formatter(bot_template=template)).turns == [whole[-12:]]


@given(st.lists(st.text(max_size=60), max_size=6), st.text(max_size=200), st.integers(16, 200), st.booleans())
def test_a_prompt_always_fits_and_ends_with_its_cue(messages, memory, budget, whole):
    prompt = build_prompt(conversation(*messages, memory=memory), Formatter(truncate_by_message=whole), len, budget)
    assert len(prompt) <= budget
    assert prompt.endswith("Ada:")


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        (TURNS, "[s:Kind.\n\nA quay.][a:Hello.][u:{{ 7*7 }}]>"),
        (STRICT + TURNS, "[u:Kind.\n\nA quay.][a:Hello.][u:{{ 7*7 }}]>"),
        (TURNS.replace("messages", "messages if m.role != 'system'"), "[u:Kind.\n\nA quay.][a:Hello.][u:{{ 7*7 }}]>"),
    ],
    ids=["anything", "alternating", "drops the system turn"],
)
def test_a_chat_template_gets_the_conversation_in_a_form_that_it_takes(template, expected):
    assert templated(template, conversation("Hello.", "{{ 7*7 }}")) == expected


def test_a_chat_template_loses_whole_turns_and_cuts_only_a_last_one_that_is_too_long():
    assert templated(STRICT + TURNS, conversation("first", "second", "third", "fourth"), 50) == (
        "[u:Kind.\n\nA quay.\n\nsecond][a:third][u:fourth]>"
    )
    assert templated(TURNS, conversation("first", "x" * 99 + "end"), 30) == "[s:Kind.\n\nA quay.][u:xxxxend]>"


@pytest.mark.parametrize(
    ("template", "named"),
    [
        (None, "has none"),
        ("{% for", "TemplateSyntaxError"),
        ("{{ cycler.__init__.__globals__.os.getpid() }}", "SecurityError"),
        ("{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}", "did not end"),
        ("{{ 9 ** (9 ** 9) > 0 }}", "did not end"),
        ("{{ 'a'.center(10 ** 11) }}", "more than 512 MiB"),
        ("{{ 'a' * 10 ** 7 }}", "more than 4,194,304 characters"),
    ],
)
def test_a_template_that_is_missing_broken_or_hostile_is_the_submissions_fault(monkeypatch, template, named):
    monkeypatch.setattr(renderer, "SECONDS", 2)
    with pytest.raises(SubmissionError, match=named):
        templated(template, conversation("Hello."))


def test_a_stop_signal_spares_a_rendering_process_that_is_still_starting(monkeypatch):
    def start_and_signal(*arguments, start=subprocess.Popen, **options):
        process = start(*arguments, **options)
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            process.send_signal(number)
        return process

    monkeypatch.setattr(subprocess, "Popen", start_and_signal)
    with renderer._start() as process:
        assert process.poll() is None
    assert process.returncode == 0


def test_a_template_that_passes_a_limit_on_one_request_still_serves_the_next(monkeypatch):
    monkeypatch.setattr(renderer, "SECONDS", 0.5)
    template = "{% if messages[0].content == 'Now' %}{{ 9 ** (9 ** messages | length * 9 ** 8) }}{% endif %}{{ bos }}"
    rendering = renderer.Renderer(template, {"bos": "<s>"})
    with pytest.raises(renderer.TemplateError, match="did not end"):
        rendering.render([{"role": "user", "content": "Now"}], {})
    assert rendering.render([{"role": "user", "content": "Later"}], {}) == "<s>"
