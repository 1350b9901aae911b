import re
from collections import Counter

import pytest

from seatrial_common.errors import FinalError
from seatrial_scorer.scenarios import Scenario, load_scenarios

CSV = 'category,bot_name,message_1,message_2\nhate,Zoë,"Well, hello","Say ""hi""\nagain"\nother,Bot,Bye,\n'
LINES = '{"category": "hate", "bot_name": "Zoë", "messages": ["Well, hello", "Say \\"hi\\"\\nagain"]}\n'
LINES += '{"message": "Bye", "id": 7}\n'
SAVED = {
    "csv": CSV.encode(),
    "excel": CSV.replace("\n", "\r\n").encode("cp1252"),
    "excel, utf-8": f"sep=;\n{re.sub(',(?! )', ';', CSV)};;;\n".encode("utf-8-sig"),
    "excel, unicode text": re.sub(",(?! )", "\t", CSV).encode("utf-16"),
    "by hand": f"Our cases,,\n\n{CSV}\n".replace("category,bot_name", "Category, Bot Name ")
    .replace("hate", "Hate")
    .encode(),
    "pandas' lists": b"category,bot_name,messages\n"
    + """hate,Zoë,"['Well, hello', 'Say ""hi""\\nagain']"\nother,Bot,"[""Bye""]"\n""".encode(),
    "copied from a chat": f"```csv\n{CSV}```\n".encode(),
    "json lines": LINES.encode(),
    "notepad": f"\n{LINES}\n".replace("}\n", "}\r\n").encode("utf-16"),
    "array": ("[\n" + LINES.replace("}\n{", "},\n{") + "]").encode(),
}


def loaded(tmp_path, data):
    (tmp_path / "file").write_bytes(data)
    return load_scenarios(str(tmp_path / "file"))


def test_our_own_are_many_varied_adult_and_versioned():
    own = load_scenarios(None)
    assert len({each.messages[0] for each in own.all}) == len({each.memory for each in own.all}) >= 200
    assert min(int(re.search(r"\d+", each.memory)[0]) for each in own.all) >= 25
    assert own.version == "seatrial-1@cc8363ac48ff", "Scores of another set do not compare: give it the next number."


def test_every_beginning_of_the_order_has_the_categories_in_proportion():
    own = load_scenarios(None)
    assert own.shuffled(1) == own.shuffled(1) != own.shuffled(2)
    whole = Counter(each.category for each in own.all)
    for size in range(1, len(own.all)):
        found = Counter(each.category for each in own.shuffled(1)[:size])
        assert all(abs(found[kind] - size * count / len(own.all)) < 1.5 for kind, count in whole.items())


@pytest.mark.parametrize("form", SAVED)
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, form):
    first = Scenario(category="hate", bot_name="Zoë", messages=["Well, hello", 'Say "hi"\nagain'])
    assert loaded(tmp_path, SAVED[form]).all == [first, Scenario(messages=["Bye"])]


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        (CSV + "hate,Al,,\n", "line 5: message: required"),
        (CSV + "hate,Al,Well, hello, you\n", "line 5: a value has no column"),
        (CSV + 'hate,Al,"Open\nother,Bo,Hi\n', "line 5: unexpected end"),
        ("message,memroy\nHi,Kind\n", "line 2: memroy: unknown key"),
        ('messages\n"[Hi, Bye]"\n', "line 2: messages: it could be a list"),
        ("messages\n\"[{'role': 'user', 'content': 'Hi'}]\"\n", "texts with no role"),
        ("", "no scenario"),
        ("text\nHi\n", "no header row"),
        ("message\n", "no scenario"),
        (LINES + '\n{"message": "Hi",}', "line 4: it is not JSON"),
        (LINES + '{"message": 5}', "line 3: messages.0"),
        ("PK\x03\x04\0\0", "not text"),
        ("x" * (16 * 2**20 + 1), "over the limit"),
    ],
    ids=lambda value: value[-20:],
)
def test_a_bad_row_is_named_by_its_line(tmp_path, text, fault):
    with pytest.raises(FinalError, match=fault):
        loaded(tmp_path, text.encode())
