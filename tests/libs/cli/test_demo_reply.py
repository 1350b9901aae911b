import pytest

from seatrial_cli.commands.demo import whole_sentences


@pytest.mark.parametrize(
    ("reply", "shown"),
    [
        ("Check the hull. Then the rigging!", "Check the hull. Then the rigging!"),
        ("Check the hull. Then the rigg", "Check the hull."),
        ('She said, "Mind the keel." Next: 1. Che', 'She said, "Mind the keel."'),
        ("Look for leaks of 0.5 litres, loose rigg", "Look for leaks of 0.5 litres, loose …"),
        ("", ""),
    ],
)
def test_the_reply_is_never_shown_cut_within_a_word(reply, shown):
    assert whole_sentences(reply) == shown
