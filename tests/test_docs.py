import re
from pathlib import Path

import pytest

from scripts import asyncapi, settings_tables

ROOT = Path(__file__).parent.parent


@pytest.mark.parametrize("generator", [asyncapi, settings_tables])
def test_generated_documents_are_current(generator):
    assert generator.PATH.read_text(encoding="utf-8") == generator.render(), "run `make docs`"


@pytest.mark.parametrize("page", [ROOT / "README.md", *ROOT.glob("docs/**/*.md")], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_list_of_variables_is_current():
    assert settings_tables.VARIABLES.read_text(encoding="utf-8") == settings_tables.variables(), "run `make docs`"


def anchors(page):
    headings = re.findall(r"^#+ (.+)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}


@pytest.mark.parametrize("page", sorted(ROOT.glob("docs/**/*.md")), ids=lambda page: page.name)
def test_links_lead_to_headings_that_exist(page):
    links = re.findall(r"\]\(([\w./-]+\.md)?#([^)]+)\)", page.read_text(encoding="utf-8"))
    assert [(name, it) for name, it in links if it not in anchors(page.parent / (name or page.name))] == []


def test_the_index_lists_every_page():
    index = ROOT / "docs/README.md"
    listed = {index.parent / name for name in re.findall(r"\]\(([^)#]+\.md)", index.read_text(encoding="utf-8"))}
    assert set(ROOT.glob("docs/**/*.md")) - listed == {index}
