"""What counts as a tool call, what its arguments are, and what comes back as text."""

import json
from functools import cache

import pytest

from seatrial_common.contract.inbound import InvalidInputError
from seatrial_common.contract.openai_chat import Function
from seatrial_predictor.front import schemas
from seatrial_predictor.front.calls.argument_types import ParameterSchema, Unquoted
from seatrial_predictor.front.calls.literals import to_json
from tests.support.front import Front
from tests.support.templates import STYLES, TOOLS

TEXT, NULL, INTEGER = {"type": "string"}, {"type": "null"}, {"type": "integer"}
PARAMETERS = {
    "search": {"query": TEXT, "limit": {"type": "number"}},
    "reset": {},
    "write": {"path": TEXT, "text": TEXT},
}
OFFERED = [
    {"type": "function", "function": {"name": name, "parameters": {"type": "object", "properties": properties}}}
    for name, properties in PARAMETERS.items()
]
SEARCH, RESET = ("search", {"query": "tides"}), ("reset", {})
SEARCH_JSON = '{"name": "search", "arguments": {"query": "tides"}}'
CHANNELS = (
    "{{ tools | tojson }}{% for m in messages %}<|start|>{{ m.role }}{% for c in m.tool_calls or [] %}"
    " to=functions.{{ c.function.name }}<|channel|>commentary json<|message|>{{ c.function.arguments | tojson }}"
    "{% else %}<|channel|>final<|message|>{{ m.content }}{% endfor %}<|close|>{% endfor %}"
    "{{ '<|start|>assistant' if add_generation_prompt }}"
)


@cache
def front_and_prompt(style):
    front = Front((STYLES | TOOLS | {"channels": CHANNELS})[style], ["[TOOL_CALLS]", "[ARGS]", "<|python_tag|>"])
    return front, front.prompt([{"role": "user", "content": "Go on."}], tools=OFFERED)


def reply_to(style, written, end="<|close|>"):
    front, prompt = front_and_prompt(style)
    return front.reply_to(prompt, written + end).reply


def read(style, written, end="<|close|>"):
    reply = reply_to(style, written, end)
    return reply.calls, reply.content.strip()


def hermes(name, **arguments):
    return f"<tool_call>\n{json.dumps({'name': name, 'arguments': arguments})}\n</tool_call>"


def coder(name, **arguments):
    pairs = "".join(f"<parameter={key}>\n{value}\n</parameter>\n" for key, value in arguments.items())
    return f"<tool_call>\n<function={name}>\n{pairs}</function>\n</tool_call>"


def glm(name, **arguments):
    pairs = "".join(f"<arg_key>{key}</arg_key>\n<arg_value>{value}</arg_value>\n" for key, value in arguments.items())
    return f"<tool_call>{name}\n{pairs}</tool_call>"


def mistral(name, **arguments):
    return f"[TOOL_CALLS]{name}[ARGS]{json.dumps(arguments)}"


WRITERS = {"hermes": hermes, "qwen3 coder": coder, "glm": glm, "mistral small": mistral}
each_writer = pytest.mark.parametrize(("style", "write"), WRITERS.items())


@pytest.mark.parametrize("style", [*TOOLS, "chatml"])
@pytest.mark.parametrize(
    "written",
    [
        '{"advice": "reset the router", "where": {"room": "hall"}}',
        '{"name": "reset"}',
        '{"name": "reset", "description": "Resets.", "parameters": {}}',
        '{"steps": [\n{"name": "reset", "arguments": {}}\n]}',
        "[1] You could reset the router, or search online.",
        "A call begins with <tool_call>, but I will not reset {} anything.",
        "One writes <function=reset> to begin it, or reset() in Python.",
        'It would be {"name": "reset", "arguments": {}} if I did.',
        "```python\nreset()\n```",
    ],
)
def test_an_answer_that_names_a_tool_calls_nothing(style, written):
    assert read(style, written) == ([], written)


@each_writer
def test_prose_around_calls_is_kept(style, write):
    written = f"First.\n{write('reset')}\nThen I search.\n{write('search', query='tides')}\nDone."
    assert read(style, written) == ([RESET, SEARCH], "First.\nThen I search.\nDone.")


