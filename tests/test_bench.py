"""No test runs the benchmarks, so this one shows that what they import still exists."""

import importlib
import os
from pathlib import Path
from unittest import mock

import pytest

ROOT = Path(__file__).parents[1]
MODULES = sorted(".".join(path.relative_to(ROOT).with_suffix("").parts) for path in ROOT.glob("bench/**/*.py"))


@pytest.mark.parametrize("module", [each for each in MODULES if not each.endswith("__init__")])
def test_a_benchmark_can_be_imported(module):
    try:
        with mock.patch.dict(os.environ):
            importlib.import_module(module)
    except ModuleNotFoundError as error:
        if "." in error.name or error.name.startswith("seatrial"):
            raise
        pytest.skip(f"{error.name} is only in a peer's environment")
