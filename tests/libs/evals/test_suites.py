import hashlib
import json
from decimal import Decimal

import pytest

from seatrial_common.contract.statistics import sign_test
from seatrial_common.errors import FinalError
from seatrial_evals.suites import load_suite

SCHEMA = {"type": "object", "properties": {"n": {"minimum": 0}}, "required": ["n"], "additionalProperties": False}
CASES = [
    {"id": 7, "prompt": "Is it raining?", "exact": "no"},
    {"prompt": "Half of 2.20?", "number": 1.1, "owner": "ann", "idx": 1, "prompt_id": "p"},
    {"prompt": "A record, please.", "json_schema": SCHEMA},
]
YAML = """
- {id: 7, prompt: "Is it raining?", exact: no}
- {question: "Half of 2.20?", number: 1.10}
- prompt: A record, please.
  json_schema: {type: object, properties: {n: {minimum: 0}}, required: [n], additionalProperties: false}
"""
QUOTED = json.dumps(SCHEMA).replace('"', '""')
CSV = "ID;Prompt;Expected;Number;JSON schema\r\n7;Is it raining?;no;;\r\n;Half of 2.20?;;1.1;\r\n"
CSV += f';A record, please.;;;"{QUOTED}"'


def loaded(tmp_path, name, text, encoding="utf-8"):
    (tmp_path / name).write_bytes(text.encode(encoding))
    return load_suite(str(tmp_path / name))


def test_every_format_gives_the_same_suite(tmp_path):
    suites = [
        loaded(tmp_path, "a.jsonl", "\n".join(map(json.dumps, CASES))),
        loaded(tmp_path, "a.json", json.dumps({"cases": CASES}, indent=2)),
        loaded(tmp_path, "a.yaml", YAML),
        loaded(tmp_path, "b.yml", f"cases:{YAML}", "utf-16"),
        loaded(tmp_path, "a.csv", CSV, "utf-8-sig"),
    ]
    assert len({suite.version for suite in suites}) == 1
    assert ([case.id for case in suites[0].cases], suites[0].notes) == (
        ["7", "case 2", "case 3"],
        ["These fields are not read: idx, owner, prompt_id."],
    )


@pytest.mark.parametrize(
    ("name", "text", "fault"),
    [
        ("a.csv", "prompt,exact\nHi,\n", "line 2: it needs a check"),
        ("a.csv", "prompt,exact,contians\nHi,a,b\n", "contians: unknown key"),
        ("a.csv", "prompt,exact,expected\nHi,a,b\n", "exact is there twice"),
        ("a.csv", "prompt,regex\nHi,(\n", "regex: is no regular expression"),
        ("a.csv", 'prompt,number\nHi,"1,5"\n', "number: should be a valid number"),
        ("a.csv", "id,prompt,exact\nx,Hi,a\nx,Ho,b\n", "two cases have the id x"),
        ("a.csv", "prompt,exact\n", "it has no case"),
        ("a.jsonl", '{"prompt": "Hi", "json_schema": {"type": "text"}}', "is no JSON Schema"),
        ("a.jsonl", "\n", "it has no case"),
        ("a.csv", 'prompt,not_contains\nHi,"[sorry, cannot]"', "line 2: not_contains: it could be a list or one text"),
        ("a.csv", "prompt,not_contains\nHi,sorry|cannot", "could be a list or one text"),
        ("a.csv", "prompt;number\nHi;1.250", "either decimals or thousands"),
        ("a.csv", "prompt,number\nHi,1/2/2024", "should be a valid number"),
        ("a.csv", "prompt,number\nHi,3 or 4", "should be a valid number"),
        ("a.csv", "prompt,number,tolerance\nHi,3,5%", "not a percentage"),
        ("a.jsonl", '{"prompt": "Hi", "number": true}', "should be a valid number"),
        ("a.jsonl", '{"prompt": "Hi", "not_contains": "[\'a\', \'b\']"}', "could be a list or one text"),
        ("a.jsonl", '{"prompt": "Hi", "regex": "\\bno\\b"}', "has a backspace"),
        ("a.json", '{"cases": [{"prompt": "Hi", "contains": "a", "contains": "b"}]}', "contains is there twice"),
        ("a.yaml", "- {prompt: Hi, contains: a, not_contains: null}", "null is no check"),
        ("a.yaml", "- prompt: Hi\n  contains: order #12", "line 2: in YAML, # begins a comment"),
        ("a.yaml", "- prompt: Hi\n  exact: a\n  not_contains: #tag", "# begins a comment"),
        ("a.yaml", "- {prompt: Hi, contains: 1,250}", "a comma between braces"),
        ("a.yaml", "- prompt: Hi\n  regex: [0-9]", "brackets begin a list"),
        ("a.yaml", "- {prompt: Hi, json_schema: {items: {requierd: [a]}}}", "requierd is no keyword"),
        ("a.yaml", "- {prompt: Hi, json_schema: {age: integer}}", "age is no keyword"),
        ("a.yaml", "- {exact: a}", "case 1: it needs a prompt"),
        ("a.yaml", "- just words", "a list of objects"),
        ("a.yaml", "tasks: [a]\nlimt: 3", "limt: unknown key"),
        ("a.yaml", "tasks: [a]\nsystem: Be brief.", "system does not apply to tasks"),
        ("a.yaml", "cases: [{prompt: Hi, exact: a}]\nlimit: 3", "limit does not apply to cases"),
        ("a.yaml", "- &a {prompt: Hi, exact: [*a]}", "cannot be read as JSON"),
    ],
)
def test_a_bad_file_is_refused_by_its_cause(tmp_path, name, text, fault):
    with pytest.raises(FinalError, match=fault):
        loaded(tmp_path, name, text)


