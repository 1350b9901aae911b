"""The how-to pages on serving models to applications. Each page shows what its commands must print."""

import pytest

pytestmark = pytest.mark.timeout(900)


async def test_visibility(reader):
    await reader.follow("visibility")
    assert (await reader.run("seatrial chat org-model_v1 Hello.")).endswith("Ahoy!\n")
