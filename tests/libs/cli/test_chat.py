from types import SimpleNamespace

import pytest
from typer.testing import CliRunner

from seatrial_cli.commands import chat
from seatrial_cli.main import app


@pytest.mark.parametrize(("options", "persona"), [([], "Answer in French."), (["--memory", "A pirate."], "A pirate.")])
def test_a_submissions_system_prompt_applies_unless_a_persona_is_given(monkeypatch, options, persona):
    def predict(_name, request):
        return SimpleNamespace(predictions=[request.with_system_prompt("Answer in French.").memory], cut=None)

    monkeypatch.setattr(chat, "with_client", lambda work: work(SimpleNamespace(predict=predict)))
    assert CliRunner().invoke(app, ["chat", "prod", "Hello", *options]).stdout == f"Bot: {persona}\n"
