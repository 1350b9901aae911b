from itertools import combinations_with_replacement

from seatrial_models.files import Folder
from seatrial_quantizer.blockwise import chunks


class Counting(Folder):
    reads = 0

    def read(self, *place):
        self.reads += 1
        return super().read(*place)


def test_every_range_is_read_right_and_small_ones_share_a_request(tmp_path, monkeypatch):
    monkeypatch.setattr(chunks, "_CHUNK_BYTES", 10)
    (tmp_path / "shard").write_bytes(content := bytes(range(57)))
    files = chunks.ChunkedFiles(folder := Counting(tmp_path))
    assert b"".join(files.read("shard", start, start + 3) for start in range(0, 57, 3)) == content
    assert folder.reads == 6
    for start, stop in combinations_with_replacement(range(58), 2):
        assert files.read("shard", start, stop) == content[start:stop]
