"""The `gpu` target, built on an image like vLLM's that has its CPU build. vLLM's own needs a GPU."""

import re

import pytest

from tests.cluster.rig.chart import ROOT
from tests.images import bases
from tests.support.vllm import runs_four_bits

WITH_TEST_TOOLS = """
FROM {image}
USER root
RUN pip install --no-cache-dir -c /opt/seatrial/constraints.txt \\
    pytest pytest-asyncio pytest-timeout pytest-xdist hypothesis psutil compressed-tensors peft
USER 10001:10001
"""


@pytest.mark.timeout(5400)
def test_the_predictors_contract_holds_in_it(engine, build, scratch):
    image = build("gpu", VLLM_IMAGE=bases.like_vllm(engine, scratch))
    (context := scratch / "tools").mkdir()
    (context / "Dockerfile").write_text(WITH_TEST_TOOLS.format(image=image))
    tested = engine.build(f"{image}-tools", context, folders=bases.pip_folders())
    confined = ["run", "--rm", "--network=none", "--read-only", "--cap-drop=ALL"]
    confined += ["--tmpfs=/tmp:rw,exec", "--shm-size=1g", "--env=HOME=/tmp"]  # As a predictor's pod has them.

    about = "import sys, torch, mistral_common; print(sys.version_info[:2], torch.__file__)"
    assert engine(*confined, image, "python", "-c", about).startswith("(3, 14) /opt/python/"), (
        "it must share vLLM's torch"
    )

    lent = [f"--volume={ROOT / name}:/src/{name}:ro" for name in ("tests", "pyproject.toml")]
    chosen = ["tests/services/predictor/test_contract.py", "tests/services/predictor/test_tekken.py"]
    pytest_there = [
        "pytest",
        "-q",
        "-p",
        "no:cacheprovider",
        *chosen,
        "-k",
        f"vllm-llama-{'q4z' if runs_four_bits() else 't0'} or embedded-llama or tekken",
    ]
    said = engine(*confined, *lent, "--workdir=/src", "--env=VLLM_UNDER_TEST=vllm", tested, *pytest_there)
    assert re.search(r"^\d+ passed, \d+ deselected", said, re.M), said
