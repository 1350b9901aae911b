import random
import tracemalloc

import pytest

from seatrial_models.ranges import CHUNK_BYTES
from seatrial_models.streams import MAX_SKIP_BYTES, Streams

FILES = {name: random.Random(name).randbytes(20_000) for name in ("first", "second")}


def streams_of(requests, chunk_bytes=100):
    def download(name, start):
        requests.append((name, start))
        return (memoryview(FILES[name][at : at + chunk_bytes]) for at in range(start, len(FILES[name]), chunk_bytes))

    return Streams(download)


@pytest.mark.parametrize("seed", range(5))
def test_reads_in_any_order_give_the_files_bytes(seed):
    chance = random.Random(seed)
    streams = streams_of([], chance.randint(7, 900))
    for _ in range(200):
        name, start = chance.choice(list(FILES)), chance.randrange(19_000)
        stop = start + chance.randrange(1001)
        assert streams.read(name, start, stop) == FILES[name][start:stop]


def test_reads_that_are_a_little_out_of_order_share_one_request_for_each_file():
    streams = streams_of(requests := [])
    for part in (0, 3, 1, 2, 7, 5, 6, 4):
        for name in FILES:
            streams.read(name, part * 2050, (part + 1) * 2050)
    assert requests == [("first", 0), ("second", 0)]


def test_bytes_that_are_skipped_take_bounded_memory():
    streams = Streams(lambda *_: (memoryview(bytes(CHUNK_BYTES)) for _ in range(10**6)))
    tracemalloc.start()
    try:
        for start in range(0, 8 * MAX_SKIP_BYTES, MAX_SKIP_BYTES // 2):
            streams.read("file", start, start + 8)
        assert tracemalloc.get_traced_memory()[1] < 1.2 * MAX_SKIP_BYTES
    finally:
        tracemalloc.stop()
