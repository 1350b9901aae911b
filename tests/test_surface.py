from scripts import surface


def test_nothing_public_has_been_removed():
    assert surface.recorded() - surface.current() == set(), "Programs rely on these, so put them back."


def test_everything_public_is_on_record():
    assert surface.current() - surface.recorded() == set(), "run `make docs`"
