import pytest
from hypothesis import given
from hypothesis import strategies as st

from seatrial_common.contract.inbound import InvalidInputError
from seatrial_common.userfiles.decoding import decode
from seatrial_common.userfiles.locations import read_small

WORDS = ["message", "Zoë", "café", "naïve", "€5", "“quoted”", "Größe", "señor", ",", "\n", "a", "ø"]


@given(
    st.lists(st.sampled_from([*WORDS, "Привет", "你好", "🚢"])).map(" ".join),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_unicode_is_read_however_short(text, encoding):
    assert decode(text.encode(encoding)) == (text, False)


@given(st.lists(st.sampled_from(WORDS)).map(" ".join))
def test_windows_1252_is_read_and_said_to_have_been(text):
    decoded = decode(text.encode("cp1252"))
    assert (decoded.text, bool(decoded.notes("The file"))) == (text, not text.isascii())


def test_another_code_page_is_never_misread_in_silence():
    assert "Windows-1252" in decode("Привет, как дела?".encode("cp1251")).notes("The file")[0]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"PK\3\4\0", "Excel"),
        (b"\x1f\x8b\x08", "gzip"),
        (b"a\0\0\0b\0\0\0\0", "null bytes"),
        (b"a\x81\xe9", "save it as UTF-8"),
    ],
)
def test_a_refusal_names_what_the_file_is(tmp_path, data, cause):
    (tmp_path / "file").write_bytes(data)
    with pytest.raises(InvalidInputError, match=cause):
        decode(read_small(str(tmp_path / "file"), 100))
