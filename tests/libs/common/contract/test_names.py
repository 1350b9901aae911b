import json
import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from seatrial_common.contract import names
from seatrial_common.contract.repos import split_repo

CASES = json.loads((Path(__file__).parents[3] / "data" / "submission-ids.json").read_text())["cases"]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_ids_and_names_are_chaiverses(case):
    given_id = names.submission_id(case["model_repo"], case["version"])
    assert (given_id, names.service_name(given_id)) == (case["submission_id"], case["name"])


def test_a_later_run_has_its_number_in_its_name():
    assert names.service_name("a-b_v3", 2) == "a-b-v3-r2"


@given(st.text(min_size=1).map(lambda name: f"/models/{name}"), st.integers(1, 10**6))
def test_any_folder_gets_a_short_id_that_is_one_token(folder, version):
    given_id = names.submission_id(folder, version)
    assert len(given_id) <= 32
    assert re.fullmatch(names.ID_PATTERN, given_id)
    assert given_id.endswith(f"_v{version}")


@pytest.mark.parametrize(
    ("typed", "expected"),
    [
        ("  org/model\n", ("org/model", None)),
        ("gpt2", ("gpt2", None)),
        ("https://huggingface.co/org/model/", ("org/model", None)),
        ("hf.co/org/model.git", ("org/model", None)),
        ("https://huggingface.co/org/model?library=vllm#usage", ("org/model", None)),
        ("https://huggingface.co/org/model/tree/v2", ("org/model", "v2")),
        ("https://huggingface.co/org/model/blob/refs%2Fpr%2F3/config.json", ("org/model", "refs/pr/3")),
        ("/models/a/../b/", ("/models/b", None)),
    ],
)
def test_a_repo_is_read_as_people_type_it(typed, expected):
    assert split_repo(typed) == expected


@pytest.mark.parametrize("typed", ["", "a/b/c", "../x", "org/a b", "https://example.com/org/model", "-x", "/a\0b"])
def test_anything_else_is_no_repo(typed):
    with pytest.raises(ValueError, match=r"Hub id|control characters"):
        split_repo(typed)
