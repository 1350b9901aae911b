"""Random calls are rendered with each public chat template, and must be read back exactly.

The templates are the copies that TRL ships of those on the Hub, and our own for the families that TRL lacks.
"""

import re
from functools import cache
from importlib.metadata import distribution
from os.path import commonprefix

import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from tests.support.front import Front
from tests.support.templates import STYLES, TOOLS

PUBLIC = {
    path.stem: path.read_text()
    for path in sorted(distribution("trl").locate_file("trl/chat_templates").glob("*.jinja"))
    if not re.search(r"_training|_v\d+$", path.stem)
}
TEMPLATES = {name: source for name, source in PUBLIC.items() if "tool_calls" in source}
TEMPLATES |= {f"our {name}": source for name, source in (TOOLS | {"chatml": STYLES["chatml"]}).items()}
ONE_CALL_A_TURN = ("llama3_1", "llama3_2", "gptoss", "inkling", "muse_glimmer", "muse_spark")
LOSSY = ("lfm2_2_5", "deepseek_r1_distill", "deepseekv3")
"""These cannot render every string: LFM escapes no quotes, and DeepSeek cuts a message at `</think>`."""

PROPERTIES = {
    "text": {"type": "string"},
    "size": {"$ref": "#/$defs/Size"},
    "count": {"anyOf": [{"type": "integer"}, {"type": "null"}]},
    "ratio": {"type": "number"},
    "force": {"type": "boolean"},
    "tags": {"type": "array", "items": {"type": "string"}},
    "place": {"type": "object", "properties": {"name": {"type": "string"}}},
}
PARAMETERS = {
    "type": "object",
    "properties": {name: {**schema, "description": name} for name, schema in PROPERTIES.items()},
    "$defs": {"Size": {"enum": ["10", "true"]}},
}
NAMES = ["write", "write_file", "disk.write"]
OFFERED = [{"type": "function", "function": {"name": it, "description": it, "parameters": PARAMETERS}} for it in NAMES]
HELLO = [{"role": "user", "content": "Hello."}]

PLAIN = [
    "007",
    "1.10",
    "null",
    "True",
    "write",
    " ",
    "\n",
    "  indented",
    "é🚢",
    "{",
    "}",
    "]",
    ")",
    ", ",
    "a < b",
    "```",
]
AWKWARD = ['"', "'", "\\", "\\n", '{"name": "write", "arguments": {}}', "</think>", "<think>", "[TOOL_CALLS]"]
AWKWARD += ["<tool_call>x y", "</tool_call>", "</function>", "</parameter>.", "</arg_value>.", "<|message|>"]
PROSE = ["", "I will write it.", "[1] See write(), or write_file.", "Use {braces}, and `write`.", "```\nls\n```\nNow:"]


def calls(name):
    pieces = PLAIN if name.startswith(LOSSY) else PLAIN + AWKWARD
    text = st.lists(st.sampled_from(pieces), max_size=4).map("".join)
    values = {
        "size": st.sampled_from(["10", "true"]),
        "count": st.none() | st.integers(-(10**30), 10**30),
        "ratio": st.floats(allow_nan=False, allow_infinity=False),
        "force": st.booleans(),
        "tags": st.lists(text, max_size=2),
        "place": st.fixed_dictionaries({"name": text}),
    }
    arguments = st.fixed_dictionaries({"text": text}, optional=values) | st.just({})
    return st.lists(
        st.tuples(st.sampled_from(NAMES), arguments), min_size=1, max_size=1 if name in ONE_CALL_A_TURN else 3
    )


@cache
def front_and_prompt(name):
    source = TEMPLATES[name]
    front = Front(source, sorted(set(re.findall(r'<\|[\w"]+\|?>|<\w+\|>|<｜[^｜<>]+｜>|\[[A-Z_]{4,}\]', source))))  # noqa: RUF001
    return front, front.prompt(HELLO, tools=OFFERED)


def written_by(name, made):
    """Return the turn that makes the calls, from where the model would begin it, with any thought closed."""
    front, prompt = front_and_prompt(name)
    turn = {"role": "assistant", "tool_calls": [{"function": {"name": it, "arguments": given}} for it, given in made]}
    whole = front.prompt([*HELLO, turn], tools=OFFERED, add_generation_prompt=False).text
    cue, text = (each.partition("Hello.")[2] for each in (prompt.text, whole))
    marks = prompt.reply.thoughts
    if not marks.headers:
        cue = cue.partition(marks.open)[0].partition(marks.close)[0]
    text = text.removeprefix(commonprefix([cue, text]))  # noqa: RUF071  These are not paths.
    return re.sub(rf"^\s*({re.escape(marks.open)})?\s*{re.escape(marks.close)}", "", text)


@pytest.mark.parametrize("name", TEMPLATES)
@settings(max_examples=20, suppress_health_check=list(HealthCheck), phases=[Phase.generate])
@given(st.data())
def test_calls_are_read_as_the_template_writes_them(name, data):
    front, prompt = front_and_prompt(name)
    made, prose = data.draw(calls(name)), data.draw(st.sampled_from(PROSE))
    marks = prompt.reply.thoughts
    opening = f"{prose}\n" if prose else ""
    if marks.headers:
        start = "<|message_model|>" if name == "inkling" else "<|start|>assistant"
        opening = f"{marks.headers.answer_header}{prose}{marks.close}{start}"
    written = f"Hm.{marks.close}" * prompt.reply.thinking + opening + written_by(name, made)
    reply = front.reply_to(prompt, written + front.tokenizer.eos_token).reply
    assert (reply.calls, reply.content.strip()) == (made, prose), written

    # Wherever the reply is cut off, only calls that the model wrote whole are made.
    cut = data.draw(st.integers(0, len(written)))
    partial = front.reply_to(prompt, written[:cut]).reply.calls
    assert partial == made[: len(partial)], written[:cut]


def test_a_special_token_in_a_nested_argument_survives_a_template_that_prints_a_dict():
    assert "{'name': '<|message|>'}" in written_by("minicpm5", [("write", {"place": {"name": "<|message|>"}})])
