import pytest

from scripts import surface

PAGE = """
Run `seatrial submit REPO --no-wait`, or `POST /models/{id}/chat` with a `seed`. The verdict is final.

```python
await client.wait(given, timeout=5)
```
"""


def test_nothing_that_the_docs_showed_has_been_removed():
    advice = "Programs rely on these, so put them back. If only a schema was renamed, rename it in surface.txt too."
    assert surface.recorded() - surface.current() == set(), advice


def test_the_record_lists_exactly_what_the_docs_show():
    shown = surface.documented(surface.recorded() | surface.current(), surface.user_docs())
    assert surface.recorded() == shown, "run `make docs`"


@pytest.mark.parametrize(
    ("line", "shown"),
    [
        ("command seatrial submit --no-wait", True),
        ("command seatrial submit --subfolder", False),
        ("gateway POST /models/{id}/chat", True),
        ("gateway POST /models/{id}/pin", False),
        ("field PredictRequest.seed", True),
        ("field Receipt.verdict", False),
        ("python seatrial.Client.wait(timeout at 2)", True),
        ("python seatrial.Client.wait(poll)", False),
        ("python seatrial.Receipt", True),
        ("python seatrial.Receipt.STREAM", False),
    ],
)
def test_a_line_is_documented_when_a_page_shows_its_names_as_code(line, shown):
    assert surface.documented([line], [PAGE]) == ({line} if shown else set())


def test_recording_again_keeps_a_removed_line_while_the_docs_show_it(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(surface, "PATH", tmp_path / "surface.txt")
    monkeypatch.setattr(surface, "user_docs", lambda: [PAGE])
    monkeypatch.setattr(surface, "current", lambda: {"command seatrial submit", "command seatrial gc"})
    surface.PATH.write_text("command seatrial submit --no-wait\ncommand seatrial submit --subfolder\n")
    surface.main()
    assert surface.recorded() == {"command seatrial submit", "command seatrial submit --no-wait"}
    assert capsys.readouterr().out.endswith(": command seatrial submit --subfolder\n")
