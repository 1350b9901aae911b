import pydantic

from seatrial_common.contract.base import Record


class Hull(Record):
    """Not a field's."""

    length: int
    """At the waterline,
    in metres."""
    beam: int = 0
    """The widest."""


class Yacht(Hull):
    beam: int = 1
    kind: str = pydantic.Field("", alias="class")
    """As it races."""


def described(model):
    return {name: each.get("description") for name, each in model.model_json_schema()["properties"].items()}


def test_a_schema_has_the_docstrings_of_its_fields():
    assert described(Yacht) == {"length": "At the waterline,\nin metres.", "beam": None, "class": "As it races."}


def test_a_model_without_source_has_those_of_its_bases():
    assert described(pydantic.create_model("Made", __base__=Hull, mast=(int, 0)))["beam"] == "The widest."
