"""Every how-to page's commands are run by some test. tests/system/how_to follows most of the pages."""

import re
from pathlib import Path

import pytest

from tests.support import pages

ROOT = Path(__file__).parent.parent


@pytest.mark.parametrize("page", sorted(pages.HOW_TO.glob("*.md")), ids=lambda page: page.name)
def test_the_commands_of_a_how_to_page_are_run_by_a_test(page):
    text = page.read_text(encoding="utf-8")
    for file, test in re.findall(pages.TESTED_BY, text):
        assert f"def {test}(" in (ROOT / file).read_text(encoding="utf-8")
    tests = "".join(file.read_text(encoding="utf-8") for file in ROOT.glob("tests/system/how_to/test_*.py"))
    assert f'follow("{page.stem}"' in tests or not list(pages.steps_of(text)), "see tests/support/pages.py"


@pytest.mark.parametrize(
    ("shown", "missing"),
    [
        ("✓ deploy  1.7 s\n...\nm_v1 is deployed", None),
        ("Trace http://.../trace/...", None),
        ("m_v2 is deployed", "m_v2 is deployed"),
        ("4 requests", "4 requests"),
        ("m_v1 is", "m_v1 is"),
        ("m_v1 is deployed\n5 requests", "5 requests"),
    ],
)
def test_the_output_that_a_page_shows_must_be_printed_in_that_order(shown, missing):
    printed = "✓ deploy 12.25 s\n5 requests\nm_v1 is deployed\nTrace   http://127.0.0.1:16686/trace/02d2\n"
    assert pages.missing_line(shown, printed) == missing