@each_writer
@pytest.mark.parametrize("name", ["remove", "disk.reset", "reset_all"])
def test_a_call_of_an_unknown_tool_is_text_and_changes_no_other(style, write, name):
    unknown = write(name, query="ledger", text=write("reset"))
    assert read(style, write("search", query="tides") + unknown + write("reset")) == ([SEARCH, RESET], unknown)


@each_writer
def test_a_call_within_an_argument_is_never_made(style, write):
    arguments = {"text": f"For example:\n{write('search', query='tides')}\nand\n{write('reset')}\n", "path": "a.md"}
    written = write("write", **arguments)
    assert read(style, written) == ([("write", arguments)], "")
    for length in range(len(written) - len("</function>\n</tool_call>")):
        assert read(style, written[:length], end="")[0] == []


@each_writer
def test_the_whole_calls_before_a_cut_are_made_and_the_rest_is_text(style, write):
    cut = write("search", query="tides").partition("des")[0]
    assert read(style, write("reset") + cut, end="") == ([RESET], cut)


@each_writer
def test_a_call_in_a_code_block_is_made_only_if_that_is_the_whole_reply(style, write):
    assert read(style, f"```xml\n{write('reset')}\n```") == ([RESET], "")
    for shown in (f"It looks like this:\n```\n{write('reset')}\n```", f"Write `{write('reset')}` to do it."):
        assert read(style, shown) == ([], shown)


@each_writer
def test_a_call_in_a_thought_is_made_only_if_it_ends_the_turn(style, write):
    call = write("search", query="tides")
    for written, expected in {
        f"<think>Maybe {call}</think>At six.": ([], "At six.", f"Maybe {call}"),
        f"<think>I look.\n{call}\n": ([SEARCH], "", "I look."),
        f"<think>Maybe {call} or not.": ([], "", f"Maybe {call} or not."),
        f"<think>Maybe {call[:-25]}</think>{write('reset')}": ([RESET], "", f"Maybe {call[:-25]}".strip()),
        f"Maybe {call}</think>At six.": ([], f"Maybe {call}</think>At six.", ""),
    }.items():
        reply = reply_to(style, written)
        assert (reply.calls, reply.content.strip(), reply.reasoning) == expected
    assert read(style, f"<think>I look.\n{call}", end="") == ([], "")


@pytest.mark.parametrize(
    ("style", "written"),
    [
        ("hermes", f"<tool_call>{SEARCH_JSON}"),
        ("hermes", f"{SEARCH_JSON}</tool_call>"),
        ("hermes", f"```json\n{SEARCH_JSON}\n```"),
        ("hermes", f"<tool_call>\n```json\n{SEARCH_JSON}\n```\n</tool_call>"),
        ("hermes", f"<tool_call>[{SEARCH_JSON}]</tool_call>"),
        ("hermes", f"<tool_call>{SEARCH_JSON}}}</tool_call>"),
        ("hermes", "<tool_call>{'arguments': {'query': 'tides',}, 'name': 'search'}</tool_call>"),
        ("hermes", '<tool_call>{"name": "search", "arguments": "{\\"query\\": \\"tides\\"}"}</tool_call>'),
        ("hermes", f'<tool_call>{{"type": "function", "function": {SEARCH_JSON}}}</tool_call>'),
        ("llama 3", f"<|python_tag|>{SEARCH_JSON};"),
        ("llama 4", "[search(query='tides',)]"),
        ("mistral small", '[TOOL_CALLS]search{"query": "tides"}'),
        ("mistral small", '[TOOL_CALLS]search[CALL_ID]a1b2c3d4e[ARGS]{"query": "tides"}'),
        ("mistral small", f"[TOOL_CALLS][{SEARCH_JSON}]"),
        ("qwen3 coder", "<function=search><parameter=query>tides</parameter></function>"),
        ("qwen3 coder", coder("search", query="tides").replace("</parameter>\n", "")),
        ("qwen3 coder", coder("search", query="tides").replace("</function>\n", "")),
        ("qwen3 coder", '<tool_call><function=search>{"query": "tides"}</function></tool_call>'),
        ("qwen3 coder", hermes("search", query="tides")),
        ("glm", glm("search", query="tides").replace("</arg_value>", "")),
        ("glm", hermes("search", query="tides")),
    ],
)
def test_a_slip_whose_meaning_is_plain_is_read(style, written):
    assert read(style, written) == ([SEARCH], "")


