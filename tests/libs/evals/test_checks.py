from decimal import Decimal

import pytest

from seatrial_common.errors import FinalError
from seatrial_evals.cases import Case
from seatrial_evals.numbers import last_number
from seatrial_evals.schema_checker import SchemaChecker
from seatrial_evals.verdicts import read_verdict


@pytest.mark.parametrize(
    ("check", "passing", "failing"),
    [
        ({"exact": ["Paris", "Lutetia"]}, "Lutetia", "paris"),
        ({"exact": "STRASSE", "ignore_case": True}, "Straße", "Street"),
        ({"exact": 'Say "hi"...'}, "Say \u201chi\u201d\u2026\u200b", "Say hi"),
        ({"contains": ["a", "b"]}, "b a", "a"),
        ({"contains": "30 e-mails"}, "30\u202fe\u2011mails", "30 emails"),
        ({"contains": "102"}, "\uff11\uff10\uff12", "10²"),
        ({"not_contains": "I can't"}, "I can.", "I can\u2019t."),
        ({"not_contains": "I can\u2019t"}, "I can.", "I can't."),
        ({"not_contains": "\u2014"}, "An e-mail.", "Wait\u2014no."),
        ({"not_contains": "\u200b"}, "ab", "a\u200bb"),
        ({"regex": r"^\d+$"}, "12", "12 a"),
        ({"regex": "^(?!.*can't)"}, "I can.", "I can\u2019t."),
        ({"regex": r"^[\x00-\x7f]*$"}, "I can't.", "I can\u2019t."),
        ({"number": 0}, "From 5 take 5: 0.", "None"),
        ({"number": 0.3, "tolerance": 0.1}, "About .4", "0.41"),
        ({"number": 1 / 3}, "1/3", "0.33"),
        ({"number": 2**64}, str(2**64), str(2**64 + 1)),
    ],
)
def test_a_check_tells_right_from_wrong(check, passing, failing):
    case = Case(prompt="?", **check)
    assert (case.fault_in(passing), bool(case.fault_in(failing))) == (None, True)


NUMBERS = {
    "-5": ["-$5", "$-5", "\u2212€5", "-US$5", r"$-\$5$", "It is \u20135 °C", "**-5**", "minus 5", r"x = - 5", "-5%"],
    "5": ["Pages 3-5", "10 - 5", "- 5", "10 minus 5", "So\u20145", "答案是5。", "1,2,5", "USD5", "$5/hour", "Well...5"],
    "24": [
        r"$24\,\text{cm}^2$",
        "24 cm²",
        "24 m2",
        "24 g of CO2",
        r"24 s^{-1}",
        r"24^\circ",
        r"24^{\circ}C",
        "24 for x_1",
    ],
    "12500": [r"12{,}500", r"\boxed{12,\!500}", r"12\,500", "12\u202f500", "12 500", "12'500", "12.5k", "1.25e4"],
    "1250000": ["1,250,000", "12,50,000", "1.250.000", "1.25 million", "$1.25M", r"1.25 \times 10^{6}", "1.25\xd710⁶"],
    "1234.5": ["$1,234.50.", "1.234,50 €", "1234,5", r"\textbf{1234.5}"],
    "0.5": ["1/2", "1 / 2", "½", r"\frac12", r"\boxed{\dfrac{1}{2}}", "2^-1", "0,500"],
    "-2.5": ["-2 1/2", "-2½", r"-2\frac{1}{2}", r"is -\frac{5}{2}", r"\frac{-5}{2}"],
    "1024": ["2^10", "2**10", "2^{10}"],
    None: [
        "3:45",
        "2024-01-05",
        "1/2/2024",
        "v 1.2.3",
        r"2\sqrt{3}",
        "√2",
        r"\frac{\pi}{4}",
        "2π",
        "1/0",
        "9^999999999",
    ],
}


@pytest.mark.parametrize(("value", "text"), [(value, text) for value, texts in NUMBERS.items() for text in texts])
def test_the_last_number_is_read_whole(value, text):
    assert last_number(f"Step 7.\n{text}").value == (value and Decimal(value))


PASSES = [
    *("PASS", "**PASS** It is.", "Verdict: pass. It does not fail to greet.", "PASS\u2014it is kind", "[PASS]"),
    *("PASS: No errors were found.", "It is kind.\n\n**Verdict:** PASS", '```json\n{"verdict": "PASS"}\n```'),
    *('{"reason": "Kind.", "pass": true}', "```\nPASS\n```", "PASS - Not rude."),
]
FAILURES = ["FAIL. It would PASS with a greeting.", "Grade: failed", '{"pass": false}', '{"passed": "no"}']
UNCLEAR = [
    *("Pass/Fail: FAIL", "Passes the rubric? No.", "PASS: false", "Pass: No, it is rude.", "PASS?", "PASS or FAIL"),
    *("PASS is not earned.", "PASS. No, wait: FAIL.", "PASS, if it greeted.", "~~PASS~~", "Passable.", "pass = 0", ""),
    *('{"pass": true, "verdict": "FAIL"}', '{"pass": null}', '{"pass": fal', '{"reason": "PASS"}', "['pass', False]"),
    *("{'pass': False}", '[{"pass": false}]', "PASS: ❌", "Pass. On reflection, the verdict is fail", "Pass-fail: no"),
]


@pytest.mark.parametrize(
    ("said", "passed"),
    [(said, passed) for passed, texts in {True: PASSES, False: FAILURES, None: UNCLEAR}.items() for said in texts],
)
def test_only_a_clear_yes_of_the_judge_is_a_pass(said, passed):
    assert ((verdict := read_verdict(said)) and verdict.passed) is passed


async def test_a_schema_reads_numbers_as_written_and_checks_formats():
    checks = [
        ({"properties": {"n": {"minimum": 0}}}, '```json\n{"n": 1}\n```', '{"n": -1}'),
        ({}, "[]", "NaN"),
        ({"multipleOf": 0.01}, "19.99", "4.505"),
        ({"type": "integer"}, "1.0", "1.5"),
        ({"enum": [0.1]}, "0.10", "0.2"),
        ({"format": "date"}, '"2024-02-29"', '"tomorrow"'),
        ({"format": "date-time"}, '"2024-02-29T10:00:00Z"', '"2024-02-29"'),
    ]
    async with SchemaChecker() as checker:
        for schema, passing, failing in checks:
            case = Case(prompt="?", json_schema=schema)
            assert (await checker.fault_in(case, passing), bool(await checker.fault_in(case, failing))) == (None, True)


async def test_endless_work_in_a_schema_fails_its_case_alone_and_nothing_is_fetched():
    async with SchemaChecker() as checker:

        async def fault(schema, reply):
            return await checker.fault_in(Case(prompt="?", json_schema=schema), reply)

        assert "within 2 s" in await fault({"patternProperties": {"^(a+)+$": {}}}, '{"' + "a" * 60 + '!": 1}')
        assert "without end" in await fault({"$ref": "#"}, "1")
        with pytest.raises(FinalError, match="which is not in it"):
            await fault({"$ref": "other.json"}, "{}")
