import json

import pytest

from seatrial_common.contract.statistics import sign_test
from seatrial_common.errors import FinalError
from seatrial_evals.cases import Case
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


@pytest.mark.parametrize(
    ("check", "passing", "failing"),
    [
        ({"exact": ["Paris", "Lutetia"]}, "Lutetia", "paris"),
        ({"exact": "STRASSE", "ignore_case": True}, "Straße", "Street"),
        ({"contains": ["a", "b"]}, "b a", "a"),
        ({"not_contains": "sorry"}, "Yes.", "I am sorry."),
        ({"regex": r"^\d+$"}, "12", "12 a"),
        ({"number": 0}, "From 5 take 5: 0.", "None"),
        ({"number": -1234.5}, "It is \u22121,234.50.", "1234.5"),
        ({"number": 5}, "Pages 3-5", "5 or 6"),
        ({"number": 0.3, "tolerance": 0.1}, "About .4", "0.41"),
        ({"json_schema": SCHEMA}, '```json\n{"n": 1}\n```', '{"n": -1}'),
        ({"json_schema": {}}, "[]", "NaN"),
    ],
)
def test_a_check_tells_right_from_wrong(check, passing, failing):
    case = Case(prompt="?", **check)
    assert (case.fault_in(passing), bool(case.fault_in(failing))) == (None, True)


def test_a_schema_fetches_nothing():
    with pytest.raises(FinalError, match="which is not in it"):
        Case(prompt="?", json_schema={"$ref": "http://127.0.0.1:1/schema"}).fault_in("{}")


def test_the_sign_test_is_exact():
    assert (sign_test(0, 5), sign_test(2, 8), sign_test(0, 0)) == pytest.approx((1 / 32, 56 / 1024, 1))