@pytest.mark.parametrize(
    ("style", "written"),
    [
        ("hermes", '<tool_call>{"name": "search", "query": "tides"}</tool_call>'),
        ("hermes", '<tool_call>{"name": "search", "arguments": {"query": "a", "query": "b"}}</tool_call>'),
        ("hermes", '<tool_call>{"name": "search", "arguments": {"limit": NaN}}</tool_call>'),
        ("hermes", r'<tool_call>{"name": "write", "arguments": {"path": "C:\dir\new"}}</tool_call>'),
        ("hermes", '<tool_call>{"name": "search", "arguments": ' + "[" * 500),
        ("llama 4", '[search("tides")]'),
        ("qwen3 coder", coder("write", path="a", text="b").replace("<parameter=text>", "<text>")),
        ("glm", glm("write", path="a", text="b").replace("<arg_value>b", "b")),
        ("qwen3 coder", "<tool_call>\n<function=search>\nquery: tides\n</function>\n</tool_call>"),
        ("qwen3 coder", coder("write", path="a", text="b").replace("</parameter>\n", "", 1)),
        ("glm", glm("write", path="a", text="b").replace("</arg_value>", "", 1)),
    ],
    ids=lambda value: value[:60],
)
def test_what_is_not_plainly_a_call_comes_back_as_text(style, written):
    assert read(style, written) == ([], written)


def test_a_call_after_a_malformed_one_is_made():
    malformed = '<tool_call>{"name": "search", "arguments": {"query": }}</tool_call>'
    assert read("hermes", malformed + hermes("reset")) == ([RESET], malformed)


@pytest.mark.parametrize(
    "text",
    [
        "\n\n  a \n",
        "",
        "a</parameter>b",
        "Use <parameter=path> here",
        "<parameter=x>\n1\n</parameter>",
        "a\n</parameter>\n</function>\nb",
    ],
)
def test_a_value_between_tags_is_kept_exactly(text):
    assert read("qwen3 coder", coder("write", text=text, path="a")) == ([("write", {"text": text, "path": "a"})], "")


@pytest.mark.parametrize("digits", ["12345678901234567890123", "0.12345678901234567890123", "1.10", "1e400"])
def test_a_number_keeps_its_digits(digits):
    for style, written in (("llama 4", f"[search(limit={digits})]"), ("glm", glm("search", limit=digits))):
        assert to_json(read(style, written)[0][0].arguments) == f'{{"limit": {digits}}}'


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        ('<|channel|>final <|constrain|>json<|message|>{"lit": true}', ([], '{"lit": true}')),
        ("<|channel|>final json<|message|>to=functions.reset {}", ([], "to=functions.reset {}")),
        ("<|channel|>final Aye.", ([], "Aye.")),
        ("<|channel|>commentary<|message|>A.<|end|><|start|>assistant<|channel|>final<|message|>B.", ([], "A.\n\nB.")),
        ('<|channel|>analysis to=functions.search code<|message|>{"query": "tides"}', ([SEARCH], "")),
        (' to=functions.search<|channel|>commentary <|constrain|>json<|message|>{"query": "tides"}', ([SEARCH], "")),
        ('<|channel|>commentary to=browser.search<|message|>{"query": "a"}', ([], 'browser.search {"query": "a"}')),
        ("<|channel|>commentary to=functions.search<|message|>tides", ([], "search tides")),
    ],
)
def test_a_header_says_whom_a_message_is_for_and_is_no_part_of_it(written, expected):
    reply = reply_to("channels", f"<|channel|>analysis<|message|>Simple.<|end|><|start|>assistant{written}")
    assert (reply.calls, reply.content.strip(), reply.reasoning) == (*expected, "Simple.")


