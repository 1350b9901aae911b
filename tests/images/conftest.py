import os

import pytest

from tests.cluster.rig.chart import ROOT
from tests.images import bases
from tests.images.engine import open_engine


@pytest.fixture(scope="session")
def scratch(tmp_path_factory):
    return tmp_path_factory.mktemp("images")


@pytest.fixture(scope="session")
def engine(scratch):
    with open_engine(scratch) as opened:
        yield opened


@pytest.fixture(scope="session")
def local_bases():
    return os.getenv("BASES") == "local"


@pytest.fixture(scope="session")
def build(engine, scratch, local_bases):
    def build(target, **arguments):
        if local_bases:
            arguments["PYTHON_IMAGE"] = bases.python_base(engine, scratch)
        if local_bases and (wheels := bases.pip_settings().get("find-links")):
            arguments["TORCH_INDEX"] = f"file://{wheels.split()[0]}"
        options = [f"--build-arg={name}={value}" for name, value in arguments.items()]
        options += ["--file", ROOT / "deploy" / "Dockerfile", "--target", target]
        return engine.build(f"localhost/seatrial-test-{target}", ROOT, *options, folders=bases.pip_folders())

    return build
