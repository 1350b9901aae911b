"""Runs in a container, in the Hub's place. Its repos are the folders under /models."""

import signal
from pathlib import Path

from tests.support.hub import Hub

if __name__ == "__main__":
    with Hub("hub", (8001, 8002)) as hub:
        hub.repos = {f"org/{each.name}": each for each in Path("/models").iterdir()}
        signal.pause()
