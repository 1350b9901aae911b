import re

import pytest

from tests.support.stack import processes_in, seatrial
from tests.support.waiting import MEASURES


@pytest.mark.timeout(900)
def test_the_demo_takes_smollm2_through_its_whole_life(tmp_path, monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS")  # As a user runs it.
    done = seatrial("demo", env={"TMPDIR": str(tmp_path)})
    assert re.search(r"^Ada: .*[a-z]{3}", done.stdout, re.MULTILINE)
    assert "s0: 269.1 MB to 163.3 MB" in done.stderr
    stages = re.findall(r"✓ (\S+)", done.stdout + done.stderr)
    assert sorted(stages) == sorted({"quantize", "deploy", "stress-check", *MEASURES, "teardown"})
    assert 0.0005 < float(re.search(r"KL (\S+),", done.stderr)[1]) < 0.005
    assert re.findall(r"_v1 is (\w+)", done.stdout) == ["deployed", "inactive", "torndown"]
    assert processes_in(tmp_path) == []
    assert list(tmp_path.glob("seatrial-demo-*")) == []
