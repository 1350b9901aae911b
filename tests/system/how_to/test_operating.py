"""The how-to pages on running an installation. tests/cluster has the parts that need a cluster."""

import pytest

pytestmark = pytest.mark.timeout(900)


@pytest.fixture(autouse=True)
def public_model(pages_hub, monkeypatch):
    monkeypatch.setitem(pages_hub.repos, "HuggingFaceTB/SmolLM2-135M-Instruct", pages_hub.repos["org/small"])


async def test_one_machine(reader):
    printed = await reader.follow("one-machine", start="This starts the eight services")
    assert '"id":"huggingfacetb-smollm2-1_47351_v1"' in printed.replace(" ", "")


async def test_kubernetes(reader):
    printed = await reader.follow("kubernetes", start="To see the objects", stop="## Clients")
    assert ("kind: Job" in printed, "kind: InferenceService" in printed) == (True, True)


async def test_operations(reader):
    assert "✓ bucket" in await reader.follow("operations", stop="## Backup and restore")


async def test_runbooks(reader):
    await reader.run("seatrial submit org/model; seatrial submit org/model; seatrial promote org-model_v1 --as prod")
    printed = await reader.follow("runbooks")
    assert ("deploy is paused" in printed, "deploy is running" in printed) == (True, True)
    assert "org-model_v2 is torndown" in printed