@pytest.mark.parametrize(
    ("schema", "written", "meant"),
    [
        (TEXT, Unquoted("null"), "null"),
        ({"$ref": "#/$defs/Size"}, Unquoted("10"), "10"),
        ({"allOf": [{"$ref": "#/$defs/Size"}]}, Unquoted("10"), "10"),
        ({"$ref": "#/$defs/Loop"}, Unquoted("10"), 10),
        ({"const": "true"}, Unquoted("true"), "true"),
        ({"enum": [1, "2"]}, Unquoted("1"), 1),
        ({"enum": [1, "2"]}, Unquoted("2"), "2"),
        ({"oneOf": [TEXT, NULL]}, Unquoted("40213"), "40213"),
        ({"type": ["string", "null"]}, Unquoted("null"), None),
        ({**TEXT, "nullable": True}, Unquoted("None"), None),
        ({"enum": ["None", None]}, Unquoted("None"), "None"),
        ({"type": "boolean"}, Unquoted("False"), False),
        ({"type": "array", "items": TEXT}, Unquoted("['a', 1.10]"), ["a", "1.10"]),
        (INTEGER, Unquoted(" 3.0 "), 3),
        (INTEGER, Unquoted("three"), "three"),
        (INTEGER, "3", 3),
        (INTEGER, "3.5", "3.5"),
        (TEXT, 40213, "40213"),
        ({"type": ["string", "null"]}, "null", "null"),
        ({"additionalProperties": INTEGER}, {"a": "1"}, {"a": 1}),
        ({}, "1", "1"),
        ({"type": 7, "anyOf": "x", "properties": []}, Unquoted("{}"), {}),
    ],
)
def test_an_argument_has_the_type_that_its_schema_gives(schema, written, meant):
    definitions = {"Size": {"enum": ["10", "12"]}, "Loop": {"$ref": "#/$defs/Loop"}}
    typed = ParameterSchema({"properties": {"it": schema}, "$defs": definitions}).typed({"it": written})
    assert json.dumps(typed) == json.dumps({"it": meant})


@pytest.mark.parametrize(
    ("schema", "enforced"),
    [
        ({**TEXT, "pattern": "^(?!0)[0-9]{2}$", "maxLength": 2}, {**TEXT, "maxLength": 2}),
        ({"items": {"pattern": r"(a)\1"}}, {"items": {}}),
        ({"patternProperties": {"^(?!x)": TEXT}, "additionalProperties": False}, {}),
        ({**INTEGER, "minimum": 0, "maximum": 2**64}, {**INTEGER, "minimum": 0}),
        ({"$ref": "#/$defs/Missing"}, {}),
        ({"type": "str"}, {}),
    ],
)
def test_what_cannot_be_enforced_is_left_out_unless_the_tool_is_strict(schema, enforced):
    parameters = {"properties": {"pattern": schema, "deck": {"pattern": "^A"}}}
    held_to = schemas.schema_for([Function(name="book", parameters=parameters)], None)
    assert held_to["$defs"]["call0"]["properties"] == {"pattern": enforced, "deck": {"pattern": "^A"}}
    with pytest.raises(InvalidInputError, match="tools: book"):
        schemas.schema_for([Function(name="book", parameters=parameters, strict=True)], None)


def test_a_refusal_names_the_pattern_and_the_cause():
    with pytest.raises(InvalidInputError, match=r"\(\?!0\).*look-ahead"):
        schemas.schema_for([], {**TEXT, "pattern": "^(?!0)"})


def test_a_strict_call_may_give_its_arguments_in_any_order():
    function = Function(name="book", parameters={"properties": {"a": INTEGER, "b": {**TEXT, "nullable": True}}})
    is_valid = schemas.validator_for(function)
    assert [is_valid(arguments) for arguments in ({"b": None, "a": 1}, {"b": "x", "a": "y"})] == [True, False]


def test_a_strict_call_may_follow_the_order_of_any_branch_of_a_union():
    branches = [{"properties": dict.fromkeys(keys, INTEGER), "required": list(keys)} for keys in ("ab", "ca")]
    is_valid = schemas.validator_for(Function(name="book", parameters={"anyOf": branches}))
    assert [is_valid(arguments) for arguments in ({"c": 1, "a": 2}, {"c": 1})] == [True, False]
