"""Finds the machine's Chromium."""

import shutil

QUIET = ["--disable-quic", "--disable-background-networking", "--disable-component-update", "--disable-sync"]


def chromium():
    found = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    assert found, "The console's test needs Chromium on PATH, such as Debian's package chromium."
    return found