def cell(text):
    return '"' + text.replace('"', '""') + '"'


@pytest.mark.parametrize(
    ("name", "text", "field", "value"),
    [
        *(
            ("a.csv", f"prompt,not_contains\nHi,{cell(written)}", "not_contains", meant)
            for written, meant in {
                '["sorry", "can\'t"]': ["sorry", "can't"],
                "['sorry', \"can't\"]": ["sorry", "can't"],
                "['a' 'b']": ["a", "b"],
                "('a', 'b')": ["a", "b"],
                '["[a, b]"]': ["[a, b]"],
                "[REDACTED]": ["[REDACTED]"],
                "Sorry, no ": ["Sorry, no"],
                "<|im_end|>": ["<|im_end|>"],
                " AI ": [" AI "],
            }.items()
        ),
        ("a.csv", 'prompt,regex\nHi,"[a,b]"', "regex", ["[a,b]"]),
        ("a.csv", "prompt,regex\nHi,\"['\\d', 'a']\"", "regex", ["\\d", "a"]),
        ("a.csv", "prompt,json_schema\nHi,{'uniqueItems': True}", "json_schema", {"uniqueItems": True}),
        ("a.csv", "input,exact\n\"[{'role': 'user', 'content': 'Hi'}]\",a", "question", "Hi"),
        ("a.csv", 'prompt,exact\nHi,"a  \nb"', "exact", ["a  \nb"]),
        *(
            ("a.csv", f"prompt;number\nHi;{written}", "number", Decimal(meant))
            for written, meant in {
                "13,5": "13.5",
                "1.234,50 €": "1234.5",
                "1,234.50": "1234.5",
                "1\u202f234": "1234",
                "-$4.50": "-4.5",
                "$ (4.50)": "-4.5",
                "\u22123": "-3",
                "1,5E+03": "1500",
                "50%": "50",
                "1/4": "0.25",
            }.items()
        ),
        ("a.jsonl", '{"prompt": "Hi", "contains": [4.50, true, 7]}', "contains", ["4.50", "true", "7"]),
        ("a.jsonl", '{"prompt": "Hi", "not_contains": [" AI ", "\\n"]}', "not_contains", [" AI ", "\n"]),
        ("a.jsonl", '{"prompt": "Hi", "not_contains": "\\n", "exact": NaN}', "exact", []),
        ("a.jsonl", '{"prompt": "  return", "exact": "[\\"a\\"]"}', "exact", ['["a"]']),
        ("a.jsonl", '{"prompt": "  return", "exact": "a"}', "prompt", "  return"),
        (
            "a.yaml",
            "- {prompt: Hi, contains: [no, null, 1.10, 010, =]}",
            "contains",
            ["no", "null", "1.10", "010", "="],
        ),
        ("a.yaml", "- prompt: Hi\n  contains: |\n    a\n    b\n", "contains", ["a\nb"]),
        ("a.yaml", "- prompt: Hi\n  contains: a # Why.\n  exact:\n", "contains", ["a"]),
        ("a.yaml", "- {prompt: Hi, number: 010}", "number", 10),
        (
            "a.yaml",
            "- {prompt: Hi, JSON schema: {enum: [NO, 007, 12:30, 1e3, true, null], type: [string, null], items: no}}",
            "json_schema",
            {"enum": ["NO", "007", "12:30", 1000, True, None], "type": ["string", "null"], "items": False},
        ),
        ("a.yaml", "- {prompt: Hi, json_schema: {name: a, schema: {type: array}}}", "json_schema", {"type": "array"}),
    ],
)
def test_a_field_means_what_its_author_wrote(tmp_path, name, text, field, value):
    assert getattr(loaded(tmp_path, name, text).cases[0], field) == value


def test_a_result_of_the_earlier_grading_is_of_another_version(tmp_path):
    earlier = {"cases": [{"id": "case 1", "prompt": "Hi", "exact": ["a"]}]}
    digest = hashlib.sha256(json.dumps(earlier, sort_keys=True).encode()).hexdigest()[:12]
    assert loaded(tmp_path, "a.csv", "prompt,exact\nHi,a").version != digest


def test_the_sign_test_is_exact():
    assert (sign_test(0, 5), sign_test(2, 8), sign_test(0, 0)) == pytest.approx((1 / 32, 56 / 1024, 1))
